"""Decides a GpuGroup's next step from its source, its pods and the time, with no I/O.

Each step is one kind of write. The steps of an admitted group are in `admitted`.
"""

import dataclasses
import math
from collections.abc import Sequence

from msgspec.structs import replace

from controllers.api import names
from controllers.api.gpugroup import GpuGroup
from controllers.api.workload import WorkloadPhase, WorkloadStatus, epoch_of
from controllers.config import Config
from controllers.groups import batch
from controllers.groups.admitted import plan_admitted
from controllers.groups.conventions import GATE, OF_JOB
from controllers.groups.crashes import plan_end
from controllers.groups.derive import lacking
from controllers.groups.kinds import is_leader, owner_key
from controllers.groups.owners.model import SuspendableOwner
from controllers.groups.plan import BARE, GroupPlan, ObservedGroup, with_requeueable_condition
from controllers.groups.time_limits import plan_time_limit
from controllers.jobs import lifecycle as jobs
from controllers.jobs import status as transitions
from controllers.jobs.crashes import with_late_fault
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.jobs.time_limits import deadline_of
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import Pod
from controllers.util.words import some

# The pods that a suspended owner waits for may be another group's, and then their going does not wake this one.
SUSPENDED_OWNER_RECHECK_SECONDS = 2.0
_DELETE_BARE_PODS = (EndReason.PREEMPTED, EndReason.START_TIMEOUT, EndReason.REFUSED, EndReason.TIME_LIMIT)


def decide(group: GpuGroup | None, observed: ObservedGroup, now: float, config: Config) -> GroupPlan:
    if group is None:
        return _plan_creation(observed)
    own = [pod for pod in observed.released if pod.metadata.labels[names.GROUP_UID] == group.metadata.uid]
    if observed.top and observed.top.is_held_for(group.name):
        return _plan_resumption(group, observed, observed.top, own, now, config)
    if _is_superseded(group, observed):
        return GroupPlan(delete_group=True)
    status = group.status
    until = math.inf if observed.wanted else _kept_until(group, now, config)
    if now >= until and not own:
        return GroupPlan(delete_group=True)
    if status.finished:
        plan = _plan_status(group, with_late_fault(status, observed.fault))
    elif outcome := _source_outcome(observed, own):
        plan = plan_end(group, outcome, observed, own, now, config)
    elif status.admitted:
        plan = plan_time_limit(group, observed, now) or plan_admitted(group, observed, own, now, config)
        if ends := deadline_of(group):
            plan = dataclasses.replace(plan, wake_at=[*plan.wake_at, ends])
    elif now >= until and group.spec.requeueable and all(pod.finished for pod in own):
        ending = AttemptEnd(EndReason.UNKNOWN, "it was taken down, and no new pods came")
        plan = GroupPlan(status=transitions.ended(group, ending, now))
    else:
        plan = _plan_waiting(group, observed, own, now, config)
    return GroupPlan(wake_at=[until]) if now < until < math.inf and plan == GroupPlan() else plan


def _plan_creation(observed: ObservedGroup) -> GroupPlan:
    """The plan for a source that has no GpuGroup yet."""
    job = observed.job
    if observed.wanted is None or (job and batch.outcome(job)):
        return GroupPlan()
    if job is None or batch.is_adopted(job):
        return GroupPlan(spec=observed.wanted.spec)
    if not (why := batch.refusal(job)):
        return GroupPlan(job_patch=batch.adopt(job))
    # Pods that carry the gate already are scheduled as a pod group, so there is nothing to warn of.
    return GroupPlan(refusal="" if GATE in job.spec.template.spec.scheduling_gates else why)


def _is_superseded(group: GpuGroup, observed: ObservedGroup) -> bool:
    """Whether its Job has gone or opted out, or other work has come under its name and must queue afresh."""
    if observed.wanted is None:
        return group.name.startswith(OF_JOB)
    return observed.wanted.spec.source_uid != group.spec.source_uid or (group.status.finished and observed.job is None)


def _kept_until(group: GpuGroup, now: float, config: Config) -> float:
    """When a group with no pods is deleted. It stays to keep its place for new ones, or to say why bare ones went."""
    spec = group.spec
    status = group.status
    if spec.requeueable:
        kept = not spec.source_uid and not status.finished
    else:
        kept = status.attempt.reason in _DELETE_BARE_PODS
    if not kept or not status.epoch:
        return now
    ended = parse_timestamp(status.attempt.ended_at) if status.attempt.ended_at else now
    return ended + spec.checkpoint_grace_seconds + config.start_timeout


def _source_outcome(observed: ObservedGroup, own: list[Pod]) -> AttemptEnd | None:
    """The source's own statement that it has ended. Pods that an owner leaves running still count in their queue."""
    if observed.job:
        return batch.outcome(observed.job)
    return None if _running(own) else observed.owner_outcome


