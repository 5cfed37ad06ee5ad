"""The admin of prices. Everybody may see them, as on a statement, and operators set them."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import URLPattern, path

from controllers.actions.nodes import REASON_LENGTH
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.util.words import capital
from dashboard.admin.cluster import ModelAdmin
from dashboard.auth.access import rights_of
from dashboard.core.audit import actor_of
from dashboard.models import Price
from dashboard.usage import prices
from dashboard.usage.coverage import Coverage
from dashboard.usage.price_list import PriceList, Rate

LIST = "admin:dashboard_price_changelist"


class RestateForm(forms.Form):
    reason = forms.CharField(max_length=REASON_LENGTH, required=False, help_text="Kept in the audit log.")
    restate = forms.BooleanField(label="Change them all the same", required=False)


class PriceForm(RestateForm):
    model = forms.CharField(
        label="GPU model",
        required=False,
        help_text="Words of the model, such as H100 or A100 80GB. Leave it empty for the default price.",
        widget=forms.TextInput({"list": "models", "autocomplete": "off"}),
    )
    price = forms.CharField(label="Price of one GPU-hour", help_text="Shares and slices cost their part of a card.")
    currency = forms.CharField(required=False, help_text="Three letters, such as USD. All prices are in one currency.")
    since = forms.CharField(label="From", widget=forms.TextInput({"type": "date"}))

    field_order = ["model", "price", "currency", "since"]


class PriceAdmin(ModelAdmin):
    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view
        return [
            path("", view(self.list_view), name="dashboard_price_changelist"),
            path("add/", view(self.set_view), name="dashboard_price_add"),
            path("<int:number>/delete/", view(self.remove_view), name="dashboard_price_delete"),
        ]

    def has_module_permission(self, request: HttpRequest) -> bool:
        return True

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return {"view": True, "add": rights_of(request.user).operates}

    def list_view(self, request: HttpRequest) -> HttpResponse:
        today = Coverage.read().today
        stored = list(Price.objects.order_by("model", "-since"))
        current = {each.model: each for each in reversed(stored) if each.since <= today}
        states = {each.pk: "In force" for each in current.values()}
        rows = [
            (each, Rate.of(each), states.get(each.pk) or ("To come" if each.since > today else "Replaced"))
            for each in stored
        ]
        price_list = PriceList(rate for _, rate, _ in rows)
        applied = [(model, price_list.rate(model, today)) for model in prices.models_counted()]
        return self._render(request, "admin/prices.html", title="Prices", rows=rows, applied=applied)

    def set_view(self, request: HttpRequest) -> HttpResponse:
        ledger = Coverage.read()
        initial = {"model": request.GET.get("model", ""), "currency": PriceList.read().currency, "since": ledger.today}
        form = PriceForm(request.POST if request.method == "POST" else None, initial=initial)
        form.fields["since"].help_text = f"It applies from the start of that day, in {ledger.zone}."

        def change(typed: dict[str, Any]) -> ActionOutcome:
            rate = prices.read_rate(typed["model"], typed["price"], typed["currency"], typed["since"])
            return prices.set_price(actor_of(request), rate, restate=typed["restate"], reason=typed["reason"])

        return self._form_view(request, form, change, title="Set a price", button="Set", models=prices.models_counted)

    def remove_view(self, request: HttpRequest, number: int) -> HttpResponse:
        self._require_operator(request)
        price = get_object_or_404(Price, pk=number)
        rate = Rate.of(price)

        def change(typed: dict[str, Any]) -> ActionOutcome:
            return prices.delete_price(actor_of(request), number, restate=typed["restate"], reason=typed["reason"])

        form = RestateForm(request.POST if request.method == "POST" else None)
        effect = f"The hours that cost {rate.amount} {rate.currency} by this price get the one before it, or none."
        return self._form_view(
            request, form, change, title=f"Delete the price for {price}", button="Delete", effect=effect
        )

    def _form_view(
        self, request: HttpRequest, form: RestateForm, change: Callable[[dict[str, Any]], ActionOutcome], **context: Any
    ) -> HttpResponse:
        """The box that agrees to change final statements is offered only beside the refusal that names them."""
        self._require_operator(request)
        restating = ""
        try:
            if form.is_valid():
                outcome = change(form.cleaned_data)
                messages.success(request, f"{capital(outcome.message)}.")
                for warning in outcome.warnings:
                    messages.warning(request, f"{capital(warning)}.")
                return redirect(LIST)
        except prices.WouldRestate as refused:
            restating = refused.statements
        except Refused as refused:
            for field, message in refused.problems:
                form.add_error("since" if field == "from" else field or None, f"{capital(message)}.")
        return self._render(request, "admin/price.html", form=form, restating=restating, **context)

    def _require_operator(self, request: HttpRequest) -> None:
        if not rights_of(request.user).operates:
            raise PermissionDenied

    def _render(self, request: HttpRequest, template: str, **context: Any) -> HttpResponse:
        return render(request, template, self.admin_site.each_context(request) | context)
