"""The cluster's part of a team: a namespace, a queue of the same name for it alone, and the label that joins them.

Each step is skipped if it has been done, so an action that failed half way is finished by repeating it. The queue comes
first, so that no work is ever sent to a queue that does not exist.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from controllers.actions import objects
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, note
from controllers.api import names
from controllers.api.gpuqueue import GPU_QUEUES, GpuQueue
from controllers.api.namespace_queues import queue_of_namespace
from controllers.api.workload import DEFAULT_QUEUE
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, NotFound
from controllers.kube.objects import KubeObject
from controllers.kube.resources import NAMESPACES
from controllers.util.problem import Problem
from controllers.util.words import some

# The chart's admission policy for the right `teams` has the same expression.
SYSTEM_NAMESPACES = (
    "^(default|gpu-operator|kubevirt|cert-manager|openshift|(kube|gpucloud|openshift|nvidia)-.*|.*-system)$"
)
_POD_SECURITY = "pod-security.kubernetes.io/enforce"
_LABEL_PATH = "/metadata/labels/" + names.QUEUE.replace("/", "~1")

QueueEffects = Callable[[Client, ActionOutcome], Iterable[Effect]]


@dataclass(frozen=True)
class TeamRequest:
    name: str
    queue: Mapping[str, Any] = field(default_factory=dict)  # fields of its GpuQueue's spec; None gives no value
    adopt: bool = False  # the namespace may exist already


def plan_team(client: Client, wanted: TeamRequest, queue_effects: QueueEffects = lambda *_: ()) -> ActionPlan:
    """`queue_effects` are those of creating the queue, as for `objects.plan`."""
    name = wanted.name
    check_name(name)
    namespace = client.find(NAMESPACES, name)
    labelled = queue_of_namespace(namespace) == name
    if namespace and namespace.metadata.deletion_timestamp:
        raise Refused([Problem("name", f"the namespace {name} is being deleted")], 409)
    if namespace and not (labelled or wanted.adopt):
        raise Refused([Problem("adopt", f"there is already a namespace {name}; adopt it, or choose another name")], 409)
    queues: dict[str, GpuQueue] = {}
    with suppress(NotFound):  # creating the queue then says what to install
        queues = {each.name: each for each in client.list(GPU_QUEUES)}
    queue_plan = _plan_queue(client, wanted, queues.get(name), queue_effects)
    if not labelled:
        _write_namespace(client, name, namespace, dry_run=True)

    def compute_effects() -> Iterator[Effect]:
        if labelled:
            yield note(f"The namespace {name} exists, and has the queue {name} already.")
        else:
            yield from _namespace_effects(name, namespace)
        yield from queue_plan.preview.effects if queue_plan else [note(f"The queue {name} exists, and stays as it is.")]
        if open_to_all := sorted(
            key for key, each in queues.items() if each.spec.namespaces is None and key != DEFAULT_QUEUE
        ):
            yield note(f"Its work can still name a queue that is open to every namespace: {some(open_to_all)}.")

    def act(reason: str, by: str) -> ActionOutcome:
        before = _describe(namespace, queues.get(name))
        if queue_plan:
            queue_plan.act(reason, by)
        after = namespace if labelled else _write_namespace(client, name, namespace, dry_run=False)
        message = (
            f"the team {name} {'has its namespace and queue already' if labelled and not queue_plan else 'is set up'}"
        )
        return ActionOutcome(name, message, before, _describe(after, client.find(GPU_QUEUES, name)))

    return ActionPlan(compute_effects, act)


def check_name(name: str) -> None:
    if not names.is_namespace_name(name):
        rule = "must be at most 63 lower-case letters, digits and '-', with a letter or digit at each end"
        raise Refused([Problem("name", rule)])
    if is_system_namespace(name):
        raise Refused([Problem("name", f"{name} is the name of a system namespace, which cannot be a team's")])


def is_system_namespace(name: str) -> bool:
    return re.match(SYSTEM_NAMESPACES, name) is not None


def _plan_queue(
    client: Client, wanted: TeamRequest, found: GpuQueue | None, effects: QueueEffects
) -> ActionPlan | None:
    """The plan that creates the queue, or None if it exists as asked. An existing queue is never edited."""
    name = wanted.name
    if wanted.queue.get("namespaces") is not None:
        raise Refused([Problem("spec.namespaces", "cannot be given, since a team's queue is for its namespace")])
    given = objects.checked(objects.QUEUE, dict(wanted.queue))
    if found is None:
        return objects.plan(client, objects.ObjectChange(name, {**given, "namespaces": [name]}, to_come=name), effects)
    if name not in (found.spec.namespaces or ()):
        whose = "open to every namespace" if found.spec.namespaces is None else f"not for the namespace {name}"
        raise Refused([Problem("name", f"there is already a queue {name}, which is {whose}; edit that first")], 409)
    settings = objects.settings_of(found.spec)
    if differing := [key for key, value in given.items() if value != settings[key]]:
        advice = f"the queue {name} exists with another value; leave this out, or edit the queue"
        raise Refused([Problem(f"spec.{key}", advice) for key in differing], 409)
    return None


def _namespace_effects(name: str, namespace: KubeObject | None) -> Iterator[Effect]:
    if namespace is None:
        yield Effect("create-namespace", name, f"Creates the namespace {name}, whose work goes to the queue {name}.")
        return
    old = queue_of_namespace(namespace) or DEFAULT_QUEUE
    words = f"Adopts the namespace {name}. Its waiting and future work that names no queue moves from {old} to {name}."
    yield Effect("adopt-namespace", name, words, {"uid": namespace.metadata.uid, "queue": old})
    yield note("What runs there now stays in its queue. Members can run jobs that read the namespace's Secrets.")
    if namespace.metadata.labels.get(_POD_SECURITY) == "privileged":
        yield note("Its Pod Security level is privileged, and stays so.")


def _write_namespace(client: Client, name: str, namespace: KubeObject | None, *, dry_run: bool) -> KubeObject:
    try:
        if namespace:
            return client.edit(
                NAMESPACES, namespace, [{"op": "add", "path": _LABEL_PATH, "value": name}], dry_run=dry_run
            )
        return client.create(NAMESPACES, {"metadata": {"name": name, "labels": {names.QUEUE: name}}}, dry_run=dry_run)
    except ApiError as error:
        if error.code != 403:
            raise
        label = f"kubectl label --overwrite namespace {name} {names.QUEUE}={name}"
        command = label if namespace else f"kubectl create namespace {name} && {label}"
        advice = f"have somebody who may run `{command}`, and then repeat this"
        chart = "A console can be given that right with the chart's value rights.teams"
        verb = "label" if namespace else "create"
        raise Refused(f"cannot {verb} the namespace {name}; {advice}. {chart} ({error})", 403) from None


def _describe(namespace: KubeObject | None, queue: GpuQueue | None) -> dict[str, Any] | None:
    if not (namespace or queue):
        return None
    return {
        "namespace": namespace and {"uid": namespace.metadata.uid, "queue": queue_of_namespace(namespace) or None},
        "queue": queue and objects.settings_of(queue.spec),
    }
