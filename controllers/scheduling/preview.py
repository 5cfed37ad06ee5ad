"""Previews of what submitting a job or changing a queue would do now. Nothing is written."""

import dataclasses
from itertools import islice

from msgspec.structs import replace

from controllers.api.arrays import copy_name
from controllers.api.gpujob import GpuJob
from controllers.api.gpuqueue import QueueSpec
from controllers.api.workload import Explanation, RingEstimate
from controllers.arrays.progress import Progress
from controllers.arrays.status import reopened
from controllers.jobs.holds import with_holds
from controllers.kube.objects import KubeStruct
from controllers.scheduling.cache import SchedulerCache, Snapshot
from controllers.scheduling.core.cycle import Awaits, cycle
from controllers.scheduling.core.layout import GPU_ROW
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.core.queues import queue_refusal
from controllers.scheduling.core.ring import ring
from controllers.scheduling.explain.explainer import Explainer
from controllers.scheduling.explain.forecast import Forecast
from controllers.scheduling.explain.wording import reason_message, remedy_message
from controllers.scheduling.gpu_unit import from_core

COPIES_TRIED = 256  # of an array; more would make its preview slow


class PreviewVictim(KubeStruct, omit_defaults=False, frozen=True):
    id: str
    workers: int
    gpus: int
    requeueable: bool


class JobPreview(KubeStruct, omit_defaults=False, frozen=True):
    starts: bool
    reason: str = ""
    message: str = ""
    nodes: tuple[str, ...] = ()
    where: str = ""
    ring: RingEstimate | None = None
    victims: list[PreviewVictim] = []
    position: int = 0
    remedy: str = ""
    wait_seconds: float | None = None
    basis: str = ""
    resources: list[str] = []  # that the workers would ask for, where that depends on their nodes
    copies: int = 0  # of an array, how many would start at once; the rest describes the first
    queue: str = ""
    time_limit_seconds: float | None = None  # its own, or its queue's


class QueuePreview(KubeStruct, omit_defaults=False, frozen=True):
    starts: list[str]  # work that would start only because of the change
    victims: list[PreviewVictim]
    refused: dict[str, str]  # waiting work that the queue would no longer take, with why
    admitted: list[str]
    used: float
    guaranteed_in_all: int
    gpus_in_all: int


def preview(job: GpuJob, scheduler_cache: SchedulerCache, now: float, ageing: float) -> JobPreview:
    """What would become of a new job, or of one that exists if it had this spec."""
    workload = scheduler_cache.trial(replace(job, status=replace(job.status, nodes=())), now)
    outcome = _outcome(job, scheduler_cache, now, ageing)
    return replace(outcome, queue=workload.queue, time_limit_seconds=workload.deadline) if workload else outcome


def _outcome(job: GpuJob, scheduler_cache: SchedulerCache, now: float, ageing: float) -> JobPreview:
    find = scheduler_cache.jobs_beside(job)
    if (known := find(job.name)) and known.metadata.uid == job.metadata.uid:
        job = replace(job, metadata=known.metadata)  # for its place in line
    job = replace(job, status=reopened(job.status, now)) if job.retry_is_due else job
    job = replace(job, status=with_holds(job, find, now))
    if job.on_hold:
        admitted, explanation = job.status.condition("Admitted"), job.status.explanation or Explanation()
        reason = admitted.reason if admitted else ""
        return JobPreview(False, reason, job.status.message, remedy=explanation.remedy, basis=explanation.basis)
    workload = scheduler_cache.trial(replace(job, status=replace(job.status, nodes=())), now)
    snapshot = scheduler_cache.snapshot(now)
    state = snapshot.state
    if workload is None:
        return JobPreview(False, "InvalidSpec", "its spec is not valid")
    if (other := snapshot.workloads.get(workload.id)) and other.metadata.uid != job.metadata.uid:
        return JobPreview(False, "AlreadyExists", f"there is already a job {workload.id}")
    if not (trials := _put_in_line(job, workload, snapshot)):
        return JobPreview(False, "NothingWaits", "no more of it would start than has already")
    workload = trials[0]
    decided = cycle(state, now, ageing)
    ids = {each.id for each in trials}
    if admissions := [each for each in decided.admissions if each.workload.id in ids]:
        admission = admissions[0]
        nodes = admission.placement.nodes
        victims = [_victim(victim.workload) for each in admissions for victim in each.victims]
        modelled = ring(state.fleet.layout, nodes, workload.gradient_bytes)
        where = admission.placement.where
        resources = sorted(set(map(from_core, admission.placement.resources))) if job.spec.sharing else []
        started = JobPreview(True, nodes=nodes, where=where, ring=modelled, victims=victims, resources=resources)
        soon = [key for key, each in decided.reservations.items() if key in ids and each.awaits is Awaits.STOPPING]
        return replace(started, copies=len(admissions) + len(soon)) if job.spec.array else started
    explainer = Explainer(state, decided, now, ageing)
    why = explainer.why(workload)
    position = explainer.positions.get(workload.id, 0)
    remedy = remedy_message(explainer.remedies(workload))
    if not position:
        return JobPreview(False, why.reason, reason_message(why), remedy=remedy)
    estimate = Forecast(state, scheduler_cache.history(), now, ageing).of(workload.id)
    wait = None if estimate.at is None else estimate.at - now
    return JobPreview(
        False,
        why.reason,
        reason_message(why),
        position=position,
        remedy=remedy,
        wait_seconds=wait,
        basis=estimate.basis,
    )


