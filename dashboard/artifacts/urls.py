from dashboard.pages import Group, Page, Part

urlpatterns = [
    Page(
        "artifacts/",
        "artifacts",
        "artifacts/artifacts.html",
        tab="Artifacts",
        group=Group.WORK,
        hint="Checkpoints, models and code",
        needs=Part.ARTIFACTS,
    )
]
