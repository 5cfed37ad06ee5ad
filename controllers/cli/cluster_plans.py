"""The plan of each action on a job, for gpuctl through a kubeconfig."""

from collections.abc import Callable

from controllers.actions import idle, job_changes, job_copies, jobs
from controllers.actions.plans import ActionPlan
from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GPU_JOBS
from controllers.kube.client import Client
from controllers.kube.identity import whoami

PLANS: dict[str, Callable[..., ActionPlan]] = {
    "cancel": jobs.plan_cancellation,
    "suspend": job_changes.plan_suspension,
    "resume": job_changes.plan_resumption,
    "keep": idle.plan_keep,
    "retry": job_changes.plan_retry,
    "requeue": job_changes.plan_requeue,
}


def plan_rerun(client: Client, original: Workload, name: str, *, take_over: bool) -> ActionPlan:
    job = job_copies.copyable(original)
    namespace = job.metadata.namespace
    name = name or job_copies.next_name(job.name, lambda each: bool(client.find(GPU_JOBS, f"{namespace}/{each}")))
    body = jobs.prepare(job_copies.copy_of(job, name, take_over=take_over), namespace, whoami(client))
    return jobs.plan_submission(client, body)
