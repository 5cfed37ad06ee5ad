from dashboard.pages import Group, Page, Part

urlpatterns = [
    Page(
        "capacity/",
        "capacity",
        "capacity/capacity.html",
        tab="Capacity",
        group=Group.MACHINES,
        hint="Providers, pools and overflow",
        needs=Part.CAPACITY,
    )
]
