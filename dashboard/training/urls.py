from dashboard import views
from dashboard.pages import Group, Page

urlpatterns = [
    Page(
        "rings/",
        "rings",
        "training/rings.html",
        tab="Rings",
        group=Group.WORK,
        hint="Where a training step spends its time",
    ),
    Page("rings/<namespace>/<name>/", "ring", "training/ring.html", under="rings", view=views.job_page),
]
