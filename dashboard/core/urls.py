from dashboard.pages import Group, Page

urlpatterns = [
    Page(
        "controllers/",
        "controllers",
        "core/controllers.html",
        tab="Controllers",
        group=Group.CONSOLE,
        hint="The workers and their caches",
    )
]
