"""The forms of a destination, and of a person's choice of events."""

from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.core.exceptions import ValidationError

from controllers.api import names
from dashboard.core.mail_addresses import is_address
from dashboard.models import Destination
from dashboard.models.notifications import EVERY_TEAM, AlertSeverity, IdleEvent, JobEvent, Service, split_list
from dashboard.notifications.endpoints import parse_endpoint

MOST_RECIPIENTS = 20


def _checkboxes(choices: Any, **options: Any) -> forms.MultipleChoiceField:
    return forms.MultipleChoiceField(choices=choices, required=False, widget=forms.CheckboxSelectMultiple, **options)


class SubscriptionForm(forms.Form):
    events = _checkboxes(JobEvent.choices)


class DestinationForm(forms.ModelForm):  # type: ignore[type-arg]
    url = forms.CharField(
        label="URL",
        required=False,
        # Never sent back to the browser, even in a form that was refused.
        widget=forms.PasswordInput(attrs={"autocomplete": "new-password", "class": "vTextField"}),
        help_text="Slack, Teams or a webhook: the URL to post to. PagerDuty: https://KEY@events.pagerduty.com/v2/enqueue."
        " Email: smtp+starttls://USER:PASSWORD@HOST. It is never shown again; leave it empty to keep it.",
    )
    events = _checkboxes(
        [*JobEvent.choices, *IdleEvent.choices],
        label="Whenever a job",
        help_text="Whatever the job's owner has chosen.",
    )
    alerts = _checkboxes(AlertSeverity.choices, help_text="Alerts are about the whole fleet, whatever the teams.")

    class Meta:
        model = Destination
        fields = [
            *("name", "service", "console_url", "enabled", "namespaces", "tells_owners", "events", "log_text"),
            *("alerts", "sender", "recipients"),
        ]
        labels = {
            "namespaces": "Teams",
            "tells_owners": "Send what each job's owner has chosen",
            "log_text": "Allow text from logs",
            "console_url": "Console's address",
        }
        help_texts = {
            "name": "Every user can see it, such as vision-slack.",
            "namespaces": f"The namespaces whose jobs are reported here, separated by commas, or {EVERY_TEAM} for all.",
            "tells_owners": "Failures and stalls, unless they choose otherwise, and warnings of idle GPUs. Email goes "
            "to the owner's own address.",
            "log_text": "Such as an exception's message. Logs can hold secrets, and all who read there will see them.",
            "console_url": "Links in messages begin with it.",
            "recipients": "They get the events and alerts that are ticked above. Separate addresses with commas.",
        }

    def clean_namespaces(self) -> str:
        listed = split_list(self.cleaned_data["namespaces"].lower())
        if wrong := [name for name in listed if name != EVERY_TEAM and not names.is_namespace_name(name)]:
            raise ValidationError(f"{wrong[0]} is not a valid namespace name.")
        return ", ".join(listed)

    def clean_recipients(self) -> str:
        listed = split_list(self.cleaned_data["recipients"])
        if wrong := [address for address in listed if not is_address(address)]:
            raise ValidationError(f"{wrong[0]} is not a mail address.")
        if len(listed) > MOST_RECIPIENTS:
            raise ValidationError(f"Give at most {MOST_RECIPIENTS} addresses, or that of a mailing list.")
        return ", ".join(listed)

    def clean_console_url(self) -> str:
        url: str = self.cleaned_data["console_url"]
        try:
            parse_endpoint(Service.WEBHOOK, url)
        except ValueError as error:
            raise ValidationError(str(error)) from None
        if "@" in urlsplit(url).netloc or "?" in url or "#" in url:
            raise ValidationError("It must be like https://gpucloud.example.com.")
        return url.rstrip("/")

    def clean(self) -> None:
        super().clean()
        given = self.cleaned_data
        if not (service := given.get("service")):
            return
        # Its deliveries, which may wait or be sent again, have addresses only if it is a mail server.
        if self.instance.pk and (service == Service.EMAIL) != (self.instance.service == Service.EMAIL):
            self.add_error("service", "It cannot be changed to or from email. Add another destination.")
            return
        self._take_url(service)
        ticked = given.get("events") or given.get("alerts")
        if not (ticked or given["tells_owners"] or self.errors):
            self.add_error("events", "Nothing would be sent here. Choose some events or alerts.")
        elif given.get("namespaces") == "" and (given.get("events") or not given.get("alerts")):
            self.add_error("namespaces", f"Name the teams whose jobs are reported here, or write {EVERY_TEAM}.")
        if service != Service.EMAIL:
            for field in ("sender", "recipients"):
                if given.get(field):
                    self.add_error(field, "This is only for email.")
            return
        if "sender" in given and not is_address(given["sender"]):
            self.add_error("sender", "Give the address that mail comes from.")
        if ticked and given.get("recipients") == "":
            self.add_error("recipients", "Say who gets the events and alerts that are ticked.")

    def _take_url(self, service: str) -> None:
        if url := self.cleaned_data.get("url"):
            try:
                parse_endpoint(service, url)
            except ValueError as error:
                self.add_error("url", str(error))
            else:
                self.instance.set_url(url)
        elif "url" not in self.errors and service != self.instance.service:
            self.add_error("url", f"Enter the URL for {Service(service).label}.")
