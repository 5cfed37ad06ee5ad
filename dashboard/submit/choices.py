"""What the submit form offers to choose from. Each list has only what work of one namespace may use.

A list is an offer, and never a check: a name can be typed, and submitting decides whether it will do.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from django.db.models import QuerySet

from controllers.actions.job_copies import spec_of
from controllers.actions.job_states import JobState
from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.api.attachments import ConfigMap, Volume, attachments_of
from controllers.api.credential_secrets import CREDENTIALS_LABEL
from controllers.api.gpugroup import ID_PREFIX
from controllers.api.gpujob import GpuJob
from controllers.api.gpuqueue import GPU_QUEUES, QueueSpec
from controllers.api.namespace_queues import queue_of_namespace
from controllers.api.workload import DEFAULT_QUEUE, queue_for
from controllers.jobs.privileges import secrets_used, token_holder
from controllers.kube.errors import NotFound
from controllers.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, Resource
from controllers.kube.tables import TableRow, read_table
from controllers.nodes.inventory.storage import PERSISTENT_VOLUME_CLAIMS
from controllers.nvidia.products import MIXED
from controllers.util.units import seconds_as_text
from controllers.util.words import capital, count, duration
from dashboard.auth.access import Rights
from dashboard.core import connections
from dashboard.core.actions import kube_client
from dashboard.models import JobRecord

MOST_LISTED = 500
RECENT_JOBS = 100
MOST_RECENT = 12  # images, uploads, or names of one kind, that are taken from those jobs

_PULL_TYPES = ("kubernetes.io/dockerconfigjson", "kubernetes.io/dockercfg")
# The others hold tokens, or the state of a tool such as Helm.
_MOUNTED_TYPES = ("Opaque", "kubernetes.io/basic-auth", "kubernetes.io/ssh-auth", "kubernetes.io/tls")
_ACCESS = {"RWX": "any nodes", "ROX": "read-only", "RWO": "one node at a time", "RWOP": "one pod at a time"}


@dataclass(frozen=True)
class Option:
    value: str
    detail: str = ""
    label: str = ""  # where the value would mean nothing to a person


@dataclass(frozen=True)
class Choices:
    options: list[Option] = field(default_factory=list)
    note: str = ""  # why the list may be incomplete


def namespaces_for(rights: Rights) -> Choices:
    if not rights.operates:
        return Choices([Option(name) for name in sorted(rights.namespaces)])
    try:
        with kube_client() as client:
            found = [each.name for each in client.list(NAMESPACES) if not each.metadata.deletion_timestamp]
    except Refused as refused:
        return Choices(note=_unlisted("namespaces", refused))
    return Choices([Option(name) for name in sorted(found, key=lambda name: name.startswith(("kube-", "gpucloud-")))])


class NamespaceChoices:
    """For a caller who may submit in the namespace."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace

    def all(self) -> dict[str, Choices]:
        specs = [job.spec for _, job in self._recent]
        attached = [each for _, job in self._recent for each in attachments_of(spec_of(job))]
        claims = (each.claim.partition("/")[0] for each in attached if isinstance(each, Volume))
        config_maps = (each.name for each in attached if isinstance(each, ConfigMap))
        return {
            "queues": _listed("queues", self._queues),
            "gpuModels": _gpu_models(),
            "images": Choices(self._last_used(lambda job: job.spec.image)),
            "code": Choices(self._last_used(lambda job: job.spec.code, "Same as {}")),
            "jobs": Choices(self._jobs()),
            "volumes": _listed("claims", self._claims, claims),
            "secrets": self._secrets(_MOUNTED_TYPES, (name for spec in specs for name in secrets_used(spec))),
            "pullSecrets": self._secrets(
                _PULL_TYPES, (each.name for spec in specs for each in spec.image_pull_secrets)
            ),
            "configMaps": _listed("ConfigMaps", self._config_maps, config_maps),
        }

    @cached_property
    def _records(self) -> QuerySet[JobRecord]:
        return (
            JobRecord.objects.filter(namespace=self._namespace, array_uid="")
            .exclude(name__startswith=ID_PREFIX)
            .order_by("-sort_key")
        )

    @cached_property
    def _recent(self) -> list[tuple[JobRecord, GpuJob]]:
        records = sorted(self._records[:RECENT_JOBS], key=lambda record: -record.created_at)
        return [(record, record.workload) for record in records if isinstance(record.workload, GpuJob)]

    def _last_used(self, value_of: Callable[[GpuJob], str], label: str = "") -> list[Option]:
        found: dict[str, Option] = {}
        for record, job in self._recent:
            if (value := value_of(job)) and value not in found:
                ago = f"{duration(time.time() - record.created_at)} ago"
                who = ", ".join(filter(None, [record.owner if label else job.name, ago]))
                found[value] = Option(value, who, label.format(job.name))
        return list(found.values())[:MOST_RECENT]

    def _jobs(self) -> list[Option]:
        """Those that the cluster still has, and that have succeeded or yet may."""
        present = self._records.filter(deleted_at=None).exclude(state__in=(JobState.FAILED, JobState.CANCELLED))
        return [Option(name, state) for name, state in present.values_list("name", "state")[:MOST_LISTED]]

    def _queues(self) -> Iterator[Option]:
        with kube_client() as client:
            specs = {DEFAULT_QUEUE: QueueSpec()} | {queue.name: queue.spec for queue in client.list(GPU_QUEUES)}
            own = queue_of_namespace(client.find(NAMESPACES, self._namespace))
        rows = connections.hub().rows("queues")
        for name, spec in sorted(specs.items(), key=lambda each: each[0] != own):
            if queue_for(name, own) == name and (spec.namespaces is None or self._namespace in spec.namespaces):
                used = f"holds {count(rows[name]['used'], 'GPU')}" if name in rows else ""
                figures = (("{:,} guaranteed", spec.guaranteed or None), ("limit {:,}", spec.limit))
                bounds = [words.format(figure) for words, figure in figures if figure is not None]
                longest = spec.max_time_limit_seconds
                details = [
                    "this namespace's" * (name == own),
                    used,
                    *bounds,
                    longest and f"up to {seconds_as_text(longest)}",
                ]
                yield Option(name, ", ".join(each for each in details if each))

    def _claims(self) -> Iterator[Option]:
        for claim, cells in self._table(PERSISTENT_VOLUME_CLAIMS):
            modes = str(cells.get("Access Modes", "")).split(",")
            access = next((words for mode, words in _ACCESS.items() if mode in modes), "")
            # A claim with an owner is some pod's own, and goes with it.
            if not any(owner.kind == "Pod" for owner in claim.metadata.owner_references):
                yield Option(claim.name, ", ".join(filter(None, [cells.get("Capacity"), access])) or "not bound yet")

    def _config_maps(self) -> Iterator[Option]:
        rows = self._table(CONFIG_MAPS)
        return (_with_keys(row) for row in rows if row.object.name != "kube-root-ca.crt")

    def _secrets(self, types: tuple[str, ...], used: Iterable[str]) -> Choices:
        """A Secret that is only known from a job is read too, since it may have become a token."""
        rows = self._secret_rows
        note = ""
        if isinstance(rows, Refused):
            note, rows = _unlisted("Secrets", rows), []
            with suppress(Refused), kube_client() as client:
                for name in filter(names.is_object_name, _first(used)):
                    with suppress(NotFound):
                        rows += read_table(client, SECRETS.path(f"{self._namespace}/{name}"))
        harmless = (
            row for row in rows if not (token_holder(row.object) or CREDENTIALS_LABEL in row.object.metadata.labels)
        )
        return Choices([_with_keys(row) for row in harmless if row.cells.get("Type") in types], note)

    @cached_property
    def _secret_rows(self) -> list[TableRow] | Refused:
        try:
            return self._table(SECRETS, labelSelector=f"!{names.JOB_UID}")
        except Refused as refused:
            return refused

    def _table(self, resource: Resource[Any], **selectors: str) -> list[TableRow]:
        with kube_client() as client:
            rows = read_table(client, resource.path(namespace=self._namespace), {"limit": MOST_LISTED, **selectors})
        return [row for row in rows if not row.object.metadata.deletion_timestamp]


