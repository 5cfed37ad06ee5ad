"""Decides an array's next step from its status and its copies, with no I/O.

An index goes from unmade to active to succeeded or failed, and back to unmade only by a retry. Its copy is created
before it is listed as active, cannot be admitted until then, and is deleted only after its end is stored.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from controllers.api.arrays import ARRAY_TEMPLATE, copy_name
from controllers.api.gpujob import GpuJob
from controllers.api.index_sets import IndexSet
from controllers.api.workload import HELD, CauseKind, WorkloadPhase, WorkloadStatus, epoch_of
from controllers.arrays import copies as manifests
from controllers.arrays.progress import Progress
from controllers.arrays.status import Troubles, reopened, summarized
from controllers.jobs.dependencies import FindJob, no_jobs
from controllers.jobs.holds import with_holds
from controllers.jobs.status import expires_at
from controllers.jobs.validation import problems
from controllers.jobs.worker_pods import cause_of_waiting
from controllers.kube.objects import Pod

WINDOW = 32  # the most copies that are made to wait; it bounds what a waiting array costs, however large it is
KEPT = 200  # finished copies that stay, of those that succeeded and again of those that failed
FAILURE_LENGTH = 300


@dataclass(frozen=True)
class ObservedArray:
    """What the reconciler knows of an array's copies, by index."""

    copies: Mapping[int, GpuJob]
    departed: Mapping[int, GpuJob] = field(default_factory=dict)  # as they were when they were deleted
    find: FindJob = no_jobs
    refusal: str = ""  # the API server's recent refusal to write a copy
    has_store: bool = True  # jobs can reach the artifact store
    pods_of: Callable[[GpuJob], Sequence[Pod]] = lambda _: ()


@dataclass(frozen=True)
class ArrayPlan:
    """The writes of one reconcile. Copies are created and edited before the status is stored, and deleted after."""

    status: WorkloadStatus
    create: list[GpuJob] = field(default_factory=list)
    edit: list[GpuJob] = field(default_factory=list)
    delete: list[GpuJob] = field(default_factory=list)
    urgent: bool = True  # otherwise it can wait for more changes, and share their write
    absent: list[int] = field(default_factory=list)  # taken for deleted; check with the server, as a cache can lag
    awaits_names: bool = False  # jobs that are on their way out still have the names of its next copies
    expires_at: float | None = None


