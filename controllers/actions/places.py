"""Works out the position of a workload that is far back in line, from the objects that the API server lists."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from controllers.actions.scheduler_state import list_optional
from controllers.api.gpugroup import GPU_GROUPS, Workload
from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.gpuqueue import GPU_QUEUES, QueueSpec
from controllers.api.workload import FAR_BACK, Explanation, Statement
from controllers.config import AGEING_SECONDS
from controllers.kube.client import Client
from controllers.kube.errors import ApiError
from controllers.scheduling.conversion import as_copy, running_of, workload_info_of
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.queues import in_order
from controllers.scheduling.core.state import SchedulingState
from controllers.util.words import count

NO_ESTIMATE = "only the console estimates it this far back in line"


def read_place(client: Client, workload: Workload, now: float) -> Statement | None:
    """Needs the right to list the jobs of every namespace that may use the queue, and else gives a lower bound."""
    queues = {each.name: each.spec for each in list_optional(client, GPU_QUEUES)}
    users = queues.get(workload.queue, QueueSpec()).namespaces
    try:
        return place_among(workload, _list(client, users or [""]), queues, now)
    except ApiError as error:
        if error.code != 403:
            raise
    own = workload.metadata.namespace
    readable: list[Workload] = [
        *list_optional(client, GPU_JOBS, namespace=own),
        *list_optional(client, GPU_GROUPS, namespace=own),
    ]
    return place_among(workload, readable, queues, now, whole=False)


def place_among(
    workload: Workload, everything: Sequence[Workload], queues: Mapping[str, QueueSpec], now: float, whole: bool = True
) -> Statement | None:
    """None unless it is still far back. Without `whole`, the queue may have work that is not among `everything`."""
    same_queue = [each for each in everything if each.queue == workload.queue and not each.over]
    near = [each for each in same_queue if each.queued and each.status.position]
    state = _far_back_and_running(same_queue, queues, now)
    order = enumerate(in_order(state.lines.values(), state, now, AGEING_SECONDS))
    ahead = next((len(near) + at for at, each in order if workload.id in (each.id, each.array)), None)
    if ahead is None:
        return None
    causes = [f"the first in line: {each.status.public_message}" for each in near if each.status.position == 1][:1]
    if not whole:
        causes.insert(0, f"it is behind at least {count(ahead, 'job')}, and you may not list all the queue's work")
    told = workload.status.explanation or Explanation()
    explanation = replace(told, position=ahead + 1 if whole else 0, basis=NO_ESTIMATE)
    return Statement(FAR_BACK, "; ".join(causes), explanation)


def _list(client: Client, namespaces: Sequence[str]) -> list[Workload]:
    found: list[Workload] = []
    for namespace in dict.fromkeys(namespaces):
        found += client.list(GPU_JOBS, namespace)
        try:
            found += client.list(GPU_GROUPS, namespace)
        except ApiError as error:
            if error.code != 404:
                raise
    return found


def _far_back_and_running(
    workloads: Sequence[Workload], queues: Mapping[str, QueueSpec], now: float
) -> SchedulingState:
    """A state with no nodes, which is enough to order a queue. Work that has no status yet counts as in line."""
    state = SchedulingState(Fleet([]), queues)
    jobs = {each.key: each for each in workloads if isinstance(each, GpuJob)}
    for each in workloads:
        status = each.status
        far = each.queued and not status.position and (status.far_back or not status.explanation)
        if not (info := (far or status.admitted) and workload_info_of(each, now, queues=queues)):
            continue
        if isinstance(each, GpuJob) and (array := jobs.get(each.array_key)):
            info = as_copy(info, array, each.array_index or 0, now)
        if far:
            state.submit(info)
        elif running := running_of(info, each, preemptible=True):
            state.add_running(running)
    return state
