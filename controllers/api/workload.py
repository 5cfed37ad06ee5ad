"""What GpuJob and GpuGroup have in common: their status, and their pods' ranks and epochs."""

from enum import StrEnum
from typing import Annotated

import msgspec

from controllers.api import names
from controllers.api.arrays import ArrayStatus
from controllers.api.field_types import LabelKey, ObservedGeneration, Timestamp
from controllers.api.podsets import PodSet
from controllers.api.schema import Field
from controllers.api.stacks import StackGroup
from controllers.kube.objects import KubeObject, KubeStruct, Pod

DEFAULT_QUEUE = "default"
UNSET_QUEUE = f"its namespace's, or else `{DEFAULT_QUEUE}`"  # for the manual
# Conditions of a GpuJob, which are there only while they are true.
SUSPENDED = "Suspended"
HELD = "Held"  # by `spec.after`
FAR_BACK = "InLine"  # the reason of the condition Admitted, for work whose explanation is worked out only when asked


class HoldReason(StrEnum):
    """Why a job is out of line. The condition Admitted has the same reason."""

    SUSPENDED = "Suspended"
    WAITING = "DependencyUnfinished"
    FAILED = "DependencyFailed"
    MISSING = "DependencyMissing"
    CYCLE = "DependencyCycle"


class WorkloadPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class TopologyRequest(KubeStruct, frozen=True):
    required: Annotated[LabelKey, Field("Wait for one domain of this node label.")] = ""
    preferred: Annotated[LabelKey, Field("Take one domain of this node label if one fits, or else spread.")] = ""


class WorkloadCondition(KubeStruct, frozen=True):
    type: Annotated[
        str, Field("Admitted, Suspended, Held, Stalled, StoreReady, Requeueable, Succeeded or Failed.", required=True)
    ] = ""
    status: Annotated[str, Field("True or False.", required=True)] = ""
    reason: Annotated[str, Field("The cause, as one word.")] = ""
    message: Annotated[str, Field("The cause, as a sentence.")] = ""
    last_transition_time: Annotated[Timestamp | None, Field("When `status` last changed.")] = None


class RingEstimate(KubeStruct, frozen=True):
    """The modelled time of one ring all-reduce on a placement."""

    seconds: Annotated[float, Field("How long the all-reduce takes.")] = 0.0
    gradient_bytes: Annotated[
        int, Field("The job's `gradientBytes`, or a gigabyte if it gives none.", format="int64")
    ] = 0
    slowest_link: Annotated[str, Field("The link that bounds the ring.")] = ""
    bytes_per_second: Annotated[float, Field("That link's bandwidth.")] = 0.0
    assumed: Annotated[bool, Field("No GpuTopology gives that link's bandwidth.")] = False


class Victim(KubeStruct, frozen=True):
    id: Annotated[str, Field("The workload, as NAMESPACE/NAME or NAMESPACE/group:NAME.")] = ""
    uid: Annotated[str, Field("The workload's UID.")] = ""
    epoch: Annotated[int, Field("The attempt that is preempted.")] = 0

    def is_(self, workload: "QueuedObject") -> bool:
        """Whether the workload is still in the very attempt that was chosen as a victim."""
        return (workload.metadata.uid, workload.status.epoch) == (self.uid, self.epoch)


class Preemption(KubeStruct, frozen=True):
    """The workloads that a gang preempts. It is in the status from admission until they have gone."""

    victims: Annotated[tuple[Victim, ...], Field("The workloads that are preempted.")] = ()
    evict_first: Annotated[
        bool, Field("The pods are created only after the victims have gone, such as to keep within the queue's limit.")
    ] = False
    grace_seconds: Annotated[int, Field("The longest grace period of the victims.")] = 0
    noticed_at: Annotated[Timestamp | None, Field("When the victims were told to stop.")] = None
    time_sharing: Annotated[bool, Field("The victims give way for time-sharing.")] = False


class Blocker(StrEnum):
    """What would have to change for waiting work to start."""

    NODES = "Nodes"  # more room, or other nodes
    QUEUE = "Queue"  # its queue's rules, or how much of the limit is left
    WORK = "Work"  # the work itself, or something that it names
    TIME = "Time"  # nothing


