from django.urls import path

from dashboard import views
from dashboard.jobs.copy_page import copy_page
from dashboard.pages import Page

urlpatterns = [
    Page("jobs/", "jobs", "jobs/jobs.html", tab="Jobs"),
    Page("jobs/<namespace>/<name>/", "job", "jobs/job.html", under="jobs", view=views.job_page),
    path("jobs/<namespace>/<name>/copies/<int:index>/", copy_page),
]
