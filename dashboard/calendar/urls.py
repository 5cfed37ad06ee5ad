from dashboard.pages import Page

urlpatterns = [Page("calendar/", "calendar", "calendar/calendar.html", tab="Calendar")]
