"""The demo's workload: jobs keep arriving, some urgent, one gang hangs, a sweep runs, and a server falls silent.

It uses only the racks, so the eight small machines are always free for a visitor's own job.
"""

import random
import time
from contextlib import suppress
from typing import Any, NamedTuple

from controllers.api import names
from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.workload import WorkloadPhase
from controllers.jobs.pods import pod_name
from controllers.jobs.status import EndReason
from controllers.kube.client import Client
from controllers.kube.clock import parse_timestamp
from controllers.kube.errors import Conflict, NotFound
from controllers.kube.resources import NAMESPACES, NODES, PODS
from controllers.lab.fleets import POOL
from controllers.lab.simulators.kubelet.controller import SILENT
from controllers.lab.simulators.kubelet.pods import DEMO, STOP_SECONDS
from controllers.lab.simulators.nvidia.dcgm_exporter import UTILISATION
from controllers.lab.simulators.training.fake_hangs import BLAME, HANG

TICK_SECONDS = 3.0
WANTED_WAITING = 4
FIRST_WAVE = 24
SILENCE_SECONDS = 35
QUIET_SECONDS = 55
SUBMITTER = "the lab (simulated)"
URGENT_SECONDS = 45
URGENT_PRIORITY = 100
CHECKPOINT_SECONDS = 8  # how long a worker takes to stop, which is long enough to see a preemption

# The racks have 256 GPUs.
QUEUES = {
    "research": {"guaranteed": 112, "weight": 2},
    "vision": {"guaranteed": 48, "weight": 1},
    "speech": {"guaranteed": 40, "limit": 64, "weight": 1, "maxPriority": 10},
}
PEOPLE = {"research": ("ada", "kofi", "mei"), "vision": ("ines", "ravi"), "speech": ("noor", "tomas")}


class DemoJob(NamedTuple):
    name: str
    team: str
    sizes: tuple[int, ...]  # the numbers of workers to choose from
    gpus: int  # of each worker
    weight: int = 0  # how often it is chosen among KINDS


KINDS = (
    DemoJob("pretrain", "research", (4, 6, 8), 8, 1),
    DemoJob("finetune", "research", (2, 3), 8, 2),
    DemoJob("distill", "vision", (2, 4), 4, 2),
    DemoJob("detect", "vision", (1,), 4, 2),
    DemoJob("asr", "speech", (1, 2), 8, 2),
    DemoJob("eval", "speech", (1,), 2, 1),
    DemoJob("notebook", "research", (1,), 1, 1),
    DemoJob("embed", "vision", (1,), 0, 1),
)
URGENT = DemoJob("hotfix", "research", (3, 4), 8)
# Only this kind hangs. Fleet health counts the jobs of one namespace and image as one, so no machine is condemned.
HANGER = DemoJob("llm", "research", (16,), 2)
HANGER_PRIORITY = 50
HANGER_SECONDS = 45
HANGS_AFTER_SECONDS = 22
HANG_SECONDS = 40
IDLER = DemoJob("jupyter", "research", (1,), 1)
IDLERS = 8
IDLER_PERCENT = 4
SWEEP = DemoJob("sweep", "vision", (1,), 1)
SWEEP_ARRAY = {"count": 60, "parallelism": 6}
SWEEP_SECONDS = 20
# These run for days, so that the calendar has something to plan around. Each has its time limit in hours.
LONG_RUNS = {DemoJob("foundation", "research", (2,), 8): 68, DemoJob("ablation", "vision", (1,), 8): 30}
LONG_RUN_PRIORITY = 10
POOLS = {"notebook": "notebooks", "embed": "mig", "jupyter": "idlers"}