class Explanation(KubeStruct, frozen=True):
    position: Annotated[
        int,
        Field(
            "The place among the work that waits in its queue, from 1. It is 0 if it is not in line, or is far back "
            "in line, for which the condition Admitted has the reason InLine."
        ),
    ] = 0
    remedy: Annotated[str, Field("What would let it start.")] = ""
    starts_at: Annotated[Timestamp | None, Field("The estimated start.")] = None
    basis: Annotated[str, Field("What the estimate rests on, or why there is none.")] = ""
    blocker: Annotated[
        str,
        Field(
            "What would have to change: Nodes, Queue, Work or Time. An earlier release, or its CRD, leaves it empty."
        ),
    ] = ""
    ordinal: Annotated[
        int, Field("Orders the work that was created in the same second, from 1. It is 0 if that is not known.")
    ] = 0


class Statement(KubeStruct, frozen=True):
    """What the scheduler says of a waiting workload."""

    reason: str
    message: str
    explanation: Explanation


class ResourceAssignment(KubeStruct, frozen=True):
    """The GPU resource that some ranks request, and how their nodes' GPUs were divided at placement."""

    resource: Annotated[str, Field("The resource that these ranks request.")] = ""
    labels: Annotated[
        dict[str, str], Field("The sharing labels that their nodes had at placement, and must keep.")
    ] = {}
    ranks: Annotated[tuple[int, ...], Field("The ranks.")] = ()


class HangCulprit(KubeStruct, frozen=True, omit_defaults=False):
    """The worker that hung a gang, or that failed first. With `from_node`, the link from that node stopped it."""

    worker: Annotated[int, Field("The worker that hung the gang, or that failed first.")] = 0
    node: Annotated[str, Field("That worker's node.")] = ""
    rank: Annotated[int | None, Field("The process's rank in the training job, if it is known.")] = None
    from_worker: Annotated[int | None, Field("The sending worker, if a link is at fault.")] = None
    from_node: Annotated[str | None, Field("That worker's node.")] = None
    basis: Annotated[str, Field("The evidence.")] = ""


class CauseKind(StrEnum):
    CODE = "Code"
    HOST_MEMORY = "HostMemory"
    GPU_MEMORY = "GpuMemory"
    IMAGE = "Image"
    CONFIGURATION = "Configuration"
    HARDWARE = "Hardware"
    PREEMPTION = "Preemption"
    MAINTENANCE = "Maintenance"
    UNKNOWN = "Unknown"


class EvidenceSource(StrEnum):
    LOG = "Log"
    POD = "Pod"
    PEERS = "Peers"
    NODE = "Node"


class Evidence(KubeStruct, frozen=True):
    source: Annotated[str, Field("Where it was seen: Log, Pod, Peers or Node.")] = ""
    text: Annotated[str, Field("What was seen. It never quotes a log.")] = ""


class Cause(KubeStruct, frozen=True):
    """Why an attempt ended. Its kind is no enum in the CRD, so that a later release can add one."""

    kind: Annotated[
        str, Field("Code, HostMemory, GpuMemory, Image, Configuration, Hardware, Preemption, Maintenance or Unknown.")
    ] = ""
    evidence: Annotated[tuple[Evidence, ...], Field("What the verdict rests on, besides the message.")] = ()
    excerpt: Annotated[str, Field("The lines of a worker's log that show the error.")] = ""


class TimeLimits(KubeStruct, frozen=True):
    """A queue's time limits. An attempt keeps those under which it was admitted."""

    default_seconds: Annotated[int | None, Field("The limit of work that has none of its own.")] = None
    max_seconds: Annotated[int | None, Field("The most that any work may run.")] = None

    def allowed(self, own: int | None) -> int | None:
        """The longest that the queue lets one attempt run, of work that has this limit of its own."""
        return self.max_seconds if own else self.default_seconds or self.max_seconds


