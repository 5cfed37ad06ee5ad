"""Which pod is a job's worker."""

from collections.abc import Iterable

from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.api.gpujob import GpuJob, belongs_to, job_key
from controllers.api.worker_container import phase_of
from controllers.api.workload import epoch_of, rank_of
from controllers.jobs.pods import pod_name, spare_pod_name
from controllers.kube.client import Client
from controllers.kube.objects import Pod
from controllers.kube.resources import PODS
from controllers.streaming.pod_streams import Worker


def find_worker(client: Client, job: GpuJob, rank: int) -> Worker:
    """Raises Refused unless the job has that worker, and it is running."""
    if job.spec.array:
        raise Refused(f"{job.key} is an array; name one of its copies with --index", 409)
    if rank >= job.spec.workers:
        raise Refused(f"{job.key} has no worker {rank}; its ranks run from 0 to {job.spec.workers - 1}", 404)
    selector = f"{names.JOB_UID}={job.metadata.uid},{names.RANK}={rank}"
    pods = client.list(PODS, job.metadata.namespace, {"labelSelector": selector})
    return Worker(client, job, choose_pod(job, rank, pods))


def choose_pod(job: GpuJob, rank: int, pods: Iterable[Pod]) -> Pod:
    pod = next((each for each in pods if _is_worker(each, job, rank)), None)
    if pod is None or phase_of(pod) != "Running":
        cause = job.status.message or "it has not started"
        raise Refused(f"worker {rank} of {job.key} is not running; the job is {job.status.phase.value}: {cause}", 409)
    if pod.spec.host_network:  # a job cannot ask for it, but a webhook can add it
        raise Refused(f"{pod.key} uses its node's network, so a way into it would be a way into the node", 403)
    return pod


def _is_worker(pod: Pod, job: GpuJob, rank: int) -> bool:
    """Whether the job controller made the pod for this rank of the current attempt. Anybody's pod can have labels."""
    owned = job_key(pod) == job.key and belongs_to(pod, job)
    named = pod.name in (pod_name(job, rank), spare_pod_name(job, rank))
    return owned and named and (rank_of(pod), epoch_of(pod)) == (rank, job.status.epoch)