class JobDemo:
    def __init__(self, client: Client, chance: random.Random | None = None) -> None:
        self._client = client
        self._random = chance or random.Random()
        self._next_fault = time.monotonic() + 20
        self._next_urgent = time.monotonic() + 15

    def tick(self) -> None:
        jobs = self._client.list(GPU_JOBS, selectors={"labelSelector": DEMO})
        unfinished = [job for job in jobs if not (job.status.finished or job.spec.array or job.array_name)]
        active = [job for job in unfinished if not job.name.startswith(IDLER.name)]
        if not any(job.spec.array and not job.status.finished for job in jobs):
            self.submit(SWEEP)
        for _ in range(IDLERS - (len(unfinished) - len(active))):
            self.submit(IDLER)
        for kind in LONG_RUNS:
            if not any(job.name.startswith(kind.name) for job in active):
                self.submit(kind)
        if hangers := [job for job in active if job.name.startswith(HANGER.name)]:
            self._hang(hangers[0])
        else:
            self.submit(HANGER)
        if (lacking := WANTED_WAITING - sum(not job.status.admitted for job in active)) > 0:
            for _ in range(max(lacking, FIRST_WAVE - len(active))):
                self.submit(self._random.choices(KINDS, [kind.weight for kind in KINDS])[0])
        if time.monotonic() >= self._next_urgent:
            self._next_urgent = time.monotonic() + URGENT_SECONDS
            if not any(job.spec.priority == URGENT_PRIORITY for job in active):
                self.submit(URGENT)
        if time.monotonic() >= self._next_fault:
            self._toggle_silence()

    def submit(self, kind: DemoJob) -> None:
        chance = self._random
        name, team, sizes, gpus, _ = kind
        workers = chance.choice(sizes)
        seconds = chance.randint(20, 30) if kind is URGENT else chance.randint(40, 160)
        spec: dict[str, Any] = {
            "image": f"example.invalid/{team}/{name}:1",
            "command": ["sh", "-c", f"sleep {seconds}; exit {int(chance.random() < 0.08)}"],
            "gpus": gpus,
            "workers": workers,
            "cpu": 4,
            "memory": "16Gi",
            "queue": team,
            "priority": URGENT_PRIORITY if kind is URGENT else 0,
            "gradientBytes": workers * gpus * 250_000_000,
            "podAnnotations": {STOP_SECONDS: str(CHECKPOINT_SECONDS)},
            "activeDeadlineSeconds": 420,
            "maxRestarts": 1,
            "ttlSecondsAfterFinished": 240,
            "nodeSelector": {POOL: POOLS.get(name, "training")},
        }
        if workers > 1:
            spec["hangSeconds"] = HANG_SECONDS
        if kind is HANGER:
            spec |= {"command": ["sleep", str(HANGER_SECONDS)], "priority": HANGER_PRIORITY, "maxRestarts": 3}
        if kind is SWEEP:
            spec |= {"command": ["sleep", str(SWEEP_SECONDS)], "array": SWEEP_ARRAY}
        if hours := LONG_RUNS.get(kind):
            spec |= {"command": ["sleep", str((hours - 1) * 3600)], "activeDeadlineSeconds": hours * 3600}
            spec |= {"gpuModel": "H100", "priority": LONG_RUN_PRIORITY}
        if kind is IDLER:
            spec["podAnnotations"] = {UTILISATION: str(IDLER_PERCENT)}
        if name == "embed":
            spec["resources"] = {"nvidia.com/mig-1g.10gb": 1}
        if name in ("finetune", "distill", "llm"):
            spec["topology"] = {"required": names.DOMAIN}
        metadata = {
            "namespace": team,
            "name": f"{name}-{chance.randint(100, 999)}",
            "labels": {DEMO: "true"},
            "annotations": {names.SUBMITTED_BY: f"{chance.choice(PEOPLE[team])} (simulated)"},
        }
        with suppress(Conflict):
            self._client.create(GPU_JOBS, {"metadata": metadata, "spec": spec})

    def _hang(self, job: GpuJob) -> None:
        """Hang the gang once, so that it restarts and then finishes."""
        status = job.status
        began = job.status.attempt.started_at
        due = (
            status.phase is WorkloadPhase.RUNNING
            and began
            and time.time() - parse_timestamp(began) >= HANGS_AFTER_SECONDS
        )
        if due and all(each.reason != EndReason.HUNG for each in status.attempts):
            name = pod_name(job, random.Random(job.metadata.uid).randrange(job.spec.workers))
            with suppress(NotFound):
                annotations = {"metadata": {"annotations": {HANG: BLAME}}}
                self._client.patch(PODS, f"{job.metadata.namespace}/{name}", annotations)

    def _toggle_silence(self) -> None:
        """Bring back the server that the demo silenced, or silence one."""
        servers = self._client.list(NODES, selectors={"labelSelector": f"{POOL}=training"})
        silenced = [node for node in servers if DEMO in node.metadata.annotations]
        serving = [node for node in servers if not node.spec.taints]
        for node in silenced or self._random.sample(serving, min(1, len(serving))):
            annotations = dict.fromkeys((SILENT, DEMO), None if silenced else "true")
            self._client.patch(NODES, node.name, {"metadata": {"annotations": annotations}})
        self._next_fault = time.monotonic() + (QUIET_SECONDS if silenced else SILENCE_SECONDS)


def create_teams(client: Client) -> None:
    """Create each team's queue and namespace. A queue that exists keeps its settings."""
    for team, spec in QUEUES.items():
        with suppress(Conflict):
            client.create(GPU_QUEUES, {"metadata": {"name": team}, "spec": {**spec, "namespaces": [team]}})
        with suppress(Conflict):
            client.create(NAMESPACES, {"metadata": {"name": team, "labels": {names.QUEUE: team}}})
