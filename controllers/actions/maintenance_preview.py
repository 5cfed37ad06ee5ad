"""What a maintenance would do and cost, from the API server's lists. It needs no worker."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from controllers.actions.plans import Effect, note
from controllers.api import names
from controllers.api.gpugroup import GPU_GROUPS, Workload
from controllers.api.gpujob import GPU_JOBS
from controllers.api.gpureservation import GPU_RESERVATIONS
from controllers.api.maintenance import MAINTENANCES, Maintenance, MaintenanceAction, NodeProgress, NodeState
from controllers.api.noderepair import NODE_REPAIRS, NodeRepair, PlannedWork
from controllers.api.workload import WorkloadPhase
from controllers.health.diagnosis import pause_switch, prerequisites
from controllers.health.facts import read_cluster
from controllers.kube.client import Client, Query
from controllers.kube.clock import parse_timestamp
from controllers.kube.errors import ApiError
from controllers.kube.objects import ConfigMap, Node
from controllers.kube.resources import CONFIG_MAPS, NODES, PODS, Resource, T
from controllers.maintenance import selection
from controllers.maintenance.offer import read_offer
from controllers.maintenance.planning.estimate import Estimate, Fate, estimate
from controllers.maintenance.planning.wording import estimate_notes, estimate_warnings
from controllers.maintenance.situation import FleetView, situation_of
from controllers.nodes.inventory.devices import devices_by_node
from controllers.nodes.inventory.dra import ONLY_NVIDIA, RESOURCE_CLAIMS, RESOURCE_SLICES
from controllers.nodes.inventory.usage import NodeUsage, fleet_usage
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.util.problem import Problem
from controllers.util.times import time_in_words
from controllers.util.words import count, duration, job_name, some

JOBS_NAMED = 20


@dataclass(frozen=True)
class Survey:
    """One reading of the cluster. Each part is read when it is first needed."""

    client: Client

    @cached_property
    def nodes(self) -> list[Node]:
        return self.client.list(NODES, selectors=names.REAL_NODES)

    @cached_property
    def usages(self) -> dict[str, NodeUsage]:
        pods = self.client.list(PODS, selectors={"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"})
        slices = self._optional(RESOURCE_SLICES, ONLY_NVIDIA)
        devices = devices_by_node(slices, self._optional(RESOURCE_CLAIMS)) if slices else {}
        return {each.node.name: each for each in fleet_usage(self.nodes, pods, devices)}

    @cached_property
    def workloads(self) -> dict[str, Workload]:
        found: list[Workload] = [*self.client.list(GPU_JOBS), *self._optional(GPU_GROUPS)]
        return {each.id: each for each in found}

    @cached_property
    def view(self) -> FleetView:
        placed: dict[str, list[Workload]] = defaultdict(list)
        for workload in self.workloads.values():
            for node in () if workload.over else set(workload.status.nodes):
                placed[node].append(workload)
        repairs: dict[str, list[NodeRepair]] = defaultdict(list)
        for repair in self._optional(NODE_REPAIRS):
            repairs[repair.spec.node].append(repair)
        dead = {each.name for each in self.nodes if each.metadata.annotations.get(names.LIVENESS) == Liveness.DEAD}
        return FleetView(
            self.usages.get,
            placed.__getitem__,
            repairs.__getitem__,
            dead.__contains__,
            self._optional(GPU_RESERVATIONS),
        )

    def with_nodes(self, draft: Maintenance) -> Maintenance:
        """A new maintenance, with the nodes that the controller would select."""
        chosen = selection.selected(draft.spec, self.nodes, lambda node: self.usages[node.name].has_gpus)
        return replace(
            draft, status=replace(draft.status, nodes=tuple(NodeProgress(each, NodeState.WAITING) for each in chosen))
        )

    def estimate(self, maintenance: Maintenance) -> Estimate:
        run_times: dict[str, list[float]] = defaultdict(list)
        for workload in self.workloads.values():
            attempt = workload.status.attempt
            if workload.status.phase is WorkloadPhase.SUCCEEDED and attempt.started_at and attempt.ended_at:
                run_times[attempt.queue].append(parse_timestamp(attempt.ended_at) - parse_timestamp(attempt.started_at))
        situation = situation_of(maintenance, self.view, max(time.time(), maintenance.spec.earliest))
        return estimate(situation, {queue: sorted(seconds) for queue, seconds in run_times.items()})

    def problems(self, draft: Maintenance) -> list[Problem]:
        """Why a new maintenance cannot be carried out, apart from its estimate."""
        chosen = [each.name for each in draft.status.nodes]
        found = selection.problems(draft.spec, chosen, (node.name for node in self.nodes), time.time())
        work = PlannedWork.of(draft)
        if (offer := read_offer(self.client)) and (lack := offer.lacks(work)):
            found.append(lack)
        elif work.is_privileged and (
            unmet := prerequisites.blockers(prerequisites.for_jobs(read_cluster(self.client)))
        ):
            found.append(Problem("spec.action", f"{work.action} cannot run: {unmet}"))
        return [*found, *self.overlaps(draft)]

    def overlaps(self, maintenance: Maintenance) -> Iterator[Problem]:
        ours = selection.claimed_nodes(maintenance)
        spec = maintenance.spec
        now = time.time()
        for other in self._optional(MAINTENANCES):
            together = max(spec.earliest, other.spec.earliest, now) <= min(spec.due, max(other.spec.due, now))
            shared = sorted(ours & selection.claimed_nodes(other))
            if other.name != maintenance.name and together and shared and not other.leaving:
                field = "spec.nodes" if spec.nodes else "spec.nodeSelector"
                until = time_in_words(other.spec.due)
                yield Problem(
                    field,
                    f"the maintenance {other.name} already has {some(shared)}, until {until}; "
                    "cancel it, or start after that",
                )

    def warnings(self, maintenance: Maintenance, expected: Estimate) -> list[str]:
        found = estimate_warnings(expected)
        waiting = {each.name for each in maintenance.status.nodes if each.state is NodeState.WAITING}
        if cordoned := [each.name for each in self.nodes if each.name in waiting and each.spec.unschedulable]:
            found.append(f"Cordoned by somebody else, and left cordoned afterwards: {some(cordoned)}.")
        if plain := [name for name in sorted(waiting) if name in self.usages and not self.usages[name].has_gpus]:
            found.append(f"These nodes have no GPUs, and may run the cluster's own services: {some(plain)}.")
        if maintenance.spec.action is not MaintenanceAction.HOLD and read_offer(self.client) is None:
            found.append("No worker has said whether its settings allow this action. If not, the maintenance waits.")
        if paused := pause_switch.paused(next(iter(self._record), None)):
            found.append(f"No node goes out until somebody resumes automation, which is paused {paused}.")
        return found

    def effects(self, maintenance: Maintenance, expected: Estimate) -> Iterator[Effect]:
        """Jobs come and go during a maintenance, so the digest covers only its nodes."""
        spec = maintenance.spec
        waiting = [each.name for each in maintenance.status.nodes if each.state is NodeState.WAITING]
        what = _ACTIONS[spec.action].format(nodes=some(waiting, 5), spec=spec)
        words = f"{what}, at most {spec.max_unavailable:,} at a time, by {time_in_words(spec.due)}."
        yield from (Effect("maintain", name, words, {"action": spec.action.value}) for name in waiting)
        yield from map(note, (*estimate_notes(expected), *self._whose(expected), *self.warnings(maintenance, expected)))

    def _whose(self, expected: Estimate) -> Iterator[str]:
        stopped = [each for each in expected.touched if each.fate is not Fate.ENDS]
        for each in stopped[:JOBS_NAMED]:
            workload = self.workloads.get(each.work)
            by = workload.metadata.annotations.get(names.SUBMITTED_BY) if workload else ""
            size = f"{round(each.gpus, 2):,g} GPU{'' if each.gpus == 1 else 's'}"
            queue = f"in the queue {workload.queue}" if workload else ""
            whose = ", ".join(filter(None, [size, by and f"of {by}", queue]))
            what = "restarts" if each.fate is Fate.RESTARTS else "is evicted for good"
            yield f"{job_name(each.work)} ({whose}) {what} at about {time_in_words(each.at // 60 * 60)}."
        if more := stopped[JOBS_NAMED:]:
            teams = sorted({each.work.partition("/")[0] for each in more})
            yield f"So do {count(len(more), 'smaller job')}, in {some(teams, 10)}."

    @property
    def _record(self) -> Sequence[ConfigMap]:
        return self._optional(
            CONFIG_MAPS, {"fieldSelector": f"metadata.name={names.INSTALLATION_CONFIG_MAP}"}, names.SYSTEM_NAMESPACE
        )

    def _optional(self, resource: Resource[T], selectors: Query | None = None, namespace: str = "") -> list[T]:
        try:
            return self.client.list(resource, namespace, selectors)
        except ApiError as error:
            if error.code not in (403, 404):
                raise
            return []


_ACTIONS = {
    MaintenanceAction.HOLD: "Empties {nodes}, and holds each for a person",
    MaintenanceAction.REBOOT: "Empties and reboots {nodes}",
    MaintenanceAction.COMMAND: "Empties {nodes}, and runs the command {spec.command} on each as root",
    MaintenanceAction.WEBHOOK: "Empties {nodes}, and calls the webhook {spec.webhook} for each",
}


def impossible_deadline(maintenance: Maintenance, expected: Estimate) -> Problem | None:
    """A deadline that the nodes would miss even if no job were waited for."""
    spec = maintenance.spec
    if expected.meets_deadline or expected.blocked:
        return None
    each = duration(expected.node_seconds)
    pace = f"{count(expected.nodes, 'node')}, {spec.max_unavailable:,} at a time and {each} each"
    end = time_in_words(expected.earliest_end // 60 * 60 + 60)
    remedy = "give a later one, a higher limit, or a shorter time for each node"
    return Problem("spec.deadline", f"cannot be met: {pace}, need until {end}; {remedy}")
