from django.apps import AppConfig


class Dashboard(AppConfig):
    name = "dashboard"
    verbose_name = "Cluster and console"
