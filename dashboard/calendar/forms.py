"""The forms of a maintenance and of a reservation. Times are typed in a zone that the browser fills in."""

import re
from collections.abc import Iterable
from datetime import tzinfo
from http import HTTPStatus
from typing import Any, ClassVar, cast

import msgspec
from django import forms

from controllers.actions import maintenance, objects
from controllers.actions.objects import EditableKind
from controllers.actions.outcome import Refused
from controllers.actions.reservations import RESERVATION
from controllers.api import names
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.gpureservation import ReservationSpec
from controllers.api.maintenance import MAX_NODES, MaintenanceAction, MaintenanceSpec
from controllers.api.workload import DEFAULT_QUEUE
from controllers.kube.client import Client
from controllers.maintenance.offer import read_offer
from controllers.util.times import parse_time, parse_zone, rfc3339
from dashboard.calendar import actions
from dashboard.core.actions import ConsoleAction
from dashboard.core.forms import SecondsField, SpecForm

_ZONE_HELP = "Of the times above. A time may also end in its own zone or offset."
_ACTION_LABELS = {
    MaintenanceAction.HOLD: "Hold it for a person",
    MaintenanceAction.REBOOT: "Reboot it",
    MaintenanceAction.COMMAND: "Run a command on it",
    MaintenanceAction.WEBHOOK: "Call a webhook",
}


class TimeField(forms.CharField):
    """Its form reads the text, since that needs the zone."""

    widget = forms.TextInput({"data-time": True, "placeholder": "YYYY-MM-DD HH:MM, or +2h"})


class ZoneField(forms.CharField):
    def clean(self, value: Any) -> tzinfo | None:
        try:
            return parse_zone(text) if (text := super().clean(value)) else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class WordsField(forms.CharField):
    def clean(self, value: Any) -> list[str]:
        return list(dict.fromkeys(re.findall(r"[^\s,;]+", super().clean(value))))

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, tuple) else value


class SelectorField(forms.CharField):
    """Labels as kubectl's --selector takes them, but only with `=`."""

    def clean(self, value: Any) -> dict[str, str]:
        labels: dict[str, str] = {}
        for term in re.findall(r"[^\s,;]+", re.sub(r"\s*==?\s*", "=", super().clean(value))):
            if not (pair := re.fullmatch(r"([^=!]+)=([^=]*)", term)):
                raise forms.ValidationError(f"{term!r} is not LABEL=VALUE.")
            if labels.setdefault(pair[1], pair[2]) != pair[2]:
                raise forms.ValidationError(f"{pair[1]} is given twice.")
        return labels

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(f"{key}={each}" for key, each in value.items()) if isinstance(value, dict) else value


class PlanForm(SpecForm):
    """Edits the object called `name`, or creates one. A time such as `+2h` counts from `now`."""

    kind: ClassVar[EditableKind]
    fixed: ClassVar[tuple[str, ...]] = ("name",)  # the fields that only a new one has

    version = forms.CharField(widget=forms.HiddenInput)

    def __init__(self, name: str, now: float, data: Any = None) -> None:
        super().__init__(data)
        self.target = name
        self.now = now
        for unused in self.fixed if name else ("version",):
            del self.fields[unused]
        for key, field in self.fields.items():  # so that a choice is kept even if the cluster cannot be read
            if isinstance(field, forms.ChoiceField) and not field.choices and (typed := self.data.get(key)):
                field.choices = [(typed, typed)]

    def load(self, client: Client) -> None:
        """Read the stored values and the choices. Raises Refused."""
        if self.target:
            found = objects.find(client, self.kind, self.target)
            self.initial = {**msgspec.structs.asdict(found.spec), "version": objects.version_of(found)}
            if self.data.get("version", self.initial["version"]) != self.initial["version"]:
                raise objects.outdated(self.kind, self.target)

    def console_action(self) -> ConsoleAction:
        raise NotImplementedError

    @property
    def times(self) -> dict[str, str]:
        """The times that could be read, in RFC 3339."""
        typed = (name for name, field in self.fields.items() if isinstance(field, TimeField))
        return {name: self.cleaned_data[name] for name in typed if self.cleaned_data.get(name)}

    def clean(self) -> dict[str, Any]:
        for name, text in self.times.items():
            try:
                self.cleaned_data[name] = rfc3339(parse_time(text, self.cleaned_data.get("zone"), self.now))
            except ValueError as error:
                self.add_error(name, str(error))
        return self.cleaned_data

    def spec(self, shape: type[msgspec.Struct]) -> dict[str, Any]:
        """The fields of that spec which this form has, with None for one that is left empty."""
        fields = (each for each in msgspec.structs.fields(shape) if each.name in self.cleaned_data)
        values = {each.encode_name: self.cleaned_data[each.name] for each in fields}
        return {name: value if value or type(value) is int else None for name, value in values.items()}


def _only_for(action: MaintenanceAction) -> dict[str, str]:
    return {"data-action": action.value}


