"""A Namespace's label names the queue of its work that names none. The work's status keeps a copy of that label."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from controllers.api import names
from controllers.api.workload import QueuedObject
from controllers.kube.objects import KubeObject

W = TypeVar("W", bound=QueuedObject)


def queue_of_namespace(namespace: KubeObject | None) -> str:
    return namespace.metadata.labels.get(names.QUEUE, "") if namespace else ""


def namespaces_by_queue(namespaces: Iterable[KubeObject]) -> dict[str, list[str]]:
    """The names of the namespaces that have the label, in order, by its value."""
    found: dict[str, list[str]] = {}
    for name, queue in sorted((each.name, queue) for each in namespaces if (queue := queue_of_namespace(each))):
        found.setdefault(queue, []).append(name)
    return found


def in_namespace(workload: W, namespace: KubeObject | None) -> W:
    """The workload with its namespace's label as it is now. Work that has nodes, or is over, stays where it was."""
    queue = queue_of_namespace(namespace)
    if workload.status.namespace_queue == queue or workload.status.nodes or workload.over:
        return workload
    return replace(workload, status=replace(workload.status, namespace_queue=queue))
