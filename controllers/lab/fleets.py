"""The simulated machines that each form of `--fleet` stands for."""

import os
import re
from pathlib import Path

import msgspec

from controllers.lab.errors import StartError
from controllers.scheduling.replay.nodes import MAX_GPUS, read_nodes
from controllers.util.tabular import TableError

MAX_NODES = 10_000
RACK_NODES = 16
OPERATED_SERVERS = 4
POOL = "lab.gpucloud.dev/pool"
VM_POOL = "vms"  # each of its machines has two cards that only a VM can take
SERVING_POOL = "serving"
PASSED_THROUGH = "nvidia.com/GA102GL_A10"


class LabMachine(msgspec.Struct, frozen=True):
    """One simulated machine. It is stored in the lab's fleet.json, so a new field needs a default."""

    name: str
    gpus: int
    model: str = "NVIDIA-H100-80GB-HBM3"
    cpu_milli: int = 128_000
    memory_mib: int = 2 * 2**20
    domain: str = ""
    arch: str = "amd64"
    pool: str = ""
    replicas: int = 1  # above 1, its cards are time-sliced
    slices: dict[str, int] = {}  # MIG profiles that stand in for all its cards


class LabFleet(msgspec.Struct, frozen=True):
    machines: list[LabMachine]
    busy: bool = False  # whether jobs and faults keep coming
    wired: bool = False  # whether the speeds of its links are known

    @property
    def operated(self) -> set[str]:
        """The machines that a new lab hands to the GPU Operator: its first few servers, and those in MIG slices."""
        servers = [each.name for each in self.machines if each.gpus and each.arch == "amd64"]
        return {*servers[:OPERATED_SERVERS], *(each.name for each in self.machines if each.slices)}


def parse_fleet(text: str) -> LabFleet:
    form = text.strip().lower()
    if form in ("home", "demo", "empty"):
        demo = LabFleet(home() + _demo_racks(), busy=True, wired=True)
        return {"home": LabFleet(home(), wired=True), "demo": demo, "empty": LabFleet([])}[form]
    if size := re.fullmatch(r"(\d{1,9})\s*[x\u00d7]\s*(\d{1,9})", form):
        nodes = int(size[1])
        gpus = int(size[2])
        if not 1 <= nodes <= MAX_NODES or gpus > MAX_GPUS:
            raise StartError(f"--fleet {text}: the lab takes 1 to {MAX_NODES:,} nodes of at most {MAX_GPUS} GPUs.")
        return LabFleet(_racks(nodes, gpus))
    if not form.endswith(".csv") and not os.path.isfile(text):  # noqa: PTH113 (Path.is_file can raise)
        raise StartError(f"--fleet {text} is none of home, demo, empty, NODESxGPUS (such as 64x8) and FILE.csv.")
    try:
        return LabFleet(read_machines(Path(text)))
    except TableError as error:
        raise StartError(f"--fleet: {error}.") from None


def home() -> list[LabMachine]:
    return [
        *(LabMachine(f"thor-{n}", 1, "Jetson-AGX-Thor", 14_000, 128 * 1024, "shelf", "arm64") for n in range(1, 6)),
        *(LabMachine(f"spark-{n}", 1, "DGX-Spark", 20_000, 128 * 1024, "desk", "arm64") for n in (1, 2)),
        LabMachine("orin-nx-1", 1, "Jetson-Orin-NX", 8_000, 16 * 1024, "bench", "arm64"),
    ]


def _demo_racks() -> list[LabMachine]:
    h100 = "NVIDIA-H100-80GB-HBM3"
    a100 = "NVIDIA-A100-SXM4-80GB"
    servers = [
        LabMachine(f"{kind}-{rack}{n}", 8, model, domain=f"rack-{rack}", pool="training")
        for rack, kind, model in (("a", "h100", h100), ("b", "h100", h100), ("c", "h100", h100), ("d", "a100", a100))
        for n in range(1, 9)
    ]
    return [
        *servers,
        LabMachine("h100-notebooks-1", 8, h100, domain="shared", pool="idlers"),
        LabMachine("t4-shared-1", 2, "Tesla-T4", 32_000, 256 * 1024, "shared", pool="notebooks", replicas=4),
        LabMachine(
            "a100-mig-1", 2, a100, 64_000, 512 * 1024, "shared", pool="mig", slices={"1g.10gb": 7, "3g.40gb": 2}
        ),
        LabMachine("l40s-serve-1", 8, "NVIDIA-L40S", domain="shared", pool=SERVING_POOL),
        *(LabMachine(f"vm-host-{n}", 0, memory_mib=512 * 1024, domain="vms", pool=VM_POOL) for n in (1, 2)),
    ]


def _racks(nodes: int, gpus: int) -> list[LabMachine]:
    digits = len(str(nodes))
    rack_digits = len(str((nodes - 1) // RACK_NODES + 1))
    return [
        LabMachine(f"node-{n + 1:0{digits}}", gpus, domain=f"rack-{n // RACK_NODES + 1:0{rack_digits}}")
        for n in range(nodes)
    ]


def read_machines(path: Path) -> list[LabMachine]:
    nodes = read_nodes(path)
    if len(nodes) > MAX_NODES:
        raise TableError(f"{path} lists {len(nodes):,} nodes, and the lab takes at most {MAX_NODES:,}")
    return [
        LabMachine(node.name, node.gpus, node.model, node.cpu_milli, node.memory_mib, node.domain) for node in nodes
    ]
