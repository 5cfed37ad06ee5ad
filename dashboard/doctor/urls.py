from dashboard.pages import Group, Page

urlpatterns = [
    Page(
        "doctor/",
        "doctor",
        "doctor/doctor.html",
        tab="Doctor",
        group=Group.CONSOLE,
        hint="What this installation lacks",
    )
]
