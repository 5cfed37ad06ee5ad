"""What a console has recorded of a cluster's work and nodes, in the same terms for every scheduler."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from controllers.api.gpuqueue import QueueSpec

OPEN = math.inf  # the end of what has not ended


class Period(NamedTuple):
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def overlap(self, start: float, end: float) -> float:
        return max(0.0, min(end, self.end) - max(start, self.start))


class Demand(NamedTuple):
    """What a gang asks for. The amounts are each worker's."""

    workers: int
    gpus: int  # whole ones. It is 0 for shares, slices and a VM's devices
    cpu_milli: int = 0
    memory_mib: int = 0
    model: str = ""
    selector: tuple[tuple[str, str], ...] = ()
    topology: str = ""  # the node label that all workers must agree on
    gpu_memory: int = 0


class Holding(NamedTuple):
    """One run of a job: from when it was given GPUs until it gave them up."""

    start: float
    end: float
    gpus: float  # the mean, where its pods came and went
    preempted: bool = False
    nodes: tuple[str, ...] = ()  # by rank, if they are known


@dataclass(frozen=True, slots=True)
class RecordedJob:
    """One stay of a job, from joining its queue until it ends or is suspended. It waits whenever it holds nothing."""

    name: str
    team: str
    queue: str
    priority: int
    demand: Demand
    joined: float
    left: float
    runs: tuple[Holding, ...] = ()
    checkpoints: bool = False
    foreign: bool = False  # another scheduler placed it
    unfit: bool = False  # it never started, for a cause that no quota or node would remove
    preemptible: bool = True


class RecordedNode(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """It is stored, so a new field needs a default and comes last."""

    name: str
    gpus: int  # whole ones
    model: str
    gpu_memory: int
    cpu_milli: int
    memory_mib: int
    open: bool  # it is Ready and not cordoned
    labels: dict[str, str]


class RecordedFleet(msgspec.Struct, frozen=True):
    domain_label: str  # of the narrowest topology level
    nodes: list[RecordedNode]


@dataclass(frozen=True)
class Recording:
    period: Period
    now: float  # when it was read. What happened between the period's end and then tells how long jobs needed
    fleet: RecordedFleet
    queues: Mapping[str, QueueSpec]
    jobs: Sequence[RecordedJob]
