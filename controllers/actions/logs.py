"""Finding a job's logs, in its pods and in what is saved."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.api.gpugroup import ID_PREFIX, GpuGroup, Workload
from controllers.api.gpujob import GpuJob
from controllers.api.worker_container import has_ended, main_container
from controllers.api.workload import epoch_of, rank_of
from controllers.kube.client import Client
from controllers.kube.clock import parse_timestamp
from controllers.kube.errors import KubeError
from controllers.kube.objects import Pod
from controllers.kube.resources import PODS
from controllers.logs.attempt_log import AttemptLog
from controllers.logs.position import Position
from controllers.logs.saved import SavedAttempt, SavedJob
from controllers.logs.sources import source_of
from controllers.util.words import count

READ_SECONDS = 15
FOLLOW_SECONDS = 24 * 3600
MOST_PODS = 32  # that the console reads for one request
FRESH_SECONDS = 10.0  # after a save, all workers' logs together are read from what is saved alone


@dataclass(frozen=True)
class LoggedJob:
    key: str
    uid: str
    workload: Workload | None  # None once it has been deleted
    saved: SavedJob | None = None
    saving: bool = False
    outage: KubeError | None = None  # why the API server could not be asked for the workload

    @classmethod
    def of(cls, workload: Workload) -> "LoggedJob":
        return cls(workload.id, workload.metadata.uid, workload)

    @property
    def called(self) -> str:
        return f"the {self.workload.spec.source}" if isinstance(self.workload, GpuGroup) else self.key


def stream(
    client: Client, job: LoggedJob, rank: int, epoch: int | None, *, tail: int | None, follow: bool
) -> Iterable[bytes]:
    """One worker's output exactly as its pod has it. Without an epoch, that of its latest attempt that has a pod."""
    _check_rank(job, rank)
    pods = [pod for pod in _started_pods(client, job, [rank]) if epoch in (None, epoch_of(pod))]
    if not pods:
        raise _no_log(job, rank, epoch)
    pod = max(pods, key=lambda each: (epoch_of(each), each.metadata.creation_timestamp or ""))
    query: dict[str, str | int] = {"container": main_container(pod), "follow": str(follow).lower()}
    if tail is not None:
        query["tailLines"] = tail
    return client.stream(f"{PODS.path(pod.key)}/log", query, FOLLOW_SECONDS if follow else READ_SECONDS)


def open_attempt(
    client: Client,
    job: LoggedJob,
    rank: int | None,
    epoch: int | None,
    position: Position | None = None,
    most_pods: int | None = MOST_PODS,
) -> AttemptLog:
    """The log of one worker or of all. Without an epoch or a position, that of the latest attempt that has one."""
    epoch = position.epoch if position else epoch
    archive = None if position and position.ranks is not None else job.saved
    epochs = set(archive.epochs(rank) if archive else ())
    if rank is not None and not epochs:
        _check_rank(job, rank)

    def saved_of(number: int) -> SavedAttempt:
        after = position.number if position else 0
        return archive.attempt(number, rank, after) if archive and number in epochs else SavedAttempt()

    likely = max([*epochs, job.workload.status.epoch if job.workload else 0]) if epoch is None else epoch
    saved = saved_of(likely)
    unsaved = position.ranks if position and position.ranks is not None else _unsaved_ranks(job, rank, saved)
    ranks = tuple(islice(unsaved, most_pods))
    outage = job.outage
    listed: list[Pod] = []
    try:
        listed = _started_pods(client, job, ranks) if ranks and not outage else []
    except KubeError as error:
        if not epochs:
            raise
        outage = error

    known = sorted(epochs.union(map(epoch_of, listed)))
    if not position and not (known if epoch is None else epoch in known):
        raise outage or _no_log(job, rank, epoch)
    epoch = known[-1] if epoch is None else epoch
    if epoch != likely:
        saved = saved_of(epoch)

    listed = [pod for pod in listed if epoch_of(pod) == epoch]
    progress = {uid: saved.progress[uid] for pod in listed if (uid := pod.metadata.uid) in saved.progress}
    pods = [pod for pod in listed if not ((made := progress.get(pod.metadata.uid)) and made.complete)]
    cursors = {uid: each.cursor for uid, each in progress.items()} | (position.cursors if position else {})
    notes = [f"only what is saved is shown: {outage}"] if outage else []
    if not outage and (left_out := set(unsaved).difference(ranks, saved.ranks.values())) and listed:
        notes.append(f"{count(len(left_out), 'worker')} with no saved log left out; ask for one by its rank")
    settled = saved.age > FRESH_SECONDS or all(each.complete for each in saved.progress.values())
    finished = not outage and settled and _is_over(job.workload, epoch) and all(map(_has_stopped, pods))
    return AttemptLog(client, epoch, known, rank, saved, pods, ranks, cursors, job.saving, finished, notes)


