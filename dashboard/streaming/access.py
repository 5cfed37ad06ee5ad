"""Who may reach into which worker."""

from django.conf import settings
from django.contrib.auth.models import User

from controllers.actions import jobs
from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.api.gpujob import GpuJob
from controllers.kube.clock import parse_timestamp
from controllers.streaming.pod_streams import Worker
from controllers.streaming.workers import find_worker
from dashboard.auth.access import Rights
from dashboard.core.actions import kube_client, require_ownership
from dashboard.feeds.sockets import Login

CLOCK_SKEW_SECONDS = 300  # between the console and the API server
WHO_MAY = "only its owner or an operator may use exec and port-forward"


def permitted_worker(login: Login, key: str, rank: int) -> Worker:
    """Raises Refused. It asks the API server, and never the database."""
    _require_enabled(key.partition("/")[0])
    require_namespace(login.rights, key)
    with kube_client() as client:
        require_ownership(client)
        job = jobs.find(client, key)
        require_rights(login.user, login.rights, job)
        # A copy can be made long after its array, and so after the account of the submitter's namesake.
        if job.array_key and not login.rights.operates:
            require_rights(login.user, login.rights, jobs.find(client, job.array_key))
        return find_worker(client, job, rank)


def require_namespace(rights: Rights, key: str) -> None:
    if not rights.submits_in(namespace := key.partition("/")[0]):
        raise Refused(f"you have not been granted the namespace {namespace}", 403)


def require_rights(user: User, rights: Rights, job: GpuJob) -> None:
    """The console writes the owner's annotation itself at every submission, over whatever the manifest says."""
    if rights.operates:
        return
    require_namespace(rights, job.key)
    owner = job.metadata.annotations.get(names.SUBMITTED_BY)
    if owner != user.username:
        raise Refused(f"{job.key} was submitted by {owner or 'nobody known'}, and {WHO_MAY}", 403)
    if user.date_joined.timestamp() > parse_timestamp(job.metadata.creation_timestamp or "") + CLOCK_SKEW_SECONDS:
        raise Refused(f"{job.key} is older than your account, so it is another {owner}'s, and {WHO_MAY}", 403)


def _require_enabled(namespace: str) -> None:
    if not {"*", namespace} & set(settings.EXEC_NAMESPACES):
        how = f"add {namespace} to the chart's rights.exec, or without the chart to GPUCLOUD_EXEC_NAMESPACES"
        raise Refused(f"exec and port-forward are off in {namespace}; an operator can {how}", 403)
