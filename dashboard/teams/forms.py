"""The forms that create a team and change its members."""

import re
from copy import deepcopy
from typing import Any

import msgspec
from django import forms

from controllers.actions.teams import TeamRequest
from controllers.api.gpuqueue import QueueSpec
from dashboard.core.forms import SpecForm
from dashboard.scheduling.forms import QueueForm

_QUEUE_FIELDS = (
    "guaranteed",
    "limit",
    "default_time_limit_seconds",
    "max_time_limit_seconds",
    "min_run_seconds",
    "time_sharing",
    "count_fractions",
    "count_foreign_pods",
)


class UsernamesField(forms.CharField):
    def clean(self, value: Any) -> list[str]:
        return list(dict.fromkeys(re.findall(r"[^\s,;]+", super().clean(value))))


class MembersForm(SpecForm):
    members = UsernamesField(
        required=False,
        widget=forms.Textarea({"rows": 8}),
        help_text="Usernames, one a line. Whoever is left out loses the namespace.",
    )


class TeamForm(SpecForm):
    name = forms.CharField(help_text="Of both its namespace and its queue, such as vision.")
    members = UsernamesField(required=False, help_text="Usernames, separated with commas.")
    adopt = forms.BooleanField(
        required=False, label="Adopt its namespace", help_text="If that exists already. The preview says what moves."
    )

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for name in _QUEUE_FIELDS:  # none has a value at first, since a queue that exists already keeps its own
            self.fields[name] = field = deepcopy(QueueForm.base_fields[name])
            field.required, field.initial = False, None

    def request(self) -> TeamRequest:
        data = self.cleaned_data
        spec = {each.encode_name: data[each.name] for each in msgspec.structs.fields(QueueSpec) if each.name in data}
        return TeamRequest(data["name"], spec, data["adopt"])
