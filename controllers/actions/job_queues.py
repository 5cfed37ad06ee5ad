"""What a job's namespace and queue mean for it, as far as its submitter may read them. The scheduler decides anyway."""

from contextlib import suppress

from controllers.actions.job_checks import if_readable
from controllers.actions.outcome import Refused
from controllers.api.gpujob import GpuJob
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.namespace_queues import in_namespace
from controllers.jobs.time_limits import too_long
from controllers.kube.client import Client
from controllers.kube.errors import NotFound
from controllers.kube.resources import NAMESPACES
from controllers.util.problem import Problem
from controllers.util.units import seconds_as_text


def with_namespace_queue(client: Client, job: GpuJob) -> GpuJob:
    with if_readable(), suppress(NotFound):
        return in_namespace(job, client.get(NAMESPACES, job.metadata.namespace))
    return job


def check_time_limit(client: Client, job: GpuJob) -> list[str]:
    """Refuse a job that asks for more time than its queue allows. One that asks for none is told what it gets."""
    own = job.spec.active_deadline_seconds
    with if_readable():
        queue = client.find(GPU_QUEUES, job.queue)
        limits = queue and queue.spec.time_limits
        if not (limits and (allowed := limits.allowed(own))):
            return []
        if own and own > allowed:
            raise Refused([Problem("spec.activeDeadlineSeconds", too_long(job.queue, own, allowed))])
        if not own:
            most = f", of up to {seconds_as_text(limits.max_seconds)}," if limits.max_seconds else ""
            longer = "" if allowed == limits.max_seconds else f"; give it a time limit{most} to change that"
            return [f"the queue {job.queue} ends it after {seconds_as_text(allowed)}{longer}"]
    return []