def _put_in_line(job: GpuJob, workload: WorkloadInfo, snapshot: Snapshot) -> list[WorkloadInfo]:
    """Queue the job, or an array's next copies, in place of what waits for it now. Returns what was queued."""
    state = snapshot.state
    for old in [each for each in state.waiting() if job.id in (each.id, each.array)]:
        state.withdraw(old)
    trials = [workload]
    if job.spec.array:
        for own in [each for each in state.running.values() if each.workload.array == job.id]:
            state.remove_running(own.workload.id)
            moved = dataclasses.replace(own.workload, priority=workload.priority)
            state.add_running(dataclasses.replace(own, workload=moved))
        progress = Progress.of(job).with_retry() if job.retry_is_due else Progress.of(job)
        room = min(COPIES_TRIED, max(0, progress.parallelism - len(progress.running)))
        trials = [
            dataclasses.replace(workload, id=f"{workload.namespace}/{copy_name(job.name, at)}", array=job.id, index=at)
            for at in islice((progress.active - progress.running) | progress.unmade, room)
        ]
    trials = [each for each in trials if each.id not in state.running]
    for each in trials:
        state.submit(each)
    return trials


def preview_queue(
    name: str, spec: QueueSpec | None, scheduler_cache: SchedulerCache, now: float, ageing: float
) -> QueuePreview:
    """What would change if the queue had this spec, or if it were deleted when `spec` is None."""
    before = scheduler_cache.snapshot(now).state
    after = before.copy()
    after.queues = {key: each for key, each in {**before.queues, name: spec}.items() if each is not None}
    for running in [each for each in after.running.values() if each.workload.queue == name]:  # it may count otherwise
        after.remove_running(running.workload.id)
        after.add_running(running)
    after.count_foreign(after.foreign)
    refused = {
        workload.id: reason_message(why)
        for workload in before.waiting()
        if workload.queue == name and (why := queue_refusal(workload, after)) and not queue_refusal(workload, before)
    }
    admitted = sorted(key for key, running in before.running.items() if running.workload.queue == name)
    used = float(after.usage[name])
    anyway = {admission.workload.id for admission in cycle(before, now, ageing).admissions}
    starts = [admission for admission in cycle(after, now, ageing).admissions if admission.workload.id not in anyway]
    return QueuePreview(
        [admission.workload.id for admission in starts],
        [_victim(victim.workload) for admission in starts for victim in admission.victims],
        refused,
        admitted,
        used,
        sum(each.guaranteed for each in after.queues.values()),
        int(after.fleet.layout.allocatable[GPU_ROW].sum()),
    )


def _victim(workload: WorkloadInfo) -> PreviewVictim:
    return PreviewVictim(workload.id, workload.gang.workers, workload.gang.gpus, workload.requeueable)
