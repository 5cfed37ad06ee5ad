"""Checks of a GpuJob that must read the cluster: its privileges, and the Secrets that it would see.

An operator allows a privilege with an annotation of the Namespace. That is where Pod Security's level is kept too, and
for the same reason: no role within a namespace can edit it.
"""

from collections.abc import Iterator, Mapping

from controllers.api import names
from controllers.api.gpujob import GpuJob, JobSpec
from controllers.kube.client import Client
from controllers.kube.errors import ApiError
from controllers.kube.objects import KubeObject
from controllers.kube.resources import NAMESPACES, SECRETS
from controllers.nodes.inventory.dra import CLAIM_TEMPLATES
from controllers.nvidia.names import CHANNEL_CLASS
from controllers.util.problem import Problem

LOCK_MEMORY = f"{names.GROUP}/allow-lock-memory"
COMPUTE_DOMAIN_CLAIMS = f"{names.GROUP}/allow-compute-domain-claims"
SERVICE_ACCOUNTS = f"{names.GROUP}/allow-service-accounts"


def not_allowed(client: Client, job: GpuJob) -> list[Problem]:
    """The privileges that the job asks for and its namespace does not allow. A job with none costs no request."""
    if not any(_requested_privileges(job.spec)):
        return []
    namespace = client.get(NAMESPACES, job.metadata.namespace)
    return list(_not_allowed(job.spec, namespace.name, namespace.metadata.annotations))


def channel_problem(client: Client, job: GpuJob) -> Problem | None:
    """Why `computeDomainClaim` is not an IMEX channel.

    Any other template could claim GPUs that the job does not hold.
    """
    if not (name := job.spec.compute_domain_claim):
        return None
    template = client.find(CLAIM_TEMPLATES, f"{job.metadata.namespace}/{name}")
    if template is None:
        why = f"there is no ResourceClaimTemplate {name}; NVIDIA's DRA driver makes one for each ComputeDomain"
    elif {each.device_class_name for each in template.requests} != {CHANNEL_CLASS}:
        why = f"the ResourceClaimTemplate {name} must ask only for devices of the class {CHANNEL_CLASS}"
    else:
        return None
    return Problem("spec.computeDomainClaim", why)


def secrets_used(spec: JobSpec) -> dict[str, str]:
    """The name of each Secret whose content the job would see, with a field that names it."""
    used = {each.secret.secret_name: f"spec.volumes[{n}]" for n, each in enumerate(spec.volumes) if each.secret}
    for n, variable in enumerate(spec.env):
        if variable.value_from and variable.value_from.secret_key_ref:
            used[variable.value_from.secret_key_ref.name] = f"spec.env[{n}]"
    return used | {
        each.secret_ref.name: f"spec.envFrom[{n}]" for n, each in enumerate(spec.env_from) if each.secret_ref
    }


def secret_problem(client: Client, namespace: str, spec: JobSpec) -> Problem | None:
    """Why the job may not read one of its Secrets.

    A token Secret would let the job act as that service account, so every Secret must be seen to be something else.
    """
    for name, field in secrets_used(spec).items():
        try:
            secret: KubeObject = client.get(SECRETS, f"{namespace}/{name}")
        except ApiError as error:
            if error.code not in (403, 404):
                raise
            return Problem(field, str(error))
        if holder := token_holder(secret):
            return Problem(field, f"the Secret {name} is {holder}'s token")
    return None


def token_holder(secret: KubeObject) -> str:
    """Whose token the Secret holds, in words. Empty if it is no token."""
    if "kubernetes.io/service-account.name" in secret.metadata.annotations:
        return "a service account"
    return "a job" if names.JOB_UID in secret.metadata.labels else ""


def _requested_privileges(spec: JobSpec) -> Iterator[tuple[str, str, str]]:
    """Each privileged field that is set, the annotation that allows it, and the value that the annotation must list."""
    if spec.lock_memory:
        yield "lockMemory", LOCK_MEMORY, "true"
    if spec.compute_domain_claim:
        yield "computeDomainClaim", COMPUTE_DOMAIN_CLAIMS, spec.compute_domain_claim
    if spec.service_account:
        yield "serviceAccount", SERVICE_ACCOUNTS, spec.service_account


def _not_allowed(spec: JobSpec, namespace: str, annotations: Mapping[str, str]) -> Iterator[Problem]:
    for field, annotation, value in _requested_privileges(spec):
        listed = annotations.get(annotation, "").replace(",", " ").split()
        if value not in listed:
            wanted = value if annotation == LOCK_MEMORY else ",".join([*listed, value])
            how = f"kubectl annotate --overwrite namespace {namespace} {annotation}={wanted}"
            yield Problem(f"spec.{field}", f"is not allowed in {namespace}; an operator can allow it with `{how}`")
