"""The admin's lists in groups, for its index and for the bar above each of its pages."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from dashboard.navigation.links import LinkGroup, link
from dashboard.pages import Part


class Entry(NamedTuple):
    hint: str
    needs: Part | None = None
    label: str = ""  # in place of the model's plural


# By the model's name in lower case. A model that is not here comes last, under OTHER.
SECTIONS: dict[str, dict[str, Entry]] = {
    "Work": {
        "gpujob": Entry("Cancel, suspend and resume jobs, and delete finished ones."),
        "gpuqueue": Entry("Each team's guarantee, limits and idle policy, and who may use it."),
        "team": Entry("A namespace, a queue and its members, made in one step."),
        "gpureservation": Entry("Set GPUs aside for a queue between two times."),
        "price": Entry("What a GPU-hour of each model costs, and from when."),
    },
    "Machines": {
        "node": Entry("Cordon and drain machines or divide their GPUs, one or many."),
        "maintenance": Entry("Take nodes out a few at a time, by a deadline."),
        "noderepair": Entry("Retry, release and cancel repairs, or pause them all."),
        "gpuclaim": Entry("Each change to how GPUs are divided, and every write that it made."),
        "virtualmachine": Entry("Migrate KubeVirt's VMs, or cancel a migration.", Part.KUBEVIRT),
    },
    "Outside": {
        "provider": Entry("Where pods may overflow to, at what price, and where machines come from.", Part.CAPACITY),
        "machinepool": Entry("How many machines to keep from each provider.", Part.CAPACITY),
        "site": Entry("Other installations, whose usage adds to this one's.", Part.SITES),
        "sharedquota": Entry(
            "This site's part of a queue's limit across all sites.", Part.SITES, "Quotas across sites"
        ),
    },
    "Messages": {
        "subscription": Entry("Choose what you are told about your own jobs."),
        "destination": Entry("Send each team's events and the alerts to Slack, Teams, PagerDuty, email or a webhook."),
        "delivery": Entry("Each notification, and whether it arrived."),
    },
    "Access": {
        "user": Entry("Add viewers, submitters and operators."),
        "token": Entry("Let a program use the API with your rights.", label="API tokens"),
        "display": Entry("Make a link for a screen on the wall, or revoke one."),
        "auditentry": Entry("Who did what, with the state before and after."),
    },
}
OTHER = "Other"


def admin_sections(apps: Iterable[Mapping[str, Any]], path: str, absent: Collection[str]) -> list[LinkGroup]:
    """`apps` is Django's `available_apps`, which has only the lists that the user may see."""
    models = {model["object_name"].lower(): model for app in apps for model in app["models"] if model["admin_url"]}
    unlisted = {name: Entry("") for name in models if not any(name in entries for entries in SECTIONS.values())}
    groups = []
    for title, entries in {**SECTIONS, OTHER: unlisted}.items():
        groups.append(group := LinkGroup(title))
        for name, entry in entries.items():
            if model := models.get(name):
                label, url = entry.label or model["name"], model["admin_url"]
                group.links.append(link(label, url, entry.hint, path.startswith(url), entry.needs, absent))
    return [group for group in groups if group.links]
