"""The admin site. It is open to every user who is logged in, and each model's admin checks the role for itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import admin
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, URLResolver

from dashboard import models
from dashboard.admin.displays import DisplayAdmin
from dashboard.admin.users import AuditAdmin, TokenAdmin, UserAdmin, changing_password
from dashboard.calendar.admin import MaintenanceAdmin, ReservationAdmin
from dashboard.capacity.admin import PoolAdmin, ProviderAdmin
from dashboard.core.idempotency import idempotent, new_key
from dashboard.health.admin import RepairAdmin
from dashboard.jobs.admin import JobAdmin
from dashboard.nodes.admin import NodeAdmin
from dashboard.notifications.admin import DeliveryAdmin, DestinationAdmin, SubscriptionAdmin
from dashboard.scheduling.admin import QueueAdmin
from dashboard.sharing.admin import ClaimAdmin
from dashboard.teams.admin import TeamAdmin
from dashboard.usage.admin import QuotaAdmin, SiteAdmin
from dashboard.usage.price_admin import PriceAdmin
from dashboard.vms.admin import VmAdmin


class ConsoleAdminSite(admin.AdminSite):
    site_header = site_title = "gpucloud"
    index_title = "Admin"
    enable_nav_sidebar = False

    def get_urls(self) -> list[URLResolver | URLPattern]:
        # These two look any model up in SQL, where nodes and jobs have no table.
        unused = ("view_on_site", "autocomplete")
        return [route for route in super().get_urls() if getattr(route, "name", "") not in unused]

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        return super().admin_view(idempotent(view), cacheable)

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        return {**super().each_context(request), "once": new_key()}

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        """The apps and their models, in the order in which they are registered below."""
        order = list(self._registry)
        apps = super().get_app_list(request, app_label)
        for app in apps:
            app["models"].sort(key=lambda each: order.index(each["model"]))
        return sorted(apps, key=lambda app: order.index(app["models"][0]["model"]))

    def has_permission(self, request: HttpRequest) -> bool:
        return request.user.is_active

    def password_change(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> TemplateResponse:
        view = partial(super().password_change, request, extra_context)
        return changing_password(request, request.user.get_username(), view)

    def login(self, request: HttpRequest, extra_context: object = None) -> HttpResponse:
        return redirect_to_login(request.GET.get("next", "/admin/"))


site = ConsoleAdminSite()
site.register(models.Node, NodeAdmin)
site.register(models.GpuClaim, ClaimAdmin)
site.register(models.NodeRepair, RepairAdmin)
site.register(models.Maintenance, MaintenanceAdmin)
site.register(models.VirtualMachine, VmAdmin)
site.register(models.GpuJob, JobAdmin)
site.register(models.GpuQueue, QueueAdmin)
site.register(models.Team, TeamAdmin)
site.register(models.GpuReservation, ReservationAdmin)
site.register(models.Provider, ProviderAdmin)
site.register(models.MachinePool, PoolAdmin)
site.register(models.Price, PriceAdmin)
site.register(models.Site, SiteAdmin)
site.register(models.SharedQuota, QuotaAdmin)
site.register(models.Subscription, SubscriptionAdmin)
site.register(models.Destination, DestinationAdmin)
site.register(models.Delivery, DeliveryAdmin)
site.register(models.Display, DisplayAdmin)
site.register(models.AuditEntry, AuditAdmin)
site.register(models.Token, TokenAdmin)
site.register(User, UserAdmin)
