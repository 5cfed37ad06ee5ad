"""Decides the next step of a GpuGroup that has been admitted, with no I/O."""

from msgspec.structs import replace

from controllers.api.gpugroup import GpuGroup
from controllers.api.workload import WorkloadPhase, WorkloadStatus, epoch_of
from controllers.config import Config
from controllers.groups import batch
from controllers.groups.crashes import plan_end
from controllers.groups.plan import BARE, GroupPlan, ObservedGroup, with_requeueable_condition
from controllers.groups.ranks import (
    Ranks,
    assign_ranks,
    awaited,
    disruption,
    failures,
    first_pending_reason,
    fitting_sets,
    ranks_of,
    releasable_ranks,
    start_timeout_end,
)
from controllers.jobs import status as transitions
from controllers.jobs.planned_stops import attributed
from controllers.jobs.status import AttemptEnd, EndReason, cause_of
from controllers.kube.objects import Pod
from controllers.kube.pods import FullPod
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.util.words import count, some


def plan_admitted(group: GpuGroup, observed: ObservedGroup, own: list[Pod], now: float, config: Config) -> GroupPlan:
    """The next step of an admitted group: end the attempt, note its progress, or release waiting pods to free ranks."""
    spec = group.spec
    job = observed.job
    wanted = observed.wanted
    if spec.fingerprint() != group.status.spec_hash:
        return GroupPlan(
            status=transitions.ended(group, AttemptEnd(EndReason.SPEC_CHANGED, "its spec was changed"), now)
        )
    ranks = ranks_of(group, own)
    begun = bool(group.status.pods_created or ranks.latest)
    change = _source_change(group, observed, begun)
    # A Job's size is always known, whatever else about it is not.
    sized = wanted is not None and (wanted.clear or job is not None)
    assigned = assign_ranks(group, ranks, observed.waiting, alike=job is not None) if sized and not change else {}
    late, wake_at = start_timeout_end(group, ranks, now, config)
    ending = None
    if not observed.owner_outcome:  # an owner that has ended deletes its pods, and that is no disruption
        ending = disruption(group, ranks, assigned, observed.liveness, observed.in_repair) or late
        ending = ending and attributed(ending, group.status.nodes, observed.node, observed.liveness)
    without_room = []
    if sized and begun and not change:
        assigned_names = {pod.name for pod in assigned.values()}
        unassigned = [pod for pod in observed.waiting if pod.name not in assigned_names]
        without_room = _pods_without_room(group, observed, unassigned)

    over = job is None and begun and not (ranks.live or assigned) and (group.status.pods_created or not ranks.empty)
    if over and (outcome := _pod_group_outcome(group, ranks, ending)):
        if ending:  # the gang was broken from outside, and how its workers took that is beside the point
            return GroupPlan(status=transitions.ended(group, outcome, now))
        return plan_end(group, outcome, observed, own, now, config)
    # Deleting a bare pod cannot be undone, and what is left of a gang that has run may still be of use to its owner.
    spared = not spec.requeueable and group.status.phase is WorkloadPhase.RUNNING
    if change and (spec.requeueable or not begun):
        ending = AttemptEnd(EndReason.SPEC_CHANGED, change)
    elif without_room and spec.requeueable and not ending:
        ending = AttemptEnd(EndReason.SPEC_CHANGED, f"it has no room for {some([pod.name for pod in without_room])}")
    if ending and not spared:
        status = transitions.ended(group, ending, now)
        if begun and not spec.requeueable:
            status = replace(status, message=f"{ending.message}; {BARE}"[: transitions.MESSAGE_LENGTH])
        return GroupPlan(status=status)

    harm = ending.message if ending else change
    notes = [] if spec.requeueable else [f"{harm}; {BARE}, so the gang is left as it is" if harm else BARE]
    if wanted and not (job or wanted.minimum or assigned):
        left = some([pod.name for pod in observed.waiting])
        notes.append(f"no free rank for {left}" if wanted.clear else f"{left} must wait: {wanted.spec.incomplete}")
    free, free_at = releasable_ranks(group, ranks, assigned, _pods_needed_by_role(group, observed), now)
    status = _progress_status(group, ranks, free, notes, now)
    wake_at = [*wake_at, *free_at]
    if status != group.status:
        return GroupPlan(status=status)
    if job and wanted and wanted.clear and wanted.spec.priority != spec.priority:
        return GroupPlan(spec=replace(spec, priority=wanted.spec.priority))
    if status.preemption and status.preemption.evict_first:
        return GroupPlan()
    if job and not batch.is_resumed(job):
        return GroupPlan(job_patch=batch.resume(job), wake_at=wake_at)
    if older := [p for p in own if epoch_of(p) < status.epoch and not (p.finished or p.metadata.deletion_timestamp)]:
        return GroupPlan(delete=older, wake_at=wake_at)
    if not status.pods_created and not assigned.keys() >= set(ranks.empty) - ranks.later:
        return GroupPlan(wake_at=wake_at)  # the first pods go together or not at all
    assigned = {
        rank: pod
        for rank, pod in assigned.items()
        if observed.liveness(status.nodes[rank]) not in (None, Liveness.DEAD)
    }
    spare = wanted and wanted.minimum and not (change or assigned or ending) and status.phase is WorkloadPhase.RUNNING
    return GroupPlan(release=assigned, surplus=observed.waiting if spare else without_room, wake_at=wake_at)


