"""`gpucloud up` runs every process of the console in the foreground, and the lab too unless a cluster is named."""

import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NamedTuple

from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock, Timeout
from redis import RedisError

from controllers.api.installation import Ownership, install
from controllers.config import Config, SettingError
from controllers.kube.client import Client
from controllers.kube.errors import KubeError
from controllers.kube.resources import NODES
from controllers.lab.controlplane.components import ControlPlane
from controllers.lab.controlplane.ports import LOOPBACK, free_port, is_free, is_listening
from controllers.lab.controlplane.redis_server import start_redis
from controllers.lab.controlplane.supervision import Service, Supervisor
from controllers.lab.errors import StartError
from controllers.lab.fleets import LabFleet, parse_fleet
from controllers.lab.machines import console_settings, machines_service, start_machines, stored_fleet
from controllers.lab.simulators.faults import reimage
from controllers.lab.simulators.kubelet.controller import lease_seconds
from controllers.util.files import has_free_space, is_disk_full, write_private
from controllers.util.words import count
from dashboard.auth import accounts
from dashboard.config import ConsoleSettings
from dashboard.core import connections, database

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
OWNERSHIP_NOTES = {
    Ownership.NONE: "gpucloud is not installed in this cluster, so it cannot run jobs; add --install for that.",
    Ownership.FOREIGN: "Another gpucloud installation manages this cluster, so this console only watches it.",
    Ownership.UNKNOWN: "These credentials cannot tell whose cluster this is, so this console only watches it.",
}
COMMANDS_WARNING = (
    "Warning: jobs' commands really run here, with no isolation. Anyone who can submit a job runs commands as you."
)

REPAIR_NOTES = {
    "log": "Repair mode is log: faults are recorded, and no machine is touched. GPUCLOUD_REPAIR changes that.",
    "cordon": "Repair mode is cordon: faulty machines take no new work, and are neither drained nor repaired.",
    "full": "Repair mode is full: faulty machines are cordoned, drained, repaired and returned.",
}


@dataclass(frozen=True)
class UpOptions:
    port: int
    fleet: str | None = None
    kubeconfig: str | None = None
    context: str | None = None
    install: bool = False
    run_commands: bool = False


class _Cluster(NamedTuple):
    client: Client
    kubectl: str
    defaults: dict[str, str]  # the settings that suit it


class _Stop(BaseException):
    pass


def up(options: UpOptions) -> None:
    """Run until a signal, and then stop every child. Exits with one sentence if it cannot start."""
    state: Path = settings.STATE
    try:
        with _lock_state(state), _until_signal() as ignore_signals:
            supervisor = Supervisor(state)
            try:
                (state / "ready.json").unlink(missing_ok=True)
                _start(options, state, supervisor)
                while True:
                    time.sleep(0.5)
                    supervisor.tend()
            finally:
                ignore_signals()
                (state / "ready.json").unlink(missing_ok=True)
                supervisor.stop_all()
                _checkpoint()
    except StartError as error:
        sys.exit(str(error) if has_free_space(state) else _disk_full_message(state))
    except OSError as error:
        if not is_disk_full(error):
            raise
        sys.exit(_disk_full_message(state if error.filename is None else Path(error.filename).parent))
    except DatabaseError:
        if not database.is_full():
            raise
        sys.exit(_disk_full_message(Path(connection.settings_dict["NAME"]).parent))
    except (KubeError, SettingError) as error:
        sys.exit(f"Cannot start: {' '.join(str(error).split()).rstrip('.')}.")


def _disk_full_message(directory: Path) -> str:
    return f"The disk of {directory} is full; nothing is lost, so make room and start again."


@contextmanager
def _lock_state(state: Path) -> Iterator[None]:
    try:
        lock = FileLock(state / "up.lock", blocking=False).acquire()
    except Timeout:
        raise StartError(f"Another `gpucloud up` is using {state}; stop it, or pass another --state.") from None
    with lock:
        yield


@contextmanager
def _until_signal() -> Iterator[Callable[[], None]]:
    """Run the block until a signal. Yields a function that ignores further ones, so a second Ctrl-C spares clean-up."""

    def ignore_signals() -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def stop(*_: object) -> None:
        ignore_signals()
        raise _Stop

    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # keep what nohup has set
            signal.signal(number, stop)
    with suppress(_Stop):
        yield ignore_signals


