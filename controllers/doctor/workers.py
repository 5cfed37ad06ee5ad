"""Finds the worker whose rights and settings matter, which are seldom those of whoever runs gpuctl."""

import os
from collections.abc import Mapping
from dataclasses import replace

from controllers.api import names
from controllers.api.credential_secrets import SECRET_DATA, decoded
from controllers.api.installation import RECORD
from controllers.config import Config
from controllers.doctor.findings import Judged
from controllers.doctor.requests import SERVICE_ACCOUNT, found, listed
from controllers.doctor.snapshot import Unread, WorkerProfile
from controllers.kube.client import Client
from controllers.kube.identity import whoami
from controllers.kube.objects import KubeObject, KubeStruct, PodStatus
from controllers.kube.resources import CONFIG_MAPS, Resource
from controllers.telemetry.settings import TelemetrySettings
from controllers.util.settings import PREFIX, SettingError, declared_settings

SELF = "self"
CHART_ACCOUNT = f"{names.SYSTEM_NAMESPACE}/gpucloud"
CHART_WEB_ACCOUNT = f"{CHART_ACCOUNT}-web"
ASK_THE_WORKER = "ask the worker itself, on the Doctor page or with gpuctl doctor --console"
EXEC_VARIABLE = f"{PREFIX}EXEC_NAMESPACES"
VARIABLES = {
    EXEC_VARIABLE,
    *(each.variable for group in (Config, TelemetrySettings) for each in declared_settings(group).values()),
}
_WORKERS = {"labelSelector": "app.kubernetes.io/name=gpucloud-worker"}


class _Reference(KubeStruct, frozen=True):
    name: str = ""
    key: str = ""


class _ValueSource(KubeStruct, frozen=True):
    secret_key_ref: _Reference | None = None
    config_map_key_ref: _Reference | None = None


class _Variable(KubeStruct, frozen=True):
    name: str = ""
    value: str = ""
    value_from: _ValueSource = _ValueSource()


class _VariablesSource(KubeStruct, frozen=True):
    prefix: str = ""
    secret_ref: _Reference | None = None
    config_map_ref: _Reference | None = None


class _Container(KubeStruct, frozen=True):
    name: str = ""
    env: tuple[_Variable, ...] = ()
    env_from: tuple[_VariablesSource, ...] = ()


class _Spec(KubeStruct, frozen=True):
    service_account_name: str = "default"
    containers: tuple[_Container, ...] = ()


class _WorkerPod(KubeObject, frozen=True):
    spec: _Spec = _Spec()
    status: PodStatus = PodStatus()


_WORKER_PODS = Resource("v1", "pods", "Pod", _WorkerPod)


def this_worker(client: Client, config: Config, telemetry: TelemetrySettings) -> WorkerProfile:
    """The profile of the worker that calls this."""
    user = whoami(client)
    judged = Judged(f"the worker's, as {user}" if user else "the worker's", "the worker's")
    in_pod = not client.connection.credentials.files
    return WorkerProfile(judged, config, telemetry, user, is_caller=True, is_here=True, in_pod=in_pod)


def find_worker(client: Client, account: str = "", given: Mapping[str, str] | None = None) -> WorkerProfile:
    """The installed worker, as far as the cluster tells. Raises SettingError for a setting that is not valid.

    `account` is SELF or a service account as NAMESPACE/NAME. `given` are variables to set over the worker's.
    """
    caller = whoami(client)
    ours = WorkerProfile(
        Judged(f"yours, as {caller}" if caller else "yours", "this shell's"),
        user=caller,
        is_caller=True,
        is_here=True,
        in_pod=not client.connection.credentials.files,
    )
    worker, variables = (ours, dict(os.environ)) if account == SELF else _installed(client, ours)
    if account not in ("", SELF):
        worker = replace(_as_account(worker, account, caller), exists=True)
    if given:
        changed = ", ".join(name.removeprefix(PREFIX) for name in given)
        worker = replace(worker, judged=Judged(worker.judged.rights, f"{worker.judged.settings}, with your {changed}"))
    variables |= given or {}
    try:
        exec_namespaces = names.split_namespaces(variables.get(EXEC_VARIABLE, ""))
    except ValueError as error:
        raise SettingError(f"{EXEC_VARIABLE}: {error}") from None
    config, telemetry = Config.from_environment(variables), TelemetrySettings.from_environment(variables)
    return replace(worker, config=config, telemetry=telemetry, exec_namespaces=exec_namespaces)


