from dashboard.pages import Group, Page

urlpatterns = [
    Page(
        "what-if/",
        "what-if",
        "whatif/whatif.html",
        tab="What if",
        group=Group.WORK,
        hint="Replay the past with other quotas or nodes",
    )
]
