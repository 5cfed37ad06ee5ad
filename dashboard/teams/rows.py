"""The list of teams. It has no table: a team is any namespace that has a queue, and its members are in SQL."""

from dataclasses import dataclass

from controllers.actions.outcome import Refused
from controllers.actions.teams import is_system_namespace
from controllers.api import names
from controllers.api.gpuqueue import GPU_QUEUES, QueueSpec
from controllers.api.namespace_queues import queue_of_namespace
from controllers.api.workload import DEFAULT_QUEUE
from controllers.kube.client import Client
from controllers.kube.objects import KubeObject
from controllers.kube.resources import NAMESPACES
from dashboard.teams.members import members_by_namespace


@dataclass(frozen=True)
class TeamRow:
    name: str  # of its namespace
    queue: str
    spec: QueueSpec | None  # None if there is no such GpuQueue
    members: list[str] | None  # None for a reader who may not see them

    @property
    def problem(self) -> str:
        """Why its work cannot start, or an empty string."""
        if self.spec is None:
            return "" if self.queue == DEFAULT_QUEUE else "no such queue"
        allowed = self.spec.namespaces
        return "" if allowed is None or self.name in allowed else "the queue is closed to it"


def list_teams(client: Client, *, with_members: bool) -> list[TeamRow]:
    teams = sorted((each.name, queue_of_namespace(each)) for each in client.list(NAMESPACES) if _is_team(each))
    specs = {each.name: each.spec for each in client.list(GPU_QUEUES)} if teams else {}
    members = members_by_namespace() if with_members else None
    return [
        TeamRow(name, queue, specs.get(queue), None if members is None else members.get(name, []))
        for name, queue in teams
    ]


def require_team(client: Client, name: str) -> None:
    namespace = client.find(NAMESPACES, name) if names.is_namespace_name(name) else None
    if not (namespace and _is_team(namespace)):
        raise Refused(f"there is no team {name}", 404)


def _is_team(namespace: KubeObject) -> bool:
    return bool(queue_of_namespace(namespace)) and not is_system_namespace(namespace.name)
