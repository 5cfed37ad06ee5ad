"""Warns at submission of a Secret that would keep a job from starting. The job controller decides at each attempt."""

from collections.abc import Iterator

from controllers.api.gpujob import GpuJob
from controllers.jobs.privileges import secrets_used, token_holder
from controllers.kube.client import Client
from controllers.kube.errors import KubeError, NotFound
from controllers.kube.resources import SECRETS
from controllers.kube.tables import read_table

MOST_CHECKED = 16


def secret_warnings(client: Client, job: GpuJob) -> Iterator[str]:
    """It reads only metadata. Somebody who may not read Secrets, or cannot just now, gets no warning."""
    namespace = job.metadata.namespace
    for name in list(secrets_used(job.spec))[:MOST_CHECKED]:
        try:
            rows = read_table(client, SECRETS.path(f"{namespace}/{name}"))
        except NotFound:
            yield f"there is no Secret {name} in {namespace}, and the job cannot start without it"
        except KubeError:
            return
        else:
            for holder in filter(None, (token_holder(row.object) for row in rows)):
                yield f"the Secret {name} is {holder}'s token, so the job cannot start"
