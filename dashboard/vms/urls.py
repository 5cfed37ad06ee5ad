from dashboard.pages import Group, Page, Part

urlpatterns = [
    Page(
        "migrations/",
        "migrations",
        "vms/migrations.html",
        tab="Migrations",
        group=Group.MACHINES,
        hint="Virtual machines on the move",
        needs=Part.KUBEVIRT,
    )
]
