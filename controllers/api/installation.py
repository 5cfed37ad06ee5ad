"""Installs the CRDs, and records which installation owns the cluster. Only that installation may lead."""

import time
from contextlib import suppress
from enum import StrEnum
from importlib.resources import files
from typing import Any

import msgspec
import yaml

from controllers.api import names
from controllers.kube.client import Client
from controllers.kube.decoding import decode_object
from controllers.kube.errors import Conflict, KubeError, NotFound
from controllers.kube.objects import ConfigMap, CustomResourceDefinition
from controllers.kube.resources import CONFIG_MAPS, CRDS, NAMESPACES, PRIORITY_CLASSES

RECORD = f"{names.SYSTEM_NAMESPACE}/{names.INSTALLATION_CONFIG_MAP}"
ESTABLISH_SECONDS = 30
PREEMPTOR_CLASS = {
    "metadata": {"name": names.PREEMPTOR_CLASS},
    "value": 1_000_000_000,  # the highest that is not the system's
    "preemptionPolicy": "Never",
    "description": "Puts a preempting gang's pods first in line for the GPUs that gpucloud frees for them.",
}
CHECK_CLASS = {
    "metadata": {"name": names.CHECK_CLASS},
    "value": -1_000_000_000,
    "preemptionPolicy": "Never",
    "description": "Lets any other pod preempt a health check.",
}
CHECK_NAMESPACE = {
    "metadata": {"name": names.CHECK_NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "baseline"}}
}


class Ownership(StrEnum):
    OURS = "ours"
    FOREIGN = "foreign"
    NONE = "none"
    UNKNOWN = "unknown"


def ownership(record: ConfigMap | None, our_id: str) -> Ownership:
    if record is None:
        return Ownership.NONE
    return Ownership.OURS if our_id and record.data.get("id") == our_id else Ownership.FOREIGN


def read_ownership(client: Client, our_id: str) -> Ownership:
    return ownership(client.find(CONFIG_MAPS, RECORD), our_id)


def definitions() -> list[dict[str, Any]]:
    manifests = sorted(files("controllers").joinpath("crds").iterdir(), key=lambda entry: entry.name)
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader  # the first is ten times as fast
    return [yaml.load(entry.read_text(encoding="utf-8"), loader) for entry in manifests]


def install(client: Client, our_id: str) -> Ownership:
    """Claim the cluster and create or upgrade the CRDs. A cluster that is somebody else's is left untouched."""
    # A record with an empty id would be foreign to everybody, for good.
    if our_id and read_ownership(client, our_id) is Ownership.NONE:
        with suppress(Conflict):
            client.create(NAMESPACES, {"metadata": {"name": names.SYSTEM_NAMESPACE}})
        with suppress(Conflict):
            metadata = {"namespace": names.SYSTEM_NAMESPACE, "name": names.INSTALLATION_CONFIG_MAP}
            client.create(CONFIG_MAPS, {"metadata": metadata, "data": {"id": our_id}})
    owner = read_ownership(client, our_id)
    if owner is Ownership.OURS:
        for applied in [_apply(client, definition) for definition in definitions()]:
            _await_established(client, applied)
        for priority_class in (PREEMPTOR_CLASS, CHECK_CLASS):
            with suppress(Conflict):
                client.create(PRIORITY_CLASSES, priority_class)
        with suppress(Conflict):
            client.create(NAMESPACES, CHECK_NAMESPACE)
    return owner


def _apply(client: Client, definition: dict[str, Any]) -> CustomResourceDefinition:
    path = CRDS.path(definition["metadata"]["name"])
    with suppress(NotFound):  # applying a large schema costs the API server far more than sending it
        if is_applied(definition, msgspec.json.decode(stored := client.read(path))):
            return decode_object(stored, CRDS.shape)
    query = {"fieldManager": "gpucloud", "force": "true"}
    return decode_object(client.write("PATCH", path, definition, query, "application/apply-patch+yaml"), CRDS.shape)


def is_applied(definition: dict[str, Any], stored: dict[str, Any]) -> bool:
    """Whether the stored CRD is this one. The API server adds to its metadata and its names, but not to a schema."""

    def within(wanted: Any, found: Any) -> bool:
        if isinstance(wanted, dict) and isinstance(found, dict):
            return all(within(value, found.get(key)) for key, value in wanted.items())
        return bool(wanted == found)

    return within(definition, stored)  # the schemas are in a list, and so are compared whole


def _await_established(client: Client, crd: CustomResourceDefinition) -> None:
    deadline = time.monotonic() + ESTABLISH_SECONDS
    while not _is_established(crd):
        if time.monotonic() > deadline:
            raise KubeError(f"the API server has not established {crd.name} after {ESTABLISH_SECONDS} s")
        time.sleep(0.05)
        crd = client.get(CRDS, crd.name)


def _is_established(crd: CustomResourceDefinition) -> bool:
    conditions = crd.status.get("conditions") or []
    return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)