class MaintenanceForm(PlanForm):
    kind = maintenance.KIND

    name = forms.CharField(widget=forms.TextInput({"placeholder": "kernel-update"}))
    action = forms.ChoiceField(label="What to do with each emptied node", choices=list(_ACTION_LABELS.items()))
    command = forms.ChoiceField(required=False, widget=forms.Select(_only_for(MaintenanceAction.COMMAND)))
    then_reboot = forms.BooleanField(
        required=False, label="Reboot after it", widget=forms.CheckboxInput(_only_for(MaintenanceAction.COMMAND))
    )
    webhook = forms.ChoiceField(required=False, widget=forms.Select(_only_for(MaintenanceAction.WEBHOOK)))
    node_selector = SelectorField(
        required=False, label="Nodes by label", help_text=f"LABEL=VALUE, such as {names.DOMAIN}=rack-a."
    )
    nodes = WordsField(required=False, label="Nodes by name", help_text="With labels too, those of them that match.")
    every_node = forms.BooleanField(required=False, label="Or every node that has GPUs")
    not_before = TimeField(required=False, help_text="Empty lets it begin at once.")
    deadline = TimeField(help_text="When the last node is to be back.")
    zone = ZoneField(required=False, label="Time zone", help_text=_ZONE_HELP)
    max_unavailable = forms.IntegerField(initial=1, min_value=1, max_value=MAX_NODES, label="Most nodes out at once")
    node_seconds = SecondsField(
        required=False, label="Time for one node", help_text="Such as 20m. It is measured once some are done."
    )
    max_failures = forms.IntegerField(initial=1, min_value=1, max_value=MAX_NODES, label="Failures that stop it")
    skip_burn_in = forms.BooleanField(required=False, label="Leave out the burn-in")

    fixed = (
        "name",
        "action",
        "command",
        "then_reboot",
        "webhook",
        "node_selector",
        "nodes",
        "every_node",
        "skip_burn_in",
    )

    def load(self, client: Client) -> None:
        super().load(client)
        if not self.target:
            offer = read_offer(client)
            self._offer("command", offer.commands if offer else (), "GPUCLOUD_MAINTENANCE_COMMANDS")
            self._offer("webhook", offer.webhooks if offer else (), "GPUCLOUD_MAINTENANCE_WEBHOOKS")

    def _offer(self, name: str, choices: Iterable[str], setting: str) -> None:
        field = cast(forms.ChoiceField, self.fields[name])
        field.choices = [(each, each) for each in choices]
        field.help_text = f"The setting {setting} names {'these' if field.choices else 'none'}."

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        chosen = data.get("node_selector") or data.get("nodes")
        if data.get("every_node") and chosen:
            self.add_error("every_node", "Choose either every node, or some by label or name.")
        elif not (self.target or chosen or data.get("every_node") or self.has_error("node_selector")):
            self.add_error("node_selector", "Give labels or names, or choose every node.")
        return data

    def console_action(self) -> ConsoleAction:
        spec = self.spec(MaintenanceSpec)
        if self.target:
            stored = {each.encode_name: self.initial[each.name] for each in msgspec.structs.fields(MaintenanceSpec)}
            return actions.edit_maintenance({name: value for name, value in spec.items() if value != stored[name]})
        given = {name: value for name, value in spec.items() if value is not None}
        return actions.create_maintenance({**given, "nodeSelector": {}} if self.cleaned_data["every_node"] else given)


class ReservationForm(PlanForm):
    kind = RESERVATION

    name = forms.CharField(widget=forms.TextInput({"placeholder": "paper-deadline"}))
    queue = forms.ChoiceField()
    gpus = forms.IntegerField(min_value=1, label="GPUs")
    gpu_model = forms.CharField(required=False, label="GPU model", help_text="Words of its name, such as H100.")
    start = TimeField()
    end = TimeField(help_text="The queue's jobs run on after it.")
    zone = ZoneField(required=False, label="Time zone", help_text=_ZONE_HELP)
    domain_label = forms.CharField(
        required=False, label="All in one domain of", help_text=f"A node label, such as {names.DOMAIN}."
    )
    node_selector = SelectorField(required=False, label="Only nodes with the labels", help_text="LABEL=VALUE.")
    tolerated_taints = WordsField(required=False, help_text="The keys of taints that its nodes may have.")

    def load(self, client: Client) -> None:
        super().load(client)
        queues = {DEFAULT_QUEUE, self.initial.get("queue", ""), *(each.name for each in client.list(GPU_QUEUES))}
        choices = [("", "Choose a queue"), *((each, each) for each in sorted(queues - {""}))]
        cast(forms.ChoiceField, self.fields["queue"]).choices = choices

    def add_refusal(self, refused: Refused) -> None:
        """A conflict over GPUs is no mistake in one field, so it takes the place of the preview."""
        if refused.code == HTTPStatus.CONFLICT and [each.field for each in refused.problems] == ["spec.gpus"]:
            self.add_error(None, refused.problems[0].message)
        else:
            super().add_refusal(refused)

    def console_action(self) -> ConsoleAction:
        return actions.change_reservation(self.spec(ReservationSpec), self.cleaned_data.get("version", ""))