def _pods_needed_by_role(group: GpuGroup, observed: ObservedGroup) -> dict[str, int] | None:
    """The most pods that each role can still have at one time; None if the source does not tell."""
    if observed.job:
        return {"": batch.most_at_once(observed.job)}
    if observed.family and group.spec.roles:
        return {role.name: role.count for role in observed.family.layout.roles}
    return None


def _pods_without_room(group: GpuGroup, observed: ObservedGroup, unassigned: list[FullPod]) -> list[FullPod]:
    """Those of the pods without a rank that need room which the gang has released, or never had."""
    spec = group.spec
    released = group.status.released_ranks
    if not unassigned or (observed.wanted and observed.wanted.minimum):
        return []
    if observed.job:
        return unassigned if released and batch.most_at_once(observed.job) > spec.workers - len(released) else []
    if spec.roles:
        return unassigned
    shapes = spec.set_of_each_rank()
    gone = {shapes[rank] for rank in released}
    return [
        pod for pod, sets in zip(unassigned, fitting_sets(spec, unassigned), strict=True) if gone.intersection(sets)
    ]


def _source_change(group: GpuGroup, observed: ObservedGroup, begun: bool) -> str:
    """How the source has come to differ from what was admitted; empty if it has not."""
    if observed.wanted is None:
        return "" if begun else "its pods have gone"
    spec = group.spec
    new = observed.wanted.spec
    if observed.job and observed.job.spec.suspend and batch.is_resumed(observed.job):
        return "somebody has suspended the Job"
    if begun and spec.roles:  # its roles finish and scale, and what counts then is whether each new pod has a rank
        return ""
    if (observed.wanted.clear or observed.job) and new.size != spec.size:
        return f"its size changed from {spec.size:,} to {new.size:,}"
    if begun:  # being unable to read a PodGroup, say, is no reason to stop a gang
        return ""
    same = (new.fingerprint(), new.roles, new.queue) == (spec.fingerprint(), spec.roles, spec.queue)
    return new.incomplete or ("" if same else "its pods have changed")


def _pod_group_outcome(group: GpuGroup, ranks: Ranks, ending: AttemptEnd | None) -> AttemptEnd | None:
    """The end of a pod group none of whose pods still runs. None if it is to queue again."""
    if len(ranks.succeeded) == len(group.status.nodes):
        return AttemptEnd(EndReason.SUCCEEDED, f"{count(len(ranks.succeeded), 'worker')} finished")
    if ending:
        return (
            None
            if group.spec.requeueable
            else AttemptEnd(EndReason.WORKER_FAILED, f"{ending.message}; {BARE}", cause=cause_of(ending))
        )
    return next(iter(failures(ranks).values()), AttemptEnd(EndReason.WORKER_FAILED, "not every worker succeeded"))


def _progress_status(group: GpuGroup, ranks: Ranks, free: list[int], notes: list[str], now: float) -> WorkloadStatus:
    status = replace(
        with_requeueable_condition(group, now),
        succeeded_ranks=tuple(sorted(ranks.succeeded)),
        released_ranks=tuple(sorted({*group.status.released_ranks, *free})),
        pods_created=group.status.pods_created or not ranks.empty,
    )
    starting = ranks.empty or any(pod.status.phase == "Pending" for pod in ranks.live.values())
    if status.phase is not WorkloadPhase.RUNNING and starting:
        held_up = ""
        if ranks.latest and not status.preemption:
            held_up = first_pending_reason(ranks.live) or awaited(group, ranks.empty)
        return transitions.with_message(status, f"starting on {status.attempt.where}; {held_up}") if held_up else status
    status = transitions.running(status, now)
    return replace(status, message="; ".join([status.message, *notes])[: transitions.MESSAGE_LENGTH])
