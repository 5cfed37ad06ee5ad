"""The admins of destinations, of deliveries, and of one's own notifications."""

from typing import Any, cast

from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html

from controllers.actions.outcome import Refused
from controllers.util.words import capital, count
from dashboard.admin.cluster import ModelAdmin
from dashboard.auth.access import rights_of, token_of
from dashboard.core.audit import actor_of
from dashboard.models import Delivery, Destination, Subscription
from dashboard.models.notifications import Service
from dashboard.notifications import changes, outbox, rows
from dashboard.notifications.forms import DestinationForm, SubscriptionForm

RECENT_SHOWN = 10
_TONES = {"Working": "good", "Sent": "good", "Failing": "bad", "Failed": "bad", "Retrying": "warn"}
_LEVELS: dict[str, int] = {Delivery.State.SENT: messages.SUCCESS, Delivery.State.FAILED: messages.ERROR}


def _pill(state: str, detail: str) -> str:
    return format_html('<span class="pill {}">{}</span> {}', _TONES.get(state, "plain"), state, detail)


class DestinationAdmin(ModelAdmin):
    form = DestinationForm
    change_form_template = "admin/destination.html"
    change_list_template = "admin/destinations.html"
    list_display = ["name", "service", "teams", "sends", "status"]
    ordering = ["name"]
    actions = ["send_test"]
    fieldsets = [
        (None, {"fields": ["name", "service", "url", "console_url", "enabled"]}),
        ("Jobs", {"fields": ["namespaces", "tells_owners", "events", "log_text"]}),
        ("Alerts", {"fields": ["alerts"]}),
        ("Only for email", {"fields": ["sender", "recipients"]}),
    ]

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return rights_of(request.user).operates

    def has_add_permission(self, request: HttpRequest, obj: object = None) -> bool:
        # Otherwise a leaked token could have logs sent somewhere, and go on reading them after it is revoked.
        return self.has_view_permission(request) and token_of(request) is None

    has_change_permission = has_delete_permission = has_add_permission

    @admin.display(description="Teams")
    def teams(self, destination: Destination) -> str:
        return "all" if destination.serves("") else destination.namespaces

    @admin.display(description="Sends")
    def sends(self, destination: Destination) -> str:
        owners = ["what owners choose"] if destination.tells_owners and destination.namespaces else []
        sent = ", ".join([*owners, *destination.events, *(f"{severity}s" for severity in destination.alerts)])
        return sent + "; with text from logs" * destination.log_text

    @admin.display(description="Status")
    def status(self, destination: Destination) -> str:
        standing = rows.standing_of(destination)
        details = filter(None, [standing.error, standing.waiting and f"{standing.waiting:,} waiting"])
        link = f"{reverse('admin:dashboard_delivery_changelist')}?destination__id__exact={destination.pk}"
        return format_html('<a href="{}">{}</a>', link, _pill(standing.state, "; ".join(map(str, details))))

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        return {"console_url": request.build_absolute_uri("/").rstrip("/")}

    def get_deleted_objects(
        self, objs: Any, request: HttpRequest
    ) -> tuple[list[Any], dict[str, int], set[str], list[str]]:
        """Its deliveries go with it. Django would list each one, and want the right to delete it."""
        return [str(each) for each in objs], {"destinations": len(objs)}, set(), []

    def save_model(self, request: HttpRequest, obj: Destination, form: object, change: bool) -> None:
        changes.save_destination(actor_of(request), obj)

    def delete_model(self, request: HttpRequest, obj: Destination) -> None:
        changes.delete_destination(actor_of(request), obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Destination]) -> None:
        for each in queryset:
            self.delete_model(request, each)

    def changeform_view(self, request: HttpRequest, *args: Any, **options: Any) -> HttpResponse:
        response = super().changeform_view(request, *args, **options)
        # Only now has the form's transaction ended, so that a worker can see the destination.
        if "_test" in request.POST and response.status_code == 302:
            self.send_test(request, Destination.objects.filter(name=request.POST.get("name", "").strip()))
        return response

    @admin.action(description="Send a test message")
    def send_test(self, request: HttpRequest, queryset: QuerySet[Destination]) -> None:
        queued = []
        for destination in queryset:
            try:
                queued += changes.queue_test(actor_of(request), cast(User, request.user), destination)
            except Refused as refused:
                messages.error(request, f"No test was sent: {refused}.")
        for delivery in changes.await_tests(queued):
            level = _LEVELS.get(delivery.state, messages.WARNING)
            messages.add_message(request, level, f"{capital(changes.describe_test(delivery))}.")


