"""Each attempt's token for the console, and the Secret that brings it to the workers."""

from collections.abc import Callable, Mapping, Sequence

from controllers.api.gpujob import GpuJob
from controllers.config import PREFIX
from controllers.jobs import pods as manifests
from controllers.jobs.code_delivery import Fetcher
from controllers.kube.client import Client
from controllers.kube.errors import Conflict
from controllers.kube.objects import KubeObject
from controllers.kube.resources import SECRETS

NO_ANSWER = "the console's database is not answering"


class LaunchRefused(Exception):
    """The job cannot start as things are. The text says why."""


class StoreUnavailable(Exception):
    """The artifact store's fence cannot be raised for now. The text says why."""


# Raises the artifact store's fence to the job's epoch, and returns a token of that attempt.
# Raises LaunchRefused or StoreUnavailable.
TokenIssuer = Callable[[GpuJob], str]
# The same for many attempts that may start unfenced, in one transaction. It returns tokens by their jobs' UIDs, and
# leaves to the TokenIssuer any job that the store might refuse. Raises StoreUnavailable.
BatchIssuer = Callable[[Sequence[GpuJob]], Mapping[str, str]]


def issue(client: Client, job: GpuJob, issue_token: TokenIssuer, fetcher: Fetcher) -> None:
    """Put the attempt's token in a Secret, and delete the last attempt's. Raises LaunchRefused or StoreUnavailable."""
    client.may_write()
    epoch = job.status.epoch
    try:
        files = fetcher.files() if job.spec.code else {}
    except OSError as error:
        raise LaunchRefused(f"{PREFIX}CODE_CA_FILE cannot be read: {error.strerror}") from None
    try:
        client.create(SECRETS, manifests.token_secret(job, issue_token(job), files))
    except StoreUnavailable:
        if not _own_secret(client, job, epoch):  # if it has one, the last leader got past the gate
            raise
    except Conflict:
        if not _own_secret(client, job, epoch):
            raise LaunchRefused(f"another Secret is already called {manifests.secret_name(job, epoch)}") from None
    # Only the newest is kept. A pod of the last attempt that has yet to start now never will.
    if epoch > 1 and (old := _own_secret(client, job, epoch - 1)):
        client.delete(SECRETS, old)


def _own_secret(client: Client, job: GpuJob, epoch: int) -> KubeObject | None:
    found = client.find(SECRETS, f"{job.metadata.namespace}/{manifests.secret_name(job, epoch)}")
    return found if found and found.owner and found.owner.uid == job.metadata.uid else None
