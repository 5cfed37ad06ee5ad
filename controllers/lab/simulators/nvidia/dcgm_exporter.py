"""One stand-in for the dcgm-exporters of all simulated nodes, at /NODE/metrics.

The page follows NVIDIA/dcgm-exporter: labels from internal/pkg/rendermetrics/render_metrics.go, and fields from
etc/default-counters.csv, with the clock event reasons and the fields of ECC, row remapping, PCIe and NVLink on.
"""

import math
import threading
import time
import zlib
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from controllers.api import names
from controllers.kube.objects import Node
from controllers.lab.controlplane.ports import LOOPBACK
from controllers.lab.simulators.faults.damage import Symptom, card_symptoms
from controllers.lab.simulators.kubelet.controller import Kubelets
from controllers.lab.simulators.kubelet.pods import LabPod
from controllers.lab.simulators.nvidia.allocation import DeviceReplica, allocate_devices, devices
from controllers.lab.simulators.nvidia.cuda_runtime import Card
from controllers.lab.simulators.nvidia.gpus import NodeGpus, gpus_of
from controllers.lab.simulators.nvidia.operands import Operand

UTILISATION = "lab.gpucloud.dev/utilisation"  # on a pod, in percent
EXPORTER_FAULT = "lab.gpucloud.dev/exporter"  # on a node, one of these:
DOWN = "down"
SLOW = "slow"
BLANK = "blank"
FROZEN = "frozen"  # it goes on serving one page, as when DCGM has stopped collecting
SLOW_SECONDS = 30
# What DCGM gives for a value that it lacks. Current exporters drop such a series, and old ones print it.
INT64_NOT_SUPPORTED = 0x7FFFFFFFFFFFFFF2
FP64_BLANK = 140737488355328.0
# Clock event reasons, from nvml.h. The hardware's own slowdowns also set HW_SLOWDOWN.
SW_POWER_CAP = 0x4
HW_SLOWDOWN = 0x8
SW_THERMAL = 0x20
HW_THERMAL = 0x40
HW_POWER_BRAKE = 0x80
POWER_RIPPLE = 0.4  # watts; a sensor is read in milliwatts, and wavers even on an idle card
CAPPED_ABOVE = 97  # percent
_NO_NVLINK_ERRORS = {
    f"DCGM_FI_DEV_NVLINK_{kind}_ERROR_COUNT_TOTAL": 0 for kind in ("CRC_FLIT", "CRC_DATA", "REPLAY", "RECOVERY")
}
_WATTS = {"b200": 1000, "h200": 700, "h100": 700, "a100": 400, "thor": 100, "spark": 120, "t4": 70, "nx": 20}


def url_template(port: int) -> str:
    return f"http://{LOOPBACK}:{port}/{{node}}/metrics"


class DcgmExporters(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, kubelets: Kubelets, port: int) -> None:
        super().__init__((LOOPBACK, port), _Handler)
        self.kubelets = kubelets
        self._allocated: dict[str, dict[str, list[DeviceReplica]]] = {}  # by node and pod UID
        self._frozen: dict[str, bytes] = {}  # by node
        self._lock = threading.Lock()

    def page(self, node: Node, gpus: NodeGpus, now: float) -> bytes:
        running = [pod for pod in self.kubelets.bound[node.name] if pod.status.phase == "Running"]
        with self._lock:
            allocated = allocate_devices(gpus, running, self._allocated.get(node.name, {}))
            self._allocated[node.name] = allocated
        page = render_page(node, gpus, [(pod, allocated[pod.metadata.uid]) for pod in running], now)
        if node.metadata.annotations.get(EXPORTER_FAULT) == FROZEN:
            return self._frozen.setdefault(node.name, page)
        self._frozen.pop(node.name, None)
        return page


def _load(pod: LabPod, card: int, now: float) -> float:
    with suppress(KeyError, ValueError):
        if 0 <= (asked := float(pod.metadata.annotations[UTILISATION])) <= 100:
            return asked
    habit = zlib.crc32(pod.metadata.labels.get(names.JOB, pod.name).encode())
    return 62 + habit % 33 + 5 * math.sin(now / 9 + habit + card / 3)


def render_page(node: Node, gpus: NodeGpus, pods: list[tuple[LabPod, list[DeviceReplica]]], now: float) -> bytes:
    """The exporter's text. A device that several pods share has one series for each of them."""
    blank = node.metadata.annotations.get(EXPORTER_FAULT) == BLANK
    series: dict[str, list[str]] = defaultdict(list)
    for card, instance, profile in devices(gpus):
        users = [pod for pod, held in pods if (card, instance) in (each[:2] for each in held)]
        load = round(min(100, sum(_load(pod, card, now) for pod in users)))
        device = _device_labels(node.name, gpus.model, card, instance, profile)
        label_sets = [
            f'{device},container="{pod.main.name}",namespace="{pod.metadata.namespace}",pod="{pod.name}"'
            for pod in users
        ]
        fields = _fields(gpus, card, profile, load, bool(users)) | _symptom_fields(card_symptoms(node, card), now)
        fields["DCGM_FI_DEV_POWER_USAGE"] += round(POWER_RIPPLE * math.sin(now * (1 + card / 7)), 3)
        if blank:
            fields = {name: FP64_BLANK if isinstance(v, float) else INT64_NOT_SUPPORTED for name, v in fields.items()}
        for labels in label_sets or [device]:
            for field, value in fields.items():
                series[field].append(f"{field}{{{labels}}} {f'{value:f}' if isinstance(value, float) else value}\n")
    return "".join(
        f"# TYPE {field} {'counter' if field.endswith('_TOTAL') else 'gauge'}\n{''.join(lines)}"
        for field, lines in series.items()
    ).encode()