def _listed(what: str, read: Callable[[], Iterable[Option]], used: Iterable[str] = ()) -> Choices:
    """What `read` gives. If it cannot, the names that recent jobs have used, and the reason."""
    try:
        return Choices(list(read()))
    except Refused as refused:
        return Choices([Option(name, "used by a recent job") for name in _first(used)], _unlisted(what, refused))


def _unlisted(what: str, refused: Refused) -> str:
    cause = f"the console may not list {what} here" if refused.code == 403 else f"{what} cannot be listed: {refused}"
    return f"{capital(cause)}. Type a name that is missing."


def _first(used: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(used))[:MOST_RECENT]


def _with_keys(row: TableRow) -> Option:
    return Option(row.object.name, count(row.cells.get("Data", 0), "key"))


def _gpu_models() -> Choices:
    """Each model of the fleet, with the largest first."""
    hub = connections.hub()
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    free: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for node in hub.rows("map").values():
        for gpus in node["gpus"] if node["model"] not in ("", MIXED.model) else ():
            totals[node["model"]][gpus["unit"]] += gpus["total"]
            free[node["model"]][gpus["unit"]] += gpus["free"] or 0
    problem = hub.problem("map")

    def room(model: str) -> str:
        parts = (
            f"{free[model][unit]:,} of {count(total, 'GPU' if unit == 'unknown' else unit)}"
            for unit, total in totals[model].items()
        )
        return "" if problem else f"{', '.join(parts)} free"

    options = [Option(model, room(model)) for model in sorted(totals, key=lambda model: -totals[model].total())]
    return Choices(options, problem and f"This list may be out of date: {problem}.")
