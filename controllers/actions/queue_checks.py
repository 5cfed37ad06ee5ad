"""Checks a job against its queue, with the scheduler's own rules."""

import time

from controllers.actions.job_checks import if_readable
from controllers.actions.job_queues import with_namespace_queue
from controllers.api.gpujob import GpuJob
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.workload import WorkloadStatus
from controllers.kube.client import Client
from controllers.scheduling.conversion import workload_info_of
from controllers.scheduling.core import reasons
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.queues import queue_refusal
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.explain.wording import reason_message
from controllers.util.problem import Problem


def queue_problems(client: Client, job: GpuJob) -> list[Problem]:
    """Why the queue in the job's spec would never run it."""
    with if_readable():
        state = SchedulingState(Fleet([]), {queue.name: queue.spec for queue in client.list(GPU_QUEUES)})
        info = workload_info_of(
            with_namespace_queue(client, GpuJob(job.metadata, WorkloadStatus(), job.spec)), time.time()
        )
        if info and (why := queue_refusal(info, state)):
            field = "spec.priority" if isinstance(why, reasons.PriorityNotAllowed) else "spec.queue"
            return [Problem(field, reason_message(why))]
    return []
