"""What a provider implements. A class is found by its entry point in the group `gpucloud.providers`.

Every method may be called again after any failure, and from a new process. A provider keeps its state at its service.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

ENTRY_POINTS = "gpucloud.providers"
Phase = Literal["Pending", "Running", "Succeeded", "Failed"]


class Unavailable(Exception):
    """There is no telling what happened. Any other exception is taken for this one."""


class Rejected(Exception):
    """Nothing was done, and asking again at once would not help."""


class QuotaExceeded(Rejected):
    pass


@dataclass(frozen=True)
class Account:
    owner: str  # mark everything with it, and list nothing without it
    options: Mapping[str, str] = field(default_factory=dict)
    secret: Mapping[str, str] = field(default_factory=dict, repr=False)


class Container(msgspec.Struct, frozen=True):
    name: str
    image: str
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    gpus: int = 0
    extras: dict[str, Any] = {}  # its other fields as Kubernetes has them: ports, probes, resources, emptyDir mounts


class Work(msgspec.Struct, frozen=True):
    uid: str  # the pod's, by which the work is named
    pod: str  # namespace/name
    model: str
    containers: tuple[Container, ...]
    restart_policy: str = "Always"
    grace_seconds: int = 30
    extras: dict[str, Any] = {}  # the pod's other fields: emptyDir volumes, a security context, an architecture

    def __repr__(self) -> str:
        return f"Work({self.pod})"  # its variables may hold secrets

    @property
    def images(self) -> tuple[str, ...]:
        return tuple(each.image for each in self.containers)


class Status(msgspec.Struct, frozen=True):
    uid: str
    pod: str
    images: tuple[str, ...]
    phase: Phase = "Pending"
    ready: bool = False
    address: str = ""  # an IP address at which the cluster's own pods can reach it
    exit_code: int = 0
    message: str = ""


class Provider(ABC):
    """Runs pods."""

    secret_keys: tuple[str, ...] = ()  # those that its Secret must have

    def __init__(self, account: Account) -> None:
        self.account = account

    def refusal(self, work: Work) -> str:
        """What it cannot honour in this work, without calling its service; empty if there is nothing."""
        named = sorted({*work.extras, *(name for each in work.containers for name in each.extras)} - {"resources"})
        return f"it cannot honour {', '.join(named)}" if named else ""

    @abstractmethod
    def create(self, work: Work) -> None:
        """Work with this UID that is there already is left as it is."""

    @abstractmethod
    def update(self, work: Work) -> None:
        """Take its new images, which are all that can change in a pod."""

    @abstractmethod
    def delete(self, uid: str) -> None:
        """Begin to stop it. Work that is not there is no error."""

    @abstractmethod
    def get(self, uid: str) -> Work | None: ...

    @abstractmethod
    def status(self, uid: str) -> Status | None:
        """None only if it is certainly not there."""

    @abstractmethod
    def list(self) -> Sequence[Status]:
        """All of the owner's, until each has stopped for good. Raise rather than give a part."""


class Join(msgspec.Struct, frozen=True):
    """What `kubeadm join` takes."""

    server: str  # HOST:PORT
    token: str
    ca_hash: str

    def __repr__(self) -> str:
        return f"Join({self.server})"


class Instance(msgspec.Struct, frozen=True):
    id: str
    name: str  # the Machine's
    state: str = ""
    provider_id: str = ""  # its Node's `spec.providerID`, by which the cloud's controller manager finds it


class MachineProvider(ABC):
    """Starts machines that join the cluster."""

    secret_keys: tuple[str, ...] = ()  # those that its Secret must have
    settle_seconds = 0.0  # for how long after a create `list` may leave its machine out

    def __init__(self, account: Account) -> None:
        self.account = account

    @abstractmethod
    def create(self, name: str, options: Mapping[str, str], join: Join) -> Instance:
        """`name` is the client token and the node's name: however often it is given, it makes one machine."""

    @abstractmethod
    def delete(self, instance: str) -> None:
        """One that is not there is no error."""

    @abstractmethod
    def list(self) -> Sequence[Instance]:
        """All of the owner's that have not been terminated. Raise rather than give a part."""
