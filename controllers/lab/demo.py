"""The demo's users and its bad luck: jobs keep coming, and now and then a server falls silent.

It keeps to the racks, so the eight small machines are always free for a visitor's own job.
"""

import random
import time
from contextlib import suppress
from typing import Any

from controllers.jobs.types import GPU_JOBS
from controllers.kube import names
from controllers.kube.client import Client
from controllers.kube.errors import Conflict
from controllers.kube.resources import NAMESPACES, NODES
from controllers.lab.fleets import POOL
from controllers.lab.kubelets import SILENT

OURS = "lab.gpucloud.dev/demo"
TICK_SECONDS = 3.0
WANTED_WAITING = 3
FIRST_WAVE = 22
SILENCE_SECONDS, QUIET_SECONDS = 35, 55
SUBMITTER = "the lab (simulated)"

# Name, team, choices of workers, GPUs a worker, and how often it comes.
KINDS = (
    ("pretrain", "research", (4, 6, 8), 8, 1),
    ("finetune", "research", (2, 3), 8, 2),
    ("distill", "vision", (2, 4), 4, 2),
    ("detect", "vision", (1,), 4, 2),
    ("asr", "speech", (1, 2), 8, 2),
    ("eval", "speech", (1,), 2, 2),
    ("notebook", "research", (1,), 1, 2),
    ("embed", "vision", (1,), 0, 2),
)


class Demo:
    def __init__(self, client: Client, chance: random.Random | None = None) -> None:
        self._client = client
        self._random = chance or random.Random()
        self._next_fault = time.monotonic() + 20

    def tick(self) -> None:
        jobs = self._client.list(GPU_JOBS, selectors={"labelSelector": OURS})
        active = [job for job in jobs if not job.status.finished]
        if sum(not job.status.admitted for job in active) < WANTED_WAITING:
            for _ in range(max(1, FIRST_WAVE - len(active))):
                self._submit()
        if time.monotonic() >= self._next_fault:
            self._fault()

    def _submit(self) -> None:
        pick = self._random
        name, team, sizes, gpus, _ = pick.choices(KINDS, [kind[-1] for kind in KINDS])[0]
        workers = pick.choice(sizes)
        spec: dict[str, Any] = {
            "image": f"example.invalid/{team}/{name}:1",
            "command": ["sh", "-c", f"sleep {pick.randint(40, 160)}; exit {int(pick.random() < 0.08)}"],
            "gpus": gpus,
            "workers": workers,
            "cpu": 4,
            "memory": "16Gi",
            "queue": team,
            "maxRestarts": 1,
            "ttlSecondsAfterFinished": 120,
            "nodeSelector": {POOL: {"notebook": "notebooks", "embed": "mig"}.get(name, "training")},
        }
        if name == "embed":
            spec["resources"] = {"nvidia.com/mig-1g.10gb": 1}
        if name in ("finetune", "distill"):
            spec["topology"] = {"required": names.DOMAIN}
        metadata = {
            "namespace": team,
            "name": f"{name}-{pick.randint(100, 999)}",
            "labels": {OURS: "true"},
            "annotations": {names.SUBMITTED_BY: SUBMITTER},
        }
        with suppress(Conflict):
            self._client.create(GPU_JOBS, {"metadata": metadata, "spec": spec})

    def _fault(self) -> None:
        """Wake the server that we silenced, or silence one."""
        servers = self._client.list(NODES, selectors={"labelSelector": f"{POOL}=training"})
        asleep = [node for node in servers if OURS in node.metadata.annotations]
        for node in asleep or self._random.sample(servers, min(1, len(servers))):
            marks = dict.fromkeys((SILENT, OURS), None if asleep else "true")
            self._client.patch(NODES, node.name, {"metadata": {"annotations": marks}})
        self._next_fault = time.monotonic() + (QUIET_SECONDS if asleep else SILENCE_SECONDS)


def create_teams(client: Client) -> None:
    for team in {kind[1] for kind in KINDS}:
        with suppress(Conflict):
            client.create(NAMESPACES, {"metadata": {"name": team}})
