"""Whether a command about jobs goes through the console or straight to the API server, and the job that it names.

Each way is imported only once it is chosen.
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from controllers.actions.outcome import Refused
from controllers.cli.flags import whole_number
from controllers.client.jobs import Jobs
from controllers.client.logins import environment_url, stored_login_for
from controllers.kube.credentials import has_credentials
from controllers.kube.errors import KubeError

if TYPE_CHECKING:
    from controllers.client.client import Client


def console_for(args: Namespace) -> "Client | None":
    """The console, unless a kubeconfig is to be used.

    `--kubeconfig` and `--context` come first. Logging in is a choice too, so it comes before a kubeconfig that merely
    exists. The two variables alone do not, since they are also set for the artifact store.
    """
    if args.kubeconfig or args.context:
        return None
    named = environment_url()
    if (named and not has_credentials()) or stored_login_for(named):
        from controllers.client.client import Client

        return Client(namespace=args.namespace)
    return None


def jobs_for(args: Namespace, timeout: float | None = None) -> Jobs:
    """With a timeout, a request that has no answer by then fails, and is not sent again."""
    if console := console_for(args):
        if timeout:
            from controllers.client.transport import Transport

            console.api = Transport(console.url, console.token, timeout=timeout, pauses=())
        return console
    from controllers.cli.cluster_jobs import ClusterJobs
    from controllers.kube.client import Client as KubeClient

    try:
        cluster = KubeClient.connect(args.kubeconfig, args.context)
    except KubeError as error:
        if args.kubeconfig or args.context or has_credentials():
            raise
        raise Refused(f"{error}; or to go through a console, run `gpuctl login URL`") from None
    return ClusterJobs(KubeClient(cluster.connection, timeout=timeout) if timeout else cluster, args.namespace)


def job_argument(sub: ArgumentParser, *, uid: bool = False, index: bool = True) -> None:
    """JOB, which shell completion knows by its name."""
    sub.add_argument("job", metavar="JOB", help="NAME or NAMESPACE/NAME")
    if index:
        sub.add_argument("--index", type=whole_number, metavar="N", help="that copy of an array")
    if uid:
        sub.add_argument("--uid", default="", help="this job of that name, and not the newest")


def job_key(args: Namespace, jobs: Jobs) -> str:
    """The command's JOB, or with --index its copy, as NAMESPACE/NAME."""
    index = getattr(args, "index", None)
    return jobs.locate(args.job)[0] if index is None else jobs.copy(args.job, index)
