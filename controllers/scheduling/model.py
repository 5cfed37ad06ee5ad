"""What admission decides on: gangs that want to start, and the room that each node has."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from controllers.kube import names
from controllers.kube.objects import Taint, Toleration
from controllers.kube.quantity import Amounts, add


@dataclass(frozen=True)
class Gang:
    workers: int
    request: tuple[tuple[str, int], ...]  # for each worker, its pod slot included
    selector: tuple[tuple[str, str], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    level: str = names.DOMAIN
    required: bool = False
    avoid: frozenset[str] = frozenset()

    @property
    def gpus(self) -> int:
        return dict(self.request).get(names.GPU, 0)


@dataclass
class Room:
    name: str
    allocatable: Amounts
    free: Amounts
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    closed: str = ""  # why it takes no new work, such as "cordoned" or "Suspect"
    whole_gpus: bool = True  # false where nvidia.com/gpu stands for a share or a slice
    releasing: Amounts = field(default_factory=dict)  # held by pods that are about to go

    @property
    def free_gpus(self) -> int:
        return max(0, self.free.get(names.GPU, 0))

    def take(self, gang: Gang, workers: int = 1) -> None:
        add(self.free, dict(gang.request), -workers)

    def once_released(self) -> "Room":
        if not self.releasing:
            return self
        free = dict(self.free)
        add(free, self.releasing)
        return replace(self, free=free, releasing={})

    def suits(self, gang: Gang) -> bool:
        """Whether the gang asks for a node like this one at all."""
        return all(self.labels.get(key) == value for key, value in gang.selector) and (
            not gang.required or gang.level in self.labels
        )

    def bar(self, gang: Gang) -> str:
        """Why no worker of the gang may come here, however much is free; empty if one may."""
        if self.closed:
            return self.closed
        if self.name in gang.avoid:
            return "passed over after refusing a worker"
        for taint in self.taints:
            if taint.effect != "PreferNoSchedule" and not any(each.tolerates(taint) for each in gang.tolerations):
                return f"tainted {taint.key}"
        if not self.whole_gpus and gang.gpus > 1:  # two shares can be one and the same card
            return "offering parts of GPUs"
        return ""

    def slots(self, gang: Gang) -> int:
        """How many of the gang's workers could start here now."""
        fit = fits(self.free, gang)
        return fit if fit and self.suits(gang) and not self.bar(gang) else 0


def fits(available: Amounts, gang: Gang) -> int:
    return max(0, min(available.get(resource, 0) // units for resource, units in gang.request))


@dataclass(frozen=True)
class Placement:
    nodes: tuple[str, ...]  # by rank
    where: str
    spread: bool = False  # over more than one domain


@dataclass(frozen=True)
class Waiting:
    reason: str
    message: str
