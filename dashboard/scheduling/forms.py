"""The form that creates or edits a queue."""

from django import forms

from dashboard.core.forms import NOBODY, NamesField, ObjectForm, SecondsField


class QueueForm(ObjectForm):
    guaranteed = forms.IntegerField(
        initial=0, label="Guarantee", help_text="GPUs that it can always have, taken back from borrowers if need be."
    )
    limit = forms.IntegerField(required=False, help_text="The most GPUs that it may hold, borrowed ones included.")
    weight = forms.IntegerField(initial=1, help_text="Queues share idle GPUs in proportion to this.")
    max_priority = forms.IntegerField(required=False, label="Highest priority", help_text="Empty allows any.")
    namespaces = NamesField(required=False, help_text=f"Separate with commas. Empty allows all, and {NOBODY} none.")
    allowed_tolerations = NamesField(
        required=False, label="Tolerations", help_text=f"Taint keys. Empty allows any, and {NOBODY} none."
    )
    default_time_limit_seconds = SecondsField(
        required=False, label="Default time limit", help_text="For work that gives none, such as 12h."
    )
    max_time_limit_seconds = SecondsField(
        required=False, label="Maximum time limit", help_text="Such as 7d. Empty allows any."
    )
    min_run_seconds = SecondsField(
        required=False,
        label="Minimum run time",
        help_text="Such as 2h. Until then, only a reservation or a maintenance preempts a job. Empty is none.",
    )
    time_sharing = forms.BooleanField(
        required=False,
        label="Share time",
        help_text="After that time, a long job gives way at a checkpoint to work that has had less.",
    )
    usage_half_life_seconds = SecondsField(
        required=False,
        label="Half-life of past usage",
        help_text="Such as 7d. Its fair share then also counts what it has borrowed before. Empty counts only now.",
    )
    count_fractions = forms.BooleanField(
        required=False, label="Count shares and slices", help_text="Each as its fraction of a card."
    )
    count_foreign_pods = forms.BooleanField(
        required=False,
        label="Count other schedulers' GPUs",
        help_text="Those that its team's pods hold. Such pods are never evicted for it.",
    )
    idle_seconds = SecondsField(
        required=False,
        label="Warn when idle for",
        help_text="Such as 2h. A job whose GPUs are all idle for this long is warned, then suspended. Empty is off.",
    )
    idle_grace_seconds = SecondsField(
        required=False, label="Idle grace period", help_text="From the warning to the suspension. Empty is 1h."
    )
    idle_keep_seconds = SecondsField(
        required=False, label="Longest keep", help_text="How long an owner may keep an idle job at a time. Empty is 1d."
    )