def web_beside(client: Client, worker: WorkerProfile) -> WorkerProfile:
    """The web servers' identity. The chart gives them an account of their own, and `gpucloud up` the worker's."""
    return _as_account(worker, CHART_WEB_ACCOUNT, whoami(client)) if worker.in_pod else worker


def _installed(client: Client, ours: WorkerProfile) -> tuple[WorkerProfile, dict[str, str]]:
    shell = dict(os.environ)
    pods = listed(client, _WORKER_PODS, names.SYSTEM_NAMESPACE, _WORKERS)
    if isinstance(pods, Unread):
        unread = Unread(f"the worker's settings are not known, since {pods.what}", ASK_THE_WORKER)
        guessed = _as_account(ours, CHART_ACCOUNT, ours.user)
        return (ours if guessed.is_caller and ours.in_pod else replace(guessed, unread_settings=unread)), shell
    living = [pod for pod in pods if not pod.metadata.deletion_timestamp and pod.status.phase in ("Pending", "Running")]
    if pod := max(living, key=lambda each: each.metadata.creation_timestamp or "", default=None):
        worker = _as_account(ours, f"{pod.metadata.namespace}/{pod.spec.service_account_name}", ours.user)
        if worker.is_caller and ours.in_pod:  # as under `kubectl exec`
            return replace(worker, judged=Judged(worker.judged.rights, "this pod's")), shell
        variables, unread_source = _variables(client, pod)
        judged = Judged(worker.judged.rights, f"those of the pod {pod.key}")
        return replace(worker, judged=judged, is_here=False, unread_settings=unread_source), variables
    if found(client, CONFIG_MAPS, RECORD) is None:
        judged = Judged("those that the chart would give, since no worker is installed", ours.judged.settings)
        return WorkerProfile(judged, is_here=True, exists=False), shell
    unread = Unread(
        "no worker runs in a pod, so its settings are not known",
        f"{ASK_THE_WORKER}; or add --account self, if it has this kubeconfig and this shell's settings",
    )
    return replace(ours, unread_settings=unread), shell


def _as_account(worker: WorkerProfile, account: str, caller: str) -> WorkerProfile:
    user = SERVICE_ACCOUNT + account.replace("/", ":")
    judged = Judged(f"those of the service account {account}", worker.judged.settings)
    return replace(worker, judged=judged, user=user, is_caller=user == caller, in_pod=True)


def _variables(client: Client, pod: _WorkerPod) -> tuple[dict[str, str], Unread | None]:
    """The worker's settings as the kubelet would give them to its container, and why some may be missing."""
    problems: list[Unread] = []

    def data(secret: _Reference | None, config_map: _Reference | None) -> Mapping[str, str]:
        if not (reference := secret or config_map):
            return {}
        source = found(client, SECRET_DATA if secret else CONFIG_MAPS, f"{pod.metadata.namespace}/{reference.name}")
        if isinstance(source, Unread):
            problems.append(Unread(f"the worker may have more settings, since {source.what}", ASK_THE_WORKER))
            return {}
        return {} if source is None else decoded(source) if secret else source.data

    container = min(pod.spec.containers, key=lambda each: each.name != "worker")  # a mesh may put its proxy first
    variables = {
        source.prefix + name: value
        for source in container.env_from
        for name, value in data(source.secret_ref, source.config_map_ref).items()
        if source.prefix + name in VARIABLES
    }
    for each in container.env:
        if each.name in VARIABLES:
            secret, config_map = each.value_from.secret_key_ref, each.value_from.config_map_key_ref
            reference = secret or config_map
            variables[each.name] = data(secret, config_map).get(reference.key, "") if reference else each.value
    return variables, next(iter(problems), None)
