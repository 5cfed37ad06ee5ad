"""Creates an admitted job's pods, and explains why the API server refuses one."""

import re
from typing import Any

from msgspec.structs import replace

from controllers.api.gpujob import GpuJob, belongs_to
from controllers.api.workload import WorkloadStatus
from controllers.config import PREFIX
from controllers.jobs import pods as manifests
from controllers.jobs import rendezvous
from controllers.jobs.code_delivery import DEFAULT_FETCHER, NO_JOB_URL, Fetcher
from controllers.jobs.job_tokens import LaunchRefused, TokenIssuer, issue
from controllers.jobs.namespace_inputs import cpu_limit, read_namespace_inputs
from controllers.jobs.privileges import channel_problem, not_allowed, secret_problem
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, Conflict
from controllers.kube.fan_out import fan_out
from controllers.kube.informer import Informer
from controllers.kube.objects import Pod
from controllers.kube.pods import FULL_PODS, FullPod
from controllers.kube.resources import PODS, SERVICES
from controllers.nodes.inventory.dra import CLAIM_TEMPLATES
from controllers.util.problem import Problem

TRIAL_NODE = "any-node"  # that the pod of a dry run is pinned to


def launch(
    client: Client,
    pods: Informer[Pod],
    job: GpuJob,
    ranks: list[int],
    url: str | None = None,
    issue_token: TokenIssuer | None = None,
    *,
    patient: bool = True,
    fetcher: Fetcher = DEFAULT_FETCHER,
) -> AttemptEnd | None:
    """Create the pods of these ranks, with the Secret, Service and claim template that they need.

    Returns an AttemptEnd if the gang cannot start as it is. Raises KubeError or StoreUnavailable if a retry may
    succeed. While it is `patient`, it waits for a pod that is being deleted to give up its name. With no ranks, it does
    only what comes before the pods.
    """
    url = url if issue_token else None
    found = manifests.NO_NAMESPACE_INPUTS

    def create(rank: int) -> None:
        pods.assume(_create_pod(client, job, rank, manifests.pod(job, rank, url, found, fetcher), patient))

    try:
        if problem := _forbidden(client, job):
            return AttemptEnd(EndReason.REFUSED, str(problem))
        found = read_namespace_inputs(client, job)
        if job.spec.device_class and (refusal := _create_template(client, job)):
            return AttemptEnd(EndReason.REFUSED, refusal)
        if url and issue_token:
            issue(client, job, issue_token, fetcher)
        elif job.spec.code:
            raise LaunchRefused(NO_JOB_URL)
        elif job.spec.model or job.spec.checkpoint:
            raise LaunchRefused(f"its workers could not reach the artifact store, since {PREFIX}JOB_URL is not set")
        elif job.spec.inject_reporter:
            raise LaunchRefused(f"its reporter could not reach the console, since {PREFIX}JOB_URL is not set")
        if not ranks:
            return None
        # For each new pod that a Service selects, the controllers of Endpoints and EndpointSlices go through all pods
        # of the namespace. So a gang that waits for its name gets its Service last but for one pod, whose absence
        # makes the next leader come here again.
        service_is_late = len(ranks) > 1 and rendezvous.applies_to(job.spec)
        if job.spec.workers > 1 and not service_is_late:
            _create_service(client, job)
        try:
            create(ranks[0])  # most refusals hold for every rank, and this finds them with one request
        except ApiError as error:
            # LimitRanges are read only now, so that jobs which none affects do not pay for a request.
            if error.code != 422 or not (limit := cpu_limit(client, job)):
                raise
            found = found._replace(cpu_limit=limit)
            create(ranks[0])
        fan_out(create, ranks[1:-1] if service_is_late else ranks[1:])
        if service_is_late:
            _create_service(client, job)
            create(ranks[-1])
    except LaunchRefused as error:
        return AttemptEnd(EndReason.REFUSED, str(error))
    except ApiError as error:
        if error.code == 422 and (invalid := pod_problems(error, job, manifests.pod(job, 0, url, found))):
            return AttemptEnd(EndReason.INVALID, "; ".join(map(str, invalid)))
        if error.code in (400, 403, 422):
            return AttemptEnd(EndReason.REFUSED, str(error))
        raise
    return None


