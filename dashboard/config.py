"""The console's GPUCLOUD_ settings. `dashboard.settings` turns them into Django's, so this module imports no Django."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from controllers.api import names
from controllers.config import InstallationId
from controllers.util.settings import PREFIX, Setting, SettingError, Settings
from dashboard.core.redis_url import read_redis_url

DatabaseUrl = Annotated[
    str,
    Meta(pattern=r"^(postgres|postgresql|sqlite)://", description="a URL that starts with postgres:// or sqlite://"),
]


class LauncherSettings(Settings, frozen=True):
    """What the `gpucloud` command needs to find an installation."""

    state: Annotated[
        Path | None,
        Setting(
            "The directory of the installation's database, secrets and lab. `--state` sets it too.",
            unset="`~/.local/state/gpucloud`",
        ),
    ] = None
    url: Annotated[
        str, Setting("The base of the links that `gpucloud login_link` prints.", unset="that of the running `up`")
    ] = ""


def _split_hosts(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split(",")))


class ConsoleSettings(Settings, frozen=True):
    """The settings of the web server and the worker, in the order of the manual's page."""

    database_url: Annotated[
        DatabaseUrl,
        Setting(
            "The database, as `postgres://USER:PASSWORD@HOST/NAME`. Postgres needs the `postgres` extra.",
            unset="SQLite in the state directory",
            secret=True,
        ),
    ] = ""
    redis_url: Annotated[
        str,
        Setting(
            "One Redis server or a set of Sentinels, with or without TLS. Nothing in it needs to survive.",
            unset="a private server that `up` starts",
            secret=True,
        ),
    ] = ""
    secret_key: Annotated[
        str, Setting("Django's secret key.", unset="made on first use, in the state directory", secret=True)
    ] = ""
    installation_id: InstallationId = ""
    allowed_hosts: Annotated[
        tuple[str, ...],
        Setting("Host names that the console answers to besides loopback's, separated by commas.", parse=_split_hosts),
    ] = ()
    kubeconfig: Annotated[
        str | None,
        Setting(
            "The kubeconfig of a worker or web server that is started by hand. `up` sets it from its flag.",
            unset="as kubectl, then the pod's service account",
        ),
    ] = None
    context: Annotated[
        str | None, Setting("The context in that kubeconfig. `up` sets it from its flag.", unset="as kubectl")
    ] = None
    preview_seconds: Annotated[
        int, Meta(ge=1, le=999), Setting("How long the submit form waits for a worker's preview.")
    ] = 5
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Setting("The least severe messages that are logged.")
    ] = "info"
    log_format: Annotated[Literal["plain", "json"], Setting("The format of each line of the log.")] = "plain"
    https: Annotated[bool, Setting("Set it to `true` behind a proxy that ends TLS.")] = False
    trusted_proxies: Annotated[
        Annotated[int, Meta(ge=0, le=9)] | None,
        Setting("How many addresses your proxies add to `X-Forwarded-For`.", unset="1 with `HTTPS`, else 0"),
    ] = None
    requests_a_second: Annotated[
        int,
        Meta(ge=1, le=1_000_000),
        Setting(
            "The rate limit of one user, display or unknown address, in each web process. A burst may be ten times as "
            "much."
        ),
    ] = 200
    login_days: Annotated[
        int, Meta(ge=1, le=3650), Setting("For how many days a token from `gpuctl login` is good.")
    ] = 30
    most_sockets: Annotated[
        int,
        Meta(ge=2, le=1_000_000),
        Setting("The most open WebSockets in each web process. One login may have half of them."),
    ] = 4000
    worker_probe_port: Annotated[
        int,
        Meta(ge=0, le=65535),
        Setting("The port on which a worker serves `/healthz`, `/readyz` and `/metrics`.", unset="none"),
    ] = 0
    worker_probe_host: Annotated[str, Setting("The address of that port. `*` is every IPv4 and IPv6 address.")] = (
        "127.0.0.1"
    )
    worker_metrics_token: Annotated[
        str,
        Setting(
            "The bearer token that a worker's `/metrics` demands. Without one, a worker serves its metrics only to "
            "its own loopback address.",
            secret=True,
        ),
    ] = ""

    # Exec and port-forward.
    exec_namespaces: Annotated[
        tuple[str, ...],
        Setting(
            "The namespaces whose jobs `gpuctl exec` and `port-forward` may reach through the console, separated by "
            "commas, or `*` for all. The chart sets it from `rights.exec`.",
            unset="none; in the lab, all",
            parse=names.split_namespaces,
        ),
    ] = ()
    exec_sessions: Annotated[
        int,
        Meta(ge=1, le=10_000),
        Setting("The most open sessions of `exec` and `port-forward` in each web process."),
    ] = 128
    exec_user_sessions: Annotated[int, Meta(ge=1, le=10_000), Setting("How many of those one user may have.")] = 16
    exec_idle_seconds: Annotated[
        int, Meta(ge=1, le=604_800), Setting("After how long with no data in either direction a session is closed.")
    ] = 14_400

    # The record that Rewind plays.
    record_hours: Annotated[
        int, Meta(ge=0, le=8760), Setting("For how many hours the record is kept. 0 records nothing.")
    ] = 72
    record_mb: Annotated[
        int,
        Meta(ge=1, le=1_000_000),
        Setting(
            "How many megabytes the compressed record may fill in the database. That is checked every minute, and "
            "beyond it the oldest tenth is deleted."
        ),
    ] = 1024

    # Job history.
    history_days: Annotated[
        int,
        Meta(ge=1, le=36_500),
        Setting(
            "For how many days a job's record is kept after the job has been deleted, and so how far back a replay "
            "reaches. The lab keeps it for 90."
        ),
    ] = 3
    finished_feed_seconds: Annotated[
        int,
        Meta(ge=0, le=31_536_000),
        Setting("How long a finished job stays in the `jobs` feed.", unset="until it is deleted; in the lab, an hour"),
    ] = 0
    remove_finished_seconds: Annotated[
        Annotated[int, Meta(ge=60, le=315_360_000)] | None,
        Setting(
            "How long after its end a GpuJob with no `ttlSecondsAfterFinished` is deleted, with its pods and Secret.",
            unset="never",
        ),
    ] = None

    # The artifact store.
    artifacts: Annotated[
        str,
        Setting(
            "Where blobs are kept: a directory, or `s3://BUCKET[/PREFIX]`.", unset="`artifacts` in the state directory"
        ),
    ] = ""
    s3_endpoint: Annotated[str, Setting("The address of an S3-compatible server.", unset="AWS")] = ""
    collect_on: Annotated[
        Literal["web", "worker"],
        Setting(
            "Which process runs artifact collection. `worker` needs the workers to reach the same directory or bucket "
            "as the web processes.",
            unset="`web`; with `up`, `worker`",
        ),
    ] = "web"
    collect_hours: Annotated[
        int,
        Meta(ge=0, le=8760),
        Setting("The hours between scheduled collections, or 0 for none. It needs `COLLECT_ON=worker`."),
    ] = 0

    # Saved logs.
    save_logs: Annotated[
        bool,
        Setting("Save the logs of jobs. The workers must reach the same directory or bucket as the web processes."),
    ] = False
    saved_log_days: Annotated[
        int, Meta(ge=1, le=3650), Setting("For how many days after its last line a job's log is kept.")
    ] = 30
    saved_log_job_mb: Annotated[
        int,
        Meta(ge=8, le=10_000),
        Setting("The most megabytes of text that are kept of one job, before compression. Its middle is dropped."),
    ] = 500
    saved_log_mb: Annotated[
        int,
        Meta(ge=1, le=100_000_000),
        Setting("The most megabytes that all logs may fill, after compression. The oldest are dropped."),
    ] = 5000
    saved_log_streams: Annotated[
        int,
        Meta(ge=0, le=20_000),
        Setting("The most pods that are followed at once. Any other's log is saved when it ends."),
    ] = 2000

    @classmethod
    def read_variable(cls, variable: str, environ: Mapping[str, str]) -> str:
        """Follow django-environ's convention that the value `$NAME` stands for that of GPUCLOUD_NAME."""
        followed = [variable]
        while (text := environ.get(followed[-1], "")).startswith("$"):
            if (target := PREFIX + text.lstrip("$")) in followed:
                raise SettingError(f"{variable} refers to itself")
            followed.append(target)
        return text

    def validate(self) -> None:
        if self.redis_url:
            read_redis_url(self.redis_url)
        if self.collect_hours and self.collect_on != "worker":
            raise SettingError(f"{PREFIX}COLLECT_HOURS needs {PREFIX}COLLECT_ON=worker")