def _unsaved_ranks(job: LoggedJob, rank: int | None, saved: SavedAttempt) -> Sequence[int]:
    """The ranks whose pods are worth reading beside what is saved."""
    if rank is not None:
        return [rank]
    stale = saved.age > FRESH_SECONDS
    behind = {saved.ranks[uid] for uid, each in saved.progress.items() if stale and not each.complete}
    missing = set(range(_workers(job.workload) if job.workload else 0)).difference(saved.ranks.values())
    return [*sorted(missing), *sorted(behind)]


def _started_pods(client: Client, job: LoggedJob, ranks: Sequence[int]) -> list[Pod]:
    selector = f"{names.GROUP_UID if ID_PREFIX in job.key else names.JOB_UID}={job.uid}"
    if len(ranks) <= MOST_PODS:
        selector += f",{names.RANK} in ({','.join(map(str, ranks))})"
    wanted = set(ranks)
    pods = client.list(PODS, job.key.partition("/")[0], {"labelSelector": selector})
    own = (pod for pod in pods if (source := source_of(pod)) and source.job_uid == job.uid and source.rank in wanted)
    return sorted(own, key=lambda pod: (rank_of(pod), pod.metadata.creation_timestamp or ""))


def _workers(workload: Workload) -> int:
    return max(1, workload.spec.workers, len(workload.status.nodes))


def _is_over(workload: Workload | None, epoch: int) -> bool:
    return workload is None or workload.over or workload.status.epoch > epoch or not workload.status.admitted


def _has_stopped(pod: Pod) -> bool:
    """Whether the worker has ended, or should have, as on a node that is switched off."""
    due = pod.metadata.deletion_timestamp
    return has_ended(pod) or bool(due and parse_timestamp(due) + FRESH_SECONDS < time.time())


def _check_rank(job: LoggedJob, rank: int) -> None:
    if job.workload and not 0 <= rank < (workers := _workers(job.workload)):
        raise Refused(f"{job.called} has no worker {rank}; its ranks run from 0 to {workers - 1}", 404)


def _no_log(job: LoggedJob, rank: int | None, epoch: int | None) -> Refused:
    whose = f"{job.called} has no log" + ("" if epoch is None else f" of attempt {epoch}")
    if job.workload is None:
        which = "none" if rank is None else f"none of worker {rank}"
        return Refused(f"{whose}: it has been deleted, and {which} is saved", 404)
    if isinstance(job.workload, GpuJob) and job.workload.spec.array:
        return Refused(f"{whose}: it is an array, so name one of its copies, as with `--index 0`", 409)
    status = job.workload.status
    if epoch is not None and not 1 <= epoch <= status.epoch:
        return Refused(f"{job.called} has no attempt {epoch}; it has had {count(status.epoch, 'attempt')}", 404)
    gone = status.finished or (epoch is not None and epoch < status.epoch)
    return Refused(f"{whose}: {'its pods are gone' if gone else status.message or 'it has not started'}", 409)
