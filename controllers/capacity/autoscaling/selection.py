"""Decides which waiting workloads request nodes. It is pure."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace

from msgspec import structs

from controllers.api.gpugroup import Workload
from controllers.api.workload import FAR_BACK, QueuedObject, WorkloadCondition
from controllers.capacity.autoscaling.pod_specs import CannotRequestNodes
from controllers.capacity.autoscaling.requests import NodeRequest
from controllers.config import PREFIX, Config
from controllers.kube.clock import parse_timestamp
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.layout import Mask
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.core.queues import queue_refusal
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.explain.explainer import Explainer
from controllers.util.cards import Tally

LACKS_NODES = ("NoRoom", "NoSuchNode", "TooLarge")
# A workload has these reasons while its nodes arrive, and the nodes must not be scaled away meanwhile.
NEARLY_ADMITTED = ("Held", "OneDomain", "Releasing")
MAX_PODS = 256  # of all requests together


@dataclass
class RequestSelection:
    requests: dict[str, NodeRequest] = field(default_factory=dict)  # by name
    skipped: dict[str, str] = field(default_factory=dict)  # why, by the work's id


def admitted_condition(workload: QueuedObject) -> WorkloadCondition:
    return next((each for each in workload.status.conditions if each.type == "Admitted"), WorkloadCondition())


def select_requests(
    state: SchedulingState,
    workloads: Mapping[str, Workload],
    describe: Callable[[WorkloadInfo], NodeRequest],
    existing: Container[str],
    resting: Container[str],
    now: float,
    config: Config,
) -> RequestSelection:
    """Choose the requests that fit under the limits.

    Existing requests go first, so that none is withdrawn when only some of its nodes have arrived. The rest go by
    priority and age.
    """
    selection = RequestSelection()
    wanted = []
    for workload, admitted in _conditions(state, workloads, now, config.ageing_seconds):
        # TooLarge is also said of work that its queue's limit will never let run.
        if admitted.reason not in (*LACKS_NODES, *NEARLY_ADMITTED) or workload.paused or queue_refusal(workload, state):
            continue
        since = parse_timestamp(admitted.last_transition_time) if admitted.last_transition_time else now
        due = admitted.reason in LACKS_NODES and now >= since + config.autoscale_after
        try:
            request = describe(workload)
        except CannotRequestNodes as error:
            selection.skipped |= {workload.id: str(error)} if due else {}
            continue
        if request.name not in resting and (due or request.name in existing):
            wanted.append(request)

    wanted.sort(key=lambda each: (each.name not in existing, -each.workload.priority, each.workload.created))
    by_queue = Tally[str]()
    requested = pods = 0
    checked = state.fleet.checking.copy()
    most = f"the {config.autoscale_gpus:,} GPUs of {PREFIX}AUTOSCALE_GPUS, or {MAX_PODS} pods"
    for request in wanted:
        workload = request.workload
        limit = state.limit(request.workload.queue)
        gpus = workload.gang.gpus
        charge = state.charge(workload)
        workers = sum(pod_set.workers for pod_set in workload.gang.pod_sets)
        if gpus > config.autoscale_gpus or workers > MAX_PODS:
            selection.skipped[workload.id] = f"it is larger than {most}"
        elif charge and limit is not None and state.usage[workload.queue] + by_queue[workload.queue] + charge > limit:
            selection.skipped[workload.id] = f"the limit of the queue {workload.queue} would not let it use them yet"
        elif requested + gpus > config.autoscale_gpus or pods + workers > MAX_PODS:
            selection.skipped[workload.id] = f"it waits its turn, since all requests together may not pass {most}"
        else:
            selection.requests[request.name] = _counting_on(checked, request, state.fleet)
            by_queue[workload.queue] += charge
            requested += gpus
            pods += workers
    return selection


def _conditions(
    state: SchedulingState, workloads: Mapping[str, Workload], now: float, ageing: float
) -> Iterator[tuple[WorkloadInfo, WorkloadCondition]]:
    """The condition Admitted of waiting work, with the reason that the status leaves out far back in line.

    Of equivalent workloads, no more than the first `MAX_PODS` could have a request.
    """
    explainer = None
    for workload in (each for line in state.lines.values() for each in line[:MAX_PODS]):
        admitted = admitted_condition(workloads[workload.id])
        if admitted.reason == FAR_BACK:
            if explainer is None:
                trial = state.copy()
                explainer = Explainer(trial, cycle(trial, now, ageing), now, ageing)
            admitted = structs.replace(admitted, reason=explainer.why(workload).reason)
        yield workload, admitted


def _counting_on(checked: Mask, request: NodeRequest, fleet: Fleet) -> NodeRequest:
    """Note how many workers fit on the nodes under a health check, and take the nodes that they need out of `checked`.

    Karpenter has no notion of a pod that gives way, so it takes such a node to be full, and would buy another.
    """
    if not checked.any():
        return request
    gang = request.workload.gang
    covered = []
    for pod_set in gang.pod_sets:
        slots = fleet.slots(fleet.free, pod_set, fleet.layout.allows(gang, pod_set) & checked)
        covered.append(min(pod_set.workers, int(slots.sum())))
        checked[(slots > 0) & (slots.cumsum() - slots < pod_set.workers)] = False
    return replace(request, on_checked_nodes=tuple(covered))
