"""Prometheus metrics of admission and preemption, named as Kueue's are."""

from collections.abc import Container, Mapping

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily

from controllers.api.workload import DEFAULT_QUEUE
from controllers.kube.metrics import REGISTRY, SECONDS_BUCKETS
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.core.state import SchedulingState
from controllers.util.cards import GpuCount

UNKNOWN_QUEUE = "<unknown>"
WAIT_BUCKETS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 7 * 86400)

ADMISSION_ATTEMPTS = Counter(
    "gpucloud_admission_attempts_total",
    "Scheduling cycles: `success` if one admitted a workload, and otherwise `inadmissible`",
    ["result"],
    registry=REGISTRY,
)
ADMISSION_ATTEMPT_SECONDS = Histogram(
    "gpucloud_admission_attempt_duration_seconds",
    "How long a scheduling cycle took, from its snapshot until its admissions were stored",
    ["result"],
    registry=REGISTRY,
    buckets=SECONDS_BUCKETS,
)
ADMITTED_WORKLOADS = Counter(
    "gpucloud_admitted_workloads_total", "Admissions, those after a requeue included", ["queue"], registry=REGISTRY
)
ADMISSION_WAIT_SECONDS = Histogram(
    "gpucloud_admission_wait_time_seconds",
    "Time from a workload's creation to its first admission",
    ["queue"],
    registry=REGISTRY,
    buckets=WAIT_BUCKETS,
)
EVICTED_WORKLOADS = Counter(
    "gpucloud_evicted_workloads_total",
    "Workloads preempted for a higher `Priority`, for `TimeSharing`, or for a queue's `Guarantee` or `Reservation`",
    ["queue", "reason"],
    registry=REGISTRY,
)


def observe_admission_attempt(admitted: bool, seconds: float) -> None:
    result = "success" if admitted else "inadmissible"
    ADMISSION_ATTEMPTS.labels(result).inc()
    ADMISSION_ATTEMPT_SECONDS.labels(result).observe(seconds)


def observe_admission(workload: WorkloadInfo, now: float) -> None:
    """Count an admission. Its queue is safe as a label, since only a queue that exists admits anything."""
    ADMITTED_WORKLOADS.labels(workload.queue).inc()
    if not workload.restarted:
        ADMISSION_WAIT_SECONDS.labels(workload.queue).observe(max(0.0, now - workload.created))


def queue_label(queue: str, existing: Container[str]) -> str:
    """A workload can name any queue, so all that do not exist share one label. Only operators can add series."""
    return queue if queue == DEFAULT_QUEUE or queue in existing else UNKNOWN_QUEUE


def queue_gauges(state: SchedulingState) -> list[GaugeMetricFamily]:
    """The waiting and admitted workloads of each queue, and their GPUs. A queue with none has zeros."""
    labels = [*sorted({DEFAULT_QUEUE, *state.queues}), UNKNOWN_QUEUE]
    pending, pending_gpus, admitted, held_gpus = (dict[str, GpuCount](dict.fromkeys(labels, 0)) for _ in range(4))
    for line in state.lines.values():
        label = queue_label(line[0].queue, state.queues)
        pending[label] += len(line)
        pending_gpus[label] += len(line) * state.charge(line[0])
    for (queue, _priority), running in state.tiers.items():
        admitted[queue_label(queue, state.queues)] += len(running)
    for queue, gpus in state.usage.items():
        held_gpus[queue_label(queue, state.queues)] += gpus
    return [
        _by_queue("gpucloud_pending_workloads", "Workloads that wait for admission", pending),
        _by_queue("gpucloud_pending_gpus", "GPUs that waiting workloads ask for", pending_gpus),
        _by_queue("gpucloud_admitted_active_workloads", "Admitted workloads that have not ended", admitted),
        _by_queue("gpucloud_admitted_gpus", "GPUs that admitted workloads hold", held_gpus),
    ]


def _by_queue(name: str, description: str, values: Mapping[str, GpuCount]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, description, labels=["queue"])
    for queue, value in values.items():
        family.add_metric([queue], float(value))
    return family