def _running(pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if not (pod.finished or pod.metadata.deletion_timestamp)]


def _plan_resumption(
    group: GpuGroup, observed: ObservedGroup, top: SuspendableOwner, own: list[Pod], now: float, config: Config
) -> GroupPlan:
    """Resume an owner that we suspended, once its pods have stopped.

    The pods that it then creates wait behind the gate.
    """
    if stop := _plan_stop(group, observed, own, now, config):
        return stop
    if not (top.suspended and top.lingering):
        return GroupPlan(owner_patch=top.switch(None))
    why = f"the {top} stays suspended until its old pods are gone: {some(sorted(pod.name for pod in top.lingering))}"
    if group.spec.incomplete != why:
        return GroupPlan(spec=replace(group.spec, incomplete=why))
    status = replace(group.status, nodes=()) if group.status.nodes and not group.status.admitted else None
    return GroupPlan(status=status, wake_at=[now + SUSPENDED_OWNER_RECHECK_SECONDS])


def _plan_stop(
    group: GpuGroup, observed: ObservedGroup, own: list[Pod], now: float, config: Config
) -> GroupPlan | None:
    """The next step in stopping the last attempt's pods, or None when they have stopped."""
    # A pod from a later epoch than the group's means that our copy of the group is old.
    old = [pod for pod in own if epoch_of(pod) <= group.status.epoch and not pod.finished]
    if _running(old):
        # The Job controller deletes a suspended Job's pods.
        return GroupPlan() if observed.job else _plan_take_down(group, observed, old, now, config)
    if group.status.nodes and (stopping := [pod for pod in old if jobs.may_still_run(pod, observed.liveness, now)]):
        due = filter(None, (pod.metadata.deletion_timestamp for pod in stopping))
        return GroupPlan(wake_at=[parse_timestamp(at) + jobs.STUCK_SECONDS for at in due])
    return None


def _plan_take_down(group: GpuGroup, observed: ObservedGroup, old: list[Pod], now: float, config: Config) -> GroupPlan:
    """Stop the pods, through their owner if possible.

    An owner that deletes its own pods counts none as failed, and creates them again in their proper order.
    """
    if group.spec.owner is None and observed.family and observed.family.layout.fragile:
        return GroupPlan(spec=replace(group.spec, owner=observed.family.top.name))
    top = observed.top
    ended = group.status.attempt.ended_at
    running = _running(old)
    # The owner's controller may be down, and with it the webhook that has to accept a patch.
    overdue = (parse_timestamp(ended) if ended else now) + config.start_timeout
    if top and top.suspendable:
        patch = None if top.suspended else top.switch(group.name)
        return GroupPlan(owner_patch=patch, delete=running if now >= overdue else (), wake_at=[overdue])
    # A worker that we deleted before its leader's StatefulSet would be created again, and taken for the next leader's.
    led = {owner_key(pod) for pod in old if is_leader(pod)} if now < overdue else set()
    delete = [pod for pod in running if is_leader(pod) or owner_key(pod) not in led]
    return GroupPlan(delete=delete, wake_at=[overdue] if led else ())


def _plan_waiting(group: GpuGroup, observed: ObservedGroup, own: list[Pod], now: float, config: Config) -> GroupPlan:
    """Stop what the last attempt left, and only then let the group queue."""
    status = group.status
    job = observed.job
    if job and not job.spec.suspend:
        return GroupPlan(job_patch=batch.suspend(job))
    if stop := _plan_stop(group, observed, own, now, config):
        return stop

    if observed.wanted is None and not group.spec.requeueable:
        cause = status.attempt.message or "its pods have gone"
        failed = transitions.ended(group, AttemptEnd(EndReason.WORKER_FAILED, f"{cause}; {BARE}"), now)
        failed = transitions.with_condition(
            failed, WorkloadPhase.FAILED.value, True, "NotRequeueable", failed.message, now
        )
        return GroupPlan(status=replace(failed, nodes=()))
    spec = observed.wanted.spec if observed.wanted else replace(group.spec, incomplete=lacking(0, group.spec.size))
    if not status.nodes:
        return (
            GroupPlan(spec=spec) if spec != group.spec else _plan_status(group, with_requeueable_condition(group, now))
        )
    # The sets must match `nodes` for as long as those stand, and must not be admitted again once they do not.
    if not group.spec.incomplete and spec != group.spec:
        return GroupPlan(spec=replace(group.spec, incomplete=spec.incomplete or "its pods have changed"))
    return GroupPlan(status=replace(status, nodes=()))


def _plan_status(group: GpuGroup, status: WorkloadStatus) -> GroupPlan:
    return GroupPlan() if status == group.status else GroupPlan(status=status)