class Attempt(KubeStruct, frozen=True):
    """One admission of a workload, from its placement to its end."""

    epoch: Annotated[int, Field("The attempt's number, from 1.")] = 0
    where: Annotated[str, Field("The placement, in words.")] = ""
    ring: Annotated[RingEstimate | None, Field("One all-reduce on this placement, modelled.")] = None
    admitted_at: Annotated[Timestamp | None, Field("When it was admitted.")] = None
    queue: Annotated[str, Field("The queue that admitted it.")] = ""
    cleared_at: Annotated[Timestamp | None, Field("When its victims had gone.")] = None
    addressed_at: Annotated[Timestamp | None, Field("When rank 0 had its address, if workers waited for that.")] = None
    started_at: Annotated[Timestamp | None, Field("When every worker was running.")] = None
    ended_at: Annotated[Timestamp | None, Field("When it ended.")] = None
    reason: Annotated[str, Field("Why it ended, as one word.")] = ""
    message: Annotated[
        str, Field("Why it ended. After a worker has failed, this ends with the error in its log, or its last line.")
    ] = ""
    culprit: Annotated[
        HangCulprit | None,
        Field("The worker that failed first, or that hung the gang. With `fromNode`, it was the link from there."),
    ] = None
    summary: Annotated[str, Field("After a worker has failed, the message without the line of its log.")] = ""
    # In `message`, a CRD that drops `summary` would show this line to everybody.
    output: Annotated[str, Field("The last line of a worker whose failure was put down to its machine.")] = ""
    cause: Annotated[Cause | None, Field("What kind of cause ended it, unless it succeeded or was suspended.")] = None
    stacks: Annotated[
        tuple[StackGroup, ...], Field("The ranks of a gang that hung, grouped by where their Python stood.")
    ] = ()
    time_limits: Annotated[TimeLimits | None, Field("Its queue's time limits when it was admitted.")] = None
    gave_way: Annotated[bool, Field("It was preempted for time-sharing.")] = False

    @property
    def suspect(self) -> HangCulprit | None:
        """The culprit, if it is evidence against its machine. A crash is none, unless that machine had a fault."""
        by_machine = self.reason == "NodeLost" and self.cause is not None and self.cause.kind == CauseKind.HARDWARE
        return self.culprit if self.reason == "Hung" or by_machine else None

    @property
    def public(self) -> "Attempt":
        """The attempt with no text from a log, for those who may not read the job's logs."""
        cause = self.cause and msgspec.structs.replace(self.cause, excerpt="")
        return msgspec.structs.replace(self, message=self.public_message, output="", cause=cause, stacks=())

    @property
    def last_line(self) -> str:
        """The last line of the worker's log. Without a summary to tell where it begins, it is the whole message."""
        if self.reason != "WorkerFailed":
            return self.output
        return self.message.removeprefix(self.summary).removeprefix(": ")

    @property
    def public_message(self) -> str:
        """The message for those who may not read the job's logs.

        An earlier release wrote no summary, and its CRD drops ours.
        """
        return self.summary or ("a worker failed" if self.reason == "WorkerFailed" else self.message)