class DeliveryAdmin(ModelAdmin):
    list_display = ["queued_at", "what", "to", "status"]
    list_display_links = None
    list_filter = ["state", "destination"]
    actions = ["send_again"]

    def get_urls(self) -> list[URLPattern]:
        return [route for route in super().get_urls() if route.name == "dashboard_delivery_changelist"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Delivery]:
        return rows.deliveries_for(cast(User, request.user))

    def changelist_view(self, request: HttpRequest, extra_context: object = None) -> HttpResponse:
        return super().changelist_view(request, {"title": "Deliveries"})

    def has_module_permission(self, request: HttpRequest) -> bool:
        return True

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return True  # a digest links here

    def has_add_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission

    def has_resend_permission(self, request: HttpRequest) -> bool:
        return rights_of(request.user).operates

    @admin.display(description="Event")
    def what(self, delivery: Delivery) -> str:
        event = outbox.event_in(delivery.event)
        return format_html('<a href="{}">{}</a><br><span class="muted">{}</span>', event.path, event.title, event.cause)

    @admin.display(description="To")
    def to(self, delivery: Delivery) -> str:
        return f"{delivery.destination} ({delivery.recipient})" if delivery.recipient else str(delivery.destination)

    @admin.display(description="Status")
    def status(self, delivery: Delivery) -> str:
        return _delivery_status(delivery)

    @admin.action(description="Send failed deliveries again", permissions=["resend"])
    def send_again(self, request: HttpRequest, queryset: QuerySet[Delivery]) -> None:
        if queued := changes.send_again(actor_of(request), queryset):
            messages.success(request, f"Queued {count(queued, 'event')} again.")
        else:
            messages.warning(request, "Only a failed delivery is sent again, and not that of an alert that is over.")


def _delivery_status(delivery: Delivery) -> str:
    if delivery.state == Delivery.State.WAITING and delivery.error and delivery.next_try:
        return _pill("Retrying", f"{delivery.error}; next at {delivery.next_try:%H:%M:%S} UTC")
    return _pill(capital(delivery.state), delivery.error or "in a digest" * delivery.in_digest)


class SubscriptionAdmin(ModelAdmin):
    """One page, on which every user chooses the events of their own jobs."""

    def get_urls(self) -> list[URLPattern]:
        return [path("", self.admin_site.admin_view(self.choose), name="dashboard_subscription_changelist")]

    def has_module_permission(self, request: HttpRequest) -> bool:
        return True

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return {"view": True}

    def choose(self, request: HttpRequest) -> HttpResponse:
        user = cast(User, request.user)
        posted = request.POST if request.method == "POST" else None
        form = SubscriptionForm(posted, initial={"events": Subscription.events_of(user)})
        if form.is_valid():
            changes.subscribe(actor_of(request), user, form.cleaned_data["events"])
            messages.success(request, "Your notifications are saved.")
            return redirect(request.path)
        recent = rows.deliveries_for(user).filter(event__owner=user.username)[:RECENT_SHOWN]
        context = {
            "title": "Your notifications",
            "form": form,
            "routes": [{**route, "label": Service(route["service"]).label} for route in rows.routes_to(user)],
            "recent": [(each, outbox.event_in(each.event), _delivery_status(each)) for each in recent],
        }
        return render(request, "admin/notifications.html", self.admin_site.each_context(request) | context)
