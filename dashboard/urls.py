"""Every route. Pages come from each feature's `urls.py`, and the JSON API from `dashboard.api`."""

from django.contrib.auth.views import LogoutView
from django.urls import path

from dashboard import views
from dashboard.admin.site import site
from dashboard.api import api
from dashboard.auth import device_login, displays, sso
from dashboard.auth.throttling import ThrottledLogin
from dashboard.core import probes
from dashboard.features import feature_modules
from dashboard.training import progress

urlpatterns = [
    *(pattern for module in feature_modules("urls") for pattern in module.urlpatterns),
    path("wall/", displays.wall, name="wall"),
    path("wall/<secret>/", displays.open_link, name="wall-link"),
    path("login/", ThrottledLogin.as_view(), name="login"),
    path("login/sso/", sso.begin, name="sso"),
    path("login/sso/done/", sso.finish, name="sso-done"),
    path("login/<secret>/", views.login_link, name="login-link"),
    *device_login.urlpatterns,
    path("logout/", LogoutView.as_view(), name="logout"),
    path("admin/", site.urls),
    path("api/v1/progress", progress.report),
    path("api/v1/", api.urls),
    path("healthz", probes.healthz),
    path("readyz", probes.readyz),
    path("metrics", probes.metrics),
]

handler403 = "dashboard.core.errors.forbidden"
handler404 = "dashboard.core.errors.not_found"
handler500 = "dashboard.core.errors.server_error"