def dry_run_pod(client: Client, job: GpuJob) -> dict[str, Any]:
    """A worker's pod for a server-side dry run, with the resources that it would be created with.

    It lacks what needs a token, such as the init container that fetches code, which adds nothing to those resources.
    """
    placed = replace(job, status=WorkloadStatus(epoch=1, nodes=(TRIAL_NODE,)))
    return manifests.pod(placed, 0, found=manifests.NamespaceInputs(cpu_limit=cpu_limit(client, job)))


def after_admission_control(client: Client, pod: dict[str, Any]) -> FullPod:
    """The pod that the API server would store for this manifest, from a dry run. Raises KubeError."""
    unnamed = {**pod, "metadata": {**pod["metadata"], "name": None, "generateName": "dry-run-"}}
    return client.create(FULL_PODS, unnamed, dry_run=True)


def pod_problems(error: ApiError, job: GpuJob, pod: dict[str, Any]) -> list[Problem]:
    """The API server's errors about a pod, each with the field of the job that it comes from."""
    ours = len(pod["spec"]["containers"][0]["env"]) - len(job.spec.env)

    def variable(match: re.Match[str]) -> str:
        return f"spec.env[{number}]{match[2]}" if (number := int(match[1]) - ours) >= 0 else "spec.envFrom"

    found = []
    for field, message in error.causes:
        if field and not (job.spec.code and re.match(r"spec\.initContainers\[\d+\]\.resources", field)):  # the worker's
            field = re.sub(r"^spec\.containers\[\d+\]", "spec", field)  # a sidecar may have been put before ours
            field = re.sub(r"^spec\.env\[(\d+)\](.*)", variable, field)
            field = field.replace("metadata.labels", "spec.podLabels").replace("metadata.annot", "spec.podAnnot")
            if field == "spec.resources.requests" and "cpu limit" in message:
                field = "spec.cpu"
                message = f"{message}, which admission control has set; give a cpuLimit"
            found.append(Problem(field, message))
    return found


def _forbidden(client: Client, job: GpuJob) -> Problem | None:
    problem = next(iter(not_allowed(client, job)), None)
    return problem or secret_problem(client, job.metadata.namespace, job.spec) or channel_problem(client, job)


def _create_pod(client: Client, job: GpuJob, rank: int, body: dict[str, Any], patient: bool) -> Pod:
    for name in (manifests.pod_name(job, rank), manifests.spare_pod_name(job, rank)):
        try:
            return client.create(PODS, {**body, "metadata": {**body["metadata"], "name": name}})
        except Conflict:
            existing = client.get(PODS, f"{job.metadata.namespace}/{name}")
            if belongs_to(existing, job):
                return existing
            # Such as the pod of a job that was cancelled and submitted again, which may be writing a checkpoint.
            if patient and existing.metadata.deletion_timestamp:
                raise
    raise LaunchRefused(f"another pod is already called {name}")


def _create_template(client: Client, job: GpuJob) -> str:
    """Create the job's ResourceClaimTemplate, or return why not. Somebody else's could ask for any devices at all."""
    body = manifests.claim_template(job)
    try:
        client.create(CLAIM_TEMPLATES, body)
    except Conflict:
        existing = client.get(CLAIM_TEMPLATES, f"{job.metadata.namespace}/{body['metadata']['name']}")
        if existing.owner is None or existing.owner.uid != job.metadata.uid:
            return f"another {CLAIM_TEMPLATES.kind} is already called {existing.name}"
    return ""


def _create_service(client: Client, job: GpuJob) -> None:
    try:
        client.create(SERVICES, manifests.service(job))
    except Conflict as error:
        if error.reason != "AlreadyExists":
            raise