@lru_cache(maxsize=1024)
def _device_labels(node: str, model: str, card: int, instance: int | None, profile: str) -> str:
    labels = {
        "gpu": card,
        "UUID": Card(node, card).uuid,
        "pci_bus_id": f"0000{Card(node, card).address.upper()}",
        "device": f"nvidia{card}",
        "modelName": model.replace("-", " "),
        **({"GPU_I_PROFILE": profile, "GPU_I_ID": instance} if profile else {}),
        "Hostname": node,
    }
    return ",".join(f'{name}="{value}"' for name, value in labels.items())


def _fields(gpus: NodeGpus, card: int, profile: str, load: int, in_use: bool) -> dict[str, float]:
    """The values of one device at this load, in percent. A field is a float where DCGM's is a double."""
    words = gpus.words
    max_watts = next((watts for word, watts in _WATTS.items() if word in words), 300)
    fields: dict[str, float] = {
        "DCGM_FI_DEV_GPU_TEMP": round(31 + card + 0.4 * load),
        "DCGM_FI_DEV_POWER_USAGE": round(max_watts * (0.1 + 0.009 * load), 1),
        "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": SW_POWER_CAP if load > CAPPED_ABOVE else 0,
        "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL": 0,
        "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": 0,
        "DCGM_FI_DEV_ROW_REMAP_FAILURE": 0,
        "DCGM_FI_DEV_ROW_REMAP_PENDING": 0,
        "DCGM_FI_DEV_PCIE_LINK_WIDTH": 16,
        **_NO_NVLINK_ERRORS,
    }
    if profile:  # the driver has no utilisation for a MIG instance, so only the profiling field tells its load
        fields["DCGM_FI_PROF_GR_ENGINE_ACTIVE"] = load / 100
    else:
        fields["DCGM_FI_DEV_GPU_UTIL"] = load
    if memory := gpus.slice_mib(profile) if profile else gpus.memory_mib:
        used = round(memory * (0.1 * in_use + 0.008 * load))
        fields |= {"DCGM_FI_DEV_FB_FREE": memory - used, "DCGM_FI_DEV_FB_USED": used}
    return fields


def _symptom_fields(symptoms: dict[Symptom, float], now: float) -> dict[str, float]:
    """The values that differ on a card with these symptoms. A count of errors keeps rising."""
    fields: dict[str, float] = {}
    for symptom, began in symptoms.items():
        seconds = max(0, round(now - began))
        shown: dict[Symptom, dict[str, int]] = {
            Symptom.REMAP_PENDING: {"ROW_REMAP_PENDING": 1},
            Symptom.REMAP_FAILED: {"ROW_REMAP_FAILURE": 1},
            Symptom.ECC_ERRORS: {"ECC_DBE_VOL_TOTAL": 1 + seconds // 5},
            Symptom.HOT: {"CLOCKS_EVENT_REASONS": HW_SLOWDOWN | SW_THERMAL | HW_THERMAL, "GPU_TEMP": 91},
            Symptom.POWER_BRAKE: {"CLOCKS_EVENT_REASONS": HW_SLOWDOWN | HW_POWER_BRAKE},
            Symptom.PCIE_NARROW: {"PCIE_LINK_WIDTH": 8},
            Symptom.NVLINK_ERRORS: {
                "NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL": 400 * seconds,
                "NVLINK_REPLAY_ERROR_COUNT_TOTAL": 3 * seconds,
            },
        }
        fields |= {f"DCGM_FI_DEV_{name}": value for name, value in shown.get(symptom, {}).items()}
    return fields


class _Handler(BaseHTTPRequestHandler):
    server: DcgmExporters

    def do_GET(self) -> None:
        node = self.server.kubelets.reachable_node(self.path.removeprefix("/").removesuffix("/metrics"))
        trouble = node.metadata.annotations.get(EXPORTER_FAULT) if node else DOWN
        if node is None or trouble == DOWN or not (gpus := gpus_of(node)) or not gpus.runs(Operand.EXPORTER):
            self.send_error(503)
            return
        if trouble == SLOW:
            time.sleep(SLOW_SECONDS)
        body = self.server.page(node, gpus, time.time())
        with suppress(OSError):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