def decide(array: GpuJob, observed: ObservedArray, now: float) -> ArrayPlan:
    stored = array.status
    progress = Progress.of(array)
    status = replace(stored, observed_generation=array.metadata.generation)
    if progress.spec.retry > progress.retry:
        progress = progress.with_retry()
        status = replace(reopened(status, now), array=progress.as_status())
    if status.finished:
        array = replace(array, status=status)
        return ArrayPlan(status, delete=_surplus(progress, observed), expires_at=expires_at(array))

    absent = [index for index in progress.active if index not in observed.copies and index not in observed.departed]
    progress = _with_copies(progress, observed)
    starts = (each.status.start_time for each in (*observed.copies.values(), *observed.departed.values()))
    status = replace(status, start_time=status.start_time or min(filter(None, starts), default=None))
    array = replace(array, status=replace(status, array=progress.as_status()))
    array = replace(array, status=with_holds(array, observed.find, now))

    invalid = "; ".join(map(str, problems(array.spec)))
    waiting = len(progress.active - progress.running)
    room = 0 if array.on_hold or invalid or observed.refusal else min(progress.to_come, max(0, WINDOW - waiting))
    progress, due = _next_indexes(array, progress, observed, room)
    stuck = IndexSet.of(index for index in progress.running if _cannot_start(observed.copies[index], observed))
    status = summarized(array, progress, observed.copies, Troubles(invalid, observed.refusal, stuck), now)
    # An old copy that is in the way goes first, so that the new ones are made in the order of their indexes.
    replaced = [copy for index in due if (copy := observed.copies.get(index)) and not copy.metadata.deletion_timestamp]
    free = [] if replaced else [index for index in due if observed.find(copy_name(array.name, index)) is None]
    return ArrayPlan(
        status,
        create=[manifests.copy_for(array, index, has_store=observed.has_store) for index in free],
        edit=[] if observed.refusal else list(_edits(array, progress, observed, whole=not invalid)),
        delete=[*replaced, *_surplus(progress, observed)],
        urgent=_is_urgent(stored, status) or (bool(free or replaced) and waiting <= WINDOW // 2),
        absent=absent,
        awaits_names=len(free) < len(due),
    )


def _with_copies(progress: Progress, observed: ObservedArray) -> Progress:
    """Record the copies that have ended, and list those that have been created."""
    made = IndexSet.of(index for index, copy in observed.copies.items() if not copy.over) & progress.unmade
    for index in progress.active:
        # If both exist, the listed copy is the one that has gone, and the other is a past leader's late write.
        copy = observed.departed.get(index) or observed.copies.get(index)
        if copy is None:
            progress = progress.with_failure(index, "its copy was deleted unseen, so how it ended is unknown")
        elif copy.status.phase is WorkloadPhase.SUCCEEDED:
            progress = progress.with_success(index)
        elif copy.status.finished:
            progress = progress.with_failure(index, copy.status.public_message[:FAILURE_LENGTH])
        elif copy.over or index in observed.departed:
            progress = progress.with_failure(index, "its copy was deleted before it finished")
    active = progress.active | made
    running = IndexSet.of(index for index in active if observed.copies[index].status.admitted)
    return dataclasses.replace(progress, active=active, running=running)


def _cannot_start(copy: GpuJob, observed: ObservedArray) -> bool:
    """Whether a kubelet lacks something of an admitted copy's spec, such as its image or a Secret."""
    pods = observed.pods_of(copy) if copy.status.phase is WorkloadPhase.PENDING else ()
    return cause_of_waiting(pod for pod in pods if epoch_of(pod) == copy.status.epoch).kind != CauseKind.UNKNOWN


def _next_indexes(array: GpuJob, progress: Progress, observed: ObservedArray, room: int) -> tuple[Progress, list[int]]:
    """The indexes that are to get copies now. One whose name is somebody else's job fails instead."""
    due = []
    for index in islice(progress.unmade, room):
        other = observed.find(name := copy_name(array.name, index))
        # The copy of an earlier array of this name is about to be deleted.
        if other and other.array_name != array.name and not other.metadata.deletion_timestamp:
            progress = progress.with_failure(index, f"another job is already called {name}")
        else:
            due.append(index)
    return progress, due


def _edits(array: GpuJob, progress: Progress, observed: ObservedArray, *, whole: bool) -> Iterator[GpuJob]:
    """The copies that lag behind the array's spec, as they should be.

    Those that wait past a lowered parallelism, or for a new dependency, are suspended and so leave the line.
    A copy that has run keeps its pods' spec, so that mending the array for the others does not restart it.
    """
    template = manifests.template_hash(array)
    for place, index in enumerate((*progress.running, *(progress.active - progress.running))):
        copy = observed.copies[index]
        out_of_turn = bool(array.unmet) or place >= progress.parallelism
        suspended = array.spec.suspend or (out_of_turn and not copy.status.admitted)
        if copy.metadata.annotations.get(ARRAY_TEMPLATE) != manifests.stamp(template, suspended=suspended):
            takes_all = whole and not any(attempt.started_at for attempt in copy.status.attempts)
            yield manifests.edited(copy, array, suspended=suspended, whole=takes_all, has_store=observed.has_store)


def _surplus(progress: Progress, observed: ObservedArray) -> list[GpuJob]:
    """The oldest finished copies, and any that has been made for an index which has ended."""
    surplus = []
    for ended in (progress.succeeded, progress.failed):
        found = [copy for at, copy in observed.copies.items() if at in ended and not copy.metadata.deletion_timestamp]
        finished = [copy for copy in found if copy.status.finished]
        finished.sort(key=lambda copy: (copy.status.completion_time or "", copy.array_index))
        surplus += [*finished[:-KEPT], *(copy for copy in found if not copy.status.finished)]
    return surplus


def _is_urgent(old: WorkloadStatus, new: WorkloadStatus) -> bool:
    """Whether somebody waits for this change: a person, a dependent job, or a copy that is not listed yet."""

    def awaited(status: WorkloadStatus) -> object:
        return status.observed_generation, status.finished, status.dependencies_met, status.condition(HELD)

    before, after = (IndexSet.parse(each.array.active if each.array else "") for each in (old, new))
    return awaited(old) != awaited(new) or bool(after - before)