class WorkloadStatus(KubeStruct, omit_defaults=False, frozen=True):
    phase: Annotated[WorkloadPhase, Field("Where the work stands.")] = WorkloadPhase.PENDING
    message: Annotated[str, Field("Why, as a sentence.")] = ""
    observed_generation: ObservedGeneration = 0
    epoch: Annotated[int, Field("The number of the latest attempt. It rises with every admission.")] = 0
    nodes: Annotated[
        tuple[str, ...],
        Field("The node of each rank. After an attempt ends, they keep the gang's place until its pods have stopped."),
    ] = ()
    grants: Annotated[
        tuple[ResourceAssignment, ...],
        Field("With `sharing`, the resource that each rank requests and the labels that its node must keep."),
    ] = ()
    restarts: Annotated[int, Field("How many of `maxRestarts` have been spent.")] = 0
    conditions: Annotated[
        tuple[WorkloadCondition, ...],
        Field("The usual Kubernetes conditions.", list_type="map", list_map_keys=("type",)),
    ] = ()
    spec_hash: Annotated[str, Field("The fingerprint of the spec that was admitted.")] = ""
    pods_created: Annotated[bool, Field("Every pod of this epoch has been created once.")] = False
    succeeded_ranks: Annotated[tuple[int, ...], Field("The ranks that have finished.")] = ()
    released_ranks: Annotated[
        tuple[int, ...], Field("Ranks that are not needed again in this epoch, so that their GPUs and quota are free.")
    ] = ()
    pod_set: Annotated[
        PodSet | None,
        Field("What a worker needs of its node, where admission control has added to the spec.", schemaless=True),
    ] = None
    start_time: Annotated[Timestamp | None, Field("When it was first admitted.")] = None
    completion_time: Annotated[Timestamp | None, Field("When it succeeded or failed.")] = None
    retry_at: Annotated[Timestamp | None, Field("When its back-off ends.")] = None
    avoid_nodes: Annotated[
        dict[str, Timestamp],
        Field(
            "Nodes that have refused a worker since the job last ran, each with the time until which it is passed "
            "over. After that it is tried last."
        ),
    ] = {}
    attempts: Annotated[tuple[Attempt, ...], Field("The last ten attempts, oldest first.")] = ()
    preemption: Annotated[Preemption | None, Field("Present from admission until the victims have gone.")] = None
    evictions_in_vain: Annotated[int, Field("How often this spec has preempted others and then not started.")] = 0
    explanation: Annotated[Explanation | None, Field("Present while it waits. An array has its next copy's.")] = None
    dependencies_met: Annotated[
        tuple[str, ...], Field("The jobs in `after` that have succeeded. They count even once they are deleted.")
    ] = ()
    queued_at: Annotated[
        Timestamp | None, Field("When it was last resumed, or its dependencies met. Its place in line dates from then.")
    ] = None
    suspended_seconds: Annotated[
        int, Field("How long its past suspensions lasted after it first started. They put off its deadline.")
    ] = 0
    array: Annotated[ArrayStatus | None, Field("Where each index of an array stands.")] = None
    namespace_queue: Annotated[
        str, Field(f"The label `{names.QUEUE}` of its namespace, as it was when the work last waited.")
    ] = ""
    earlier_run_seconds: Annotated[int, Field("How long the attempts before the last ten ran, together.")] = 0

    def condition(self, kind: str) -> WorkloadCondition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    @property
    def admitted(self) -> bool:
        return any(each.type == "Admitted" and each.status == "True" for each in self.conditions)

    @property
    def far_back(self) -> bool:
        """Whether it is in line, and too far back for the status to be kept up to date with why it waits."""
        return any(each.type == "Admitted" and each.reason == FAR_BACK for each in self.conditions)

    @property
    def position(self) -> int:
        return self.explanation.position if self.explanation else 0

    @property
    def finished(self) -> bool:
        return self.phase in (WorkloadPhase.SUCCEEDED, WorkloadPhase.FAILED)

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1] if self.attempts else Attempt()

    @property
    def public_message(self) -> str:
        """The message for those who may not read the job's logs, which the last attempt's message can quote."""
        last = self.attempt
        return self.message.replace(last.message, last.public_message) if last.message else self.message


def queue_for(named: str, of_namespace: str) -> str:
    """The queue of work that names this one. To name `default` is to name none, or a team could evade its queue."""
    return named if named not in ("", DEFAULT_QUEUE) else of_namespace or DEFAULT_QUEUE


class QueuedObject(KubeObject, frozen=True):
    """The base of GpuJob and GpuGroup: an object that waits in a queue and is admitted whole."""

    status: WorkloadStatus = msgspec.field(default_factory=WorkloadStatus)

    @property
    def admitted_queue(self) -> str:
        """The queue that admitted the work.

        It counts there, or an edit of `spec.queue` could evade any queue's rules.
        """
        return self.status.attempt.queue if self.status.nodes else ""

    @property
    def over(self) -> bool:
        """Whether the work has finished or is being deleted."""
        return self.status.finished or bool(self.metadata.deletion_timestamp)

    @property
    def queued(self) -> bool:
        """Whether the work waits for the scheduler, with no pods of an earlier attempt left."""
        return not (self.over or self.status.admitted or self.status.nodes)


def rank_of(pod: Pod) -> int:
    return _number_label(pod, names.RANK)


def epoch_of(pod: Pod) -> int:
    return _number_label(pod, names.EPOCH)


def _number_label(pod: Pod, label: str) -> int:
    value = pod.metadata.labels.get(label, "")
    return int(value) if value.isdecimal() else -1