def _start(options: UpOptions, state: Path, supervisor: Supervisor) -> None:
    if options.run_commands and ConsoleSettings.from_environment().allowed_hosts:
        raise StartError("--run-commands is for a console on loopback alone; unset GPUCLOUD_ALLOWED_HOSTS.")
    port = options.port or free_port()
    if not is_free(port):
        raise StartError(f"Port {port} is taken; stop what is using it, or pass another --port.")
    url = f"http://{LOOPBACK}:{port}"
    connections.controller_config()
    fleet = parse_fleet(options.fleet) if options.fleet is not None else None
    os.umask(0o077)
    connection.ensure_connection()
    starting = _own_cluster(options) if options.kubeconfig else _lab(state / "lab", supervisor, fleet, url, options)
    with starting as (client, kubectl, defaults):
        credentials = client.connection.credentials
        kubeconfig = os.pathsep.join(credentials.files)
        environment = {
            **{name: os.environ.get(name) or value for name, value in defaults.items()},
            "GPUCLOUD_STATE": str(state),
            "GPUCLOUD_KUBECONFIG": kubeconfig,
            "GPUCLOUD_CONTEXT": credentials.context,
            "GPUCLOUD_REDIS_URL": _ensure_redis(state, supervisor),
        }
        _say("Starting the console")
        supervisor.preload(worker := _worker_service(environment))
        _migrate()
        user = accounts.first_user()
        token = accounts.persistent_token(state / "token", user)
        supervisor.launch(web := _web_service(environment, port))
    supervisor.release(worker.name)
    supervisor.wait_until_ready(web.name)
    summary: dict[str, Any] = {}

    def settled() -> bool:
        summary.update(_summary(port, token))
        return bool(summary.get("cluster", {}).get("settled"))

    supervisor.wait_for("the first lists", settled)

    link = accounts.login_url(url, user)
    connection.close()
    if note := OWNERSHIP_NOTES.get(summary["cluster"]["ownership"]):
        _say(note)
    else:
        _say(REPAIR_NOTES[Config.from_environment({**os.environ, **environment}).repair])
    if options.run_commands:
        _say(COMMANDS_WARNING)
    for informer, problem in summary["cluster"]["problems"].items():
        _say(f"Cannot watch {informer}: {problem}")
    _say(f"\nWatching {count(summary['nodes']['total'], 'node')} at {credentials.server}. Ctrl-C stops everything.")
    _say(f"  kubectl   {kubectl}\n  cluster   export KUBECONFIG={shlex.quote(kubeconfig)}\n  logs      {state}/logs\n")
    print(f"Log in (the link works once): {link}", flush=True)
    ready = {"url": url, "token": token, "kubeconfig": kubeconfig, "loginUrl": link}
    write_private(state / "ready.json", json.dumps(ready, indent=2))


@contextmanager
def _own_cluster(options: UpOptions) -> Iterator[_Cluster]:
    client = Client.connect(options.kubeconfig, options.context)
    # With no nodes to show, a sentence now beats an empty console.
    client.watch(NODES, "", {}, next(client.pages(NODES, size=1)).version, 1).interrupt()
    if options.install:
        install(client, settings.INSTALLATION_ID)
    yield _Cluster(client, "kubectl", {})


@contextmanager
def _lab(
    directory: Path, supervisor: Supervisor, fleet: LabFleet | None, url: str, options: UpOptions
) -> Iterator[_Cluster]:
    """Start the lab. The block runs while its API server starts, and so may not use the client."""
    directory.mkdir(exist_ok=True)
    plane = ControlPlane(directory, supervisor)
    _say("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler")
    fleet = fleet or stored_fleet(directory)
    webhook = reimage.new_url()
    defaults = {**console_settings(plane, fleet, webhook), "GPUCLOUD_JOB_URL": url}
    if options.run_commands:
        defaults["GPUCLOUD_FAILURE_WAIT"] = "5"
    with plane.starting(max(50, lease_seconds(len(fleet.machines)))):
        supervisor.preload(machines_service(plane, url, options.run_commands, webhook))
        yield _Cluster(plane.client, str(plane.bin / "kubectl"), defaults)
    install(plane.client, settings.INSTALLATION_ID)
    _say(f"Starting {count(len(fleet.machines), 'simulated machine')}")
    start_machines(plane, supervisor, fleet)


def _migrate() -> None:
    """Django's command builds every model of every migration, even when it has none to apply."""
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        call_command("migrate", verbosity=0, interactive=False)


def _checkpoint() -> None:
    """Leave all of a SQLite database in its one file, as closing the last connection does."""
    if connection.vendor == "sqlite" and Path(f"{connection.settings_dict['NAME']}-wal").exists():
        with suppress(DatabaseError):
            connection.ensure_connection()
            connection.close()


def _ensure_redis(state: Path, supervisor: Supervisor) -> str:
    if not settings.REDIS_URL:
        return start_redis(state, supervisor)
    try:
        connections.bus().check()
    except RedisError as error:
        raise StartError(f"Cannot use the Redis server in GPUCLOUD_REDIS_URL: {str(error).rstrip('.')}.") from None
    return str(settings.REDIS_URL)


def _worker_service(environment: dict[str, str]) -> Service:
    return Service("worker", [sys.executable, "-P", "-m", "dashboard.launcher.worker"], env=environment)


def _web_service(environment: dict[str, str], port: int) -> Service:
    argv = [
        *(sys.executable, "-P", "-m", "dashboard.web", f"--bind={LOOPBACK}", f"--port={port}"),
        "dashboard.asgi:application",
    ]
    return Service("web", argv, lambda: is_listening(port), environment, stop_seconds=2)


def _summary(port: int, token: str) -> dict[str, Any]:
    with suppress(OSError, HTTPException, ValueError, KeyError), closing(HTTPConnection(LOOPBACK, port, 10)) as web:
        web.request("GET", "/api/v1/feeds/summary", headers={"Authorization": f"Bearer {token}"})
        return dict(json.load(web.getresponse())["items"])
    return {}


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
