"""A container's variables and command line, resolved as a kubelet resolves them."""

import re
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from controllers.api.credential_secrets import SECRET_DATA
from controllers.api.pod_inputs import EnvVar, EnvVarSource
from controllers.kube.client import Client
from controllers.kube.objects import KubeObject, KubeStruct
from controllers.kube.resources import CONFIG_MAPS, Resource
from controllers.lab.controlplane.ports import LOOPBACK
from controllers.lab.simulators.kubelet.mounts import Mounts
from controllers.lab.simulators.kubelet.pods import LabPod


class ContainerConfigError(Exception):
    """The container cannot be created yet. The message is the one that a kubelet would give."""


class _Mount(KubeStruct, frozen=True):
    name: str = ""
    mount_path: str = ""
    sub_path: str = ""
    sub_path_expr: str = ""


class _Container(KubeStruct, frozen=True):
    name: str = ""
    volume_mounts: tuple[_Mount, ...] = ()
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[EnvVar, ...] = ()
    working_dir: str = ""


class _Item(KubeStruct, frozen=True):
    key: str = ""
    path: str = ""


class _SecretSource(KubeStruct, frozen=True):
    secret_name: str = ""
    items: tuple[_Item, ...] = ()
    optional: bool = False


class _Volume(KubeStruct, frozen=True):
    name: str = ""
    secret: _SecretSource | None = None
    empty_dir: KubeStruct | None = None


class _Spec(KubeStruct, frozen=True):
    volumes: tuple[_Volume, ...] = ()
    node_name: str = ""
    service_account_name: str = ""
    hostname: str = ""
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()


class _Pod(KubeObject, frozen=True):
    spec: _Spec = _Spec()


# Read when it is needed, so that the cache of a large fleet's pods holds no variables.
_PODS = Resource("v1", "pods", "Pod", _Pod)


@dataclass(frozen=True)
class Invocation:
    argv: list[str]
    env: dict[str, str]
    unmountable: str = ""  # why the kubelet would not create the container yet
    mounts: Mounts = field(default_factory=Mounts)
    working_dir: str = ""


def expand(text: str, env: Mapping[str, str]) -> str:
    """Replace each $(NAME), by the rules of Kubernetes's third_party/forked/golang/expansion."""
    done = ""
    while "$" in text:
        literal, _, rest = text.partition("$")
        name, closed, after = rest[1:].partition(")")
        if rest.startswith("(") and closed:
            done += literal + env.get(name, f"$({name})")
            text = after
        else:  # a lone dollar, or an escaped one
            done += literal + "$"
            text = rest.removeprefix("$")
    return done + text


def resolve(client: Client, cached: LabPod, overrides: Mapping[str, str], name: str = "") -> Invocation:
    """What a container runs, by default the main one, with these `overrides`. Raises ContainerConfigError."""
    pod = client.get(_PODS, cached.key)
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    container = next(each for each in containers if each.name == (name or cached.main.name))
    env: dict[str, str] = {}
    for each in container.env:
        value = _look_up(client, pod, each.value_from) if each.value_from else expand(each.value, env)
        if value is not None:
            env[each.name] = overrides.get(each.name, value)
    used = {word for each in container.volume_mounts for word in re.findall(r"\$\(([^)]*)\)", each.sub_path_expr)}
    empty = ", ".join(sorted(word for word in used if not env.get(word)))
    argv = [expand(word, env) for word in (*container.command, *container.args)]
    env = {"HOSTNAME": pod.spec.hostname or pod.name, **env}
    unmountable = empty and f"missing value for {empty}"
    return Invocation(argv, env, unmountable, _mounts(client, pod, container), container.working_dir)


def _mounts(client: Client, pod: _Pod, container: _Container) -> Mounts:
    volumes = {each.name: each for each in pod.spec.volumes if each.secret or each.empty_dir}
    mounts = Mounts()
    for mount in container.volume_mounts:
        path = mount.mount_path.rstrip("/")
        if (volume := volumes.get(mount.name)) and path not in ("", "/dev/shm"):  # this machine has its own
            mounts.sources[path] = PurePosixPath(volume.name, mount.sub_path)
            mounts.files.update(_secret_files(client, pod, volume.name, volume.secret) if volume.secret else {})
    return mounts


def _secret_files(client: Client, pod: _Pod, volume: str, source: _SecretSource) -> dict[PurePosixPath, bytes]:
    found = client.find(SECRET_DATA, f"{pod.metadata.namespace}/{source.secret_name}")
    data = found.data if found else {}
    items = source.items or [_Item(key, key) for key in data]
    if not source.optional and (found is None or any(each.key not in data for each in items)):
        raise ContainerConfigError(f'MountVolume.SetUp failed for volume "{volume}"')
    return {PurePosixPath(volume, each.path): b64decode(data[each.key]) for each in items if each.key in data}


def _look_up(client: Client, pod: _Pod, source: EnvVarSource) -> str | None:
    if (ref := source.secret_key_ref or source.config_map_key_ref) is None:
        return _field(pod, source.field_ref.field_path if source.field_ref else "")
    resource = SECRET_DATA if source.secret_key_ref else CONFIG_MAPS
    found = client.find(resource, f"{pod.metadata.namespace}/{ref.name}")
    if found and (value := found.data.get(ref.key)) is not None:
        return b64decode(value).decode(errors="surrogateescape") if source.secret_key_ref else value
    if ref.optional:
        return None
    if found:
        raise ContainerConfigError(f"couldn't find key {ref.key} in {resource.kind} {found.key}")
    raise ContainerConfigError(f'{resource.kind.lower()} "{ref.name}" not found')


def _field(pod: _Pod, path: str) -> str:
    meta = pod.metadata
    if entry := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
        return (meta.labels if entry[1] == "labels" else meta.annotations).get(entry[2], "")
    fields = {
        "metadata.name": meta.name,
        "metadata.namespace": meta.namespace,
        "metadata.uid": meta.uid,
        "spec.nodeName": pod.spec.node_name,
        "spec.serviceAccountName": pod.spec.service_account_name,
        **dict.fromkeys(("status.podIP", "status.podIPs", "status.hostIP", "status.hostIPs"), LOOPBACK),
    }
    if path not in fields:
        raise ContainerConfigError(f"unsupported fieldPath: {path}")
    return fields[path]
