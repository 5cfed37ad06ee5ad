"""What 10,000 waiting jobs cost: `python -m tests.benchmarks.deep_queue [--waiting N] [--queues N] [--shapes N]`.

`gpucloud up` runs a lab of 16 nodes, which jobs with time limits fill. The worker's CPU time is read with nothing
waiting, and again once every waiting job has been explained. One in twenty of those is a batch Job, one a gated pod,
and one can never fit. Then, in each round, a job is submitted that goes first, and a running job is cancelled so that
it starts. Status writes are read from the API server's own count of requests, so they include those of the job that
starts and those that change nothing.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from controllers.api import names
from controllers.api.gpugroup import GPU_GROUPS
from controllers.api.gpujob import GPU_JOBS
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.cli.cluster_jobs import ClusterJobs
from controllers.groups.objects import BATCH_JOBS
from controllers.kube.client import Client
from controllers.kube.informer import Informer
from controllers.kube.resources import PODS
from controllers.nvidia.names import GPU_RESOURCE
from tests.benchmarks.plane import NAMESPACE, plain_pod
from tests.benchmarks.targets import Targets
from tests.support.builders import Team
from tests.support.running import Console
from tests.support.waiting import until

NODES, GPUS, RUNNING_PRIORITY = 16, 4, 100
SIZES = ((1, 4), (1, 8), (2, 4), (2, 8), (4, 8))  # workers, and the GPUs of each; only the first fits one job's room
SETTLE_SECONDS = 15


class Lab:
    def __init__(self, console, queues):
        self.console = console
        self.kube = Client(Client.connect(console.ready["kubeconfig"]).connection, timeout=120)
        self.team = Team(self.kube, NAMESPACE, patience=120)
        self.queues = [f"team-{number:03}" for number in range(queues)]
        self.worker = psutil.Process(console.pid("worker"))
        self.informers = [Informer(self.kube, GPU_JOBS), Informer(self.kube, GPU_GROUPS)]
        self._explained = [each.store.view(lambda work: work.status.explanation) for each in self.informers]

    def explained(self):
        return sum(map(len, self._explained))

    def when(self, key, check):
        until(lambda: (job := self.informers[0].store.get(key)) and check(job.status))

    def heads(self):
        return {work.queue for view in self._explained for work in view.values() if work.status.position == 1}

    def status_writes(self):
        lines = self.kube.read("/metrics").decode().splitlines()
        page = "".join(f"{line}\n" for line in lines if line.startswith("apiserver_request_total"))
        return sum(
            int(sample.value)
            for family in text_string_to_metric_families(page)
            for sample in family.samples
            if sample.labels["resource"] in ("gpujobs", "gpugroups") and sample.labels["subresource"] == "status"
        )

    def at_rest(self, seconds):
        """The worker's share of a core, and the status writes, over that time."""
        writes, cpu, began = self.status_writes(), sum(self.worker.cpu_times()[:2]), time.monotonic()
        time.sleep(seconds)
        share = (sum(self.worker.cpu_times()[:2]) - cpu) / (time.monotonic() - began)
        return share, self.status_writes() - writes


def fill(lab):
    running = [f"running-{number}" for number in range(NODES * 8 // GPUS)]
    for number, queue in enumerate(lab.queues):
        lab.kube.create(GPU_QUEUES, {"metadata": {"name": queue}, "spec": {"limit": NODES * 8} if number % 2 else {}})
    for number, name in enumerate(running):
        queue, limit = lab.queues[number % len(lab.queues)], 3600 * (2 + number)
        lab.team.submit(name, gpus=GPUS, queue=queue, priority=RUNNING_PRIORITY, activeDeadlineSeconds=limit)
    for name in running:
        lab.team.running(name)
    return running


def submit(lab, number, shapes):
    """Each shape is in one queue, and differs from the others there in its size or its CPUs."""
    shape = number * 7919 % shapes
    kind, at = divmod(shape, len(lab.queues))
    name, queue = f"job-{number:05}", lab.queues[at]
    pod = plain_pod(name, {GPU_RESOURCE: 8})
    if number % 20 == 5:
        spec = {"suspend": True, "template": {"spec": {**pod["spec"], "restartPolicy": "Never"}}}
        lab.kube.create(BATCH_JOBS, {"metadata": {**pod["metadata"], "labels": {names.QUEUE: queue}}, "spec": spec})
    elif number % 20 == 10:
        spec = {**pod["spec"], "schedulingGates": [{"name": names.GATE}]}
        lab.kube.create(PODS, {"metadata": {**pod["metadata"], "labels": {names.QUEUE: queue}}, "spec": spec})
    else:
        workers, gpus = (NODES + 1, 8) if number % 20 == 15 else SIZES[kind % len(SIZES)]
        cpu = f"{100 + kind // len(SIZES)}m"
        lab.team.submit(name, workers=workers, gpus=gpus, queue=queue, cpu=cpu, activeDeadlineSeconds=7200)


def new_head(lab, number):
    """The seconds from submitting a job that goes before all others until its status has its reason and remedy."""
    began = time.monotonic()
    job = lab.team.submit(f"urgent-{number}", gpus=GPUS, queue=lab.queues[0], priority=1, activeDeadlineSeconds=7200)
    lab.when(job.key, lambda status: status.position == 1 and status.explanation.remedy)
    seconds = time.monotonic() - began
    time.sleep(5)
    return job.key, seconds


def one_start(lab, head, running):
    """Make room for the head. Returns the seconds until the next head is explained, and the status writes in all."""
    writes = lab.status_writes()
    lab.kube.delete(GPU_JOBS, lab.team.job(running))
    lab.when(head, lambda status: status.admitted)
    began = time.monotonic()
    until(lambda: lab.queues[0] in lab.heads())
    seconds = time.monotonic() - began
    time.sleep(SETTLE_SECONDS)
    return seconds, lab.status_writes() - writes


def report_reading(lab, key):
    """What the readers of a deep queue get."""
    for feed in ("jobs", "queues"):
        whole, brief = (len(lab.console.request("GET", f"/api/v1/feeds/{feed}?brief={n}").data) for n in (0, 1))
        print(f"the {feed} feed: {whole / 1e3:,.0f} kB, and {brief / 1e3:,.0f} kB in brief")
    ways = {
        "the console": lambda: lab.console.request("GET", f"/api/v1/jobs/{key}/why").json(),
        "a kubeconfig": lambda: ClusterJobs(lab.kube, NAMESPACE).why(key),
    }
    for way, ask in ways.items():
        began = time.monotonic()
        facts = ask()
        print(f"why, through {way}: {time.monotonic() - began:.1f} s; position {facts['position']}; {facts['message']}")


def measure(lab, args, targets):
    running = fill(lab)
    time.sleep(SETTLE_SECONDS)
    empty, _ = lab.at_rest(args.seconds)
    began = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: submit(lab, number, args.shapes), range(args.waiting)))
    until(lambda: lab.explained() == args.waiting, 1800)
    print(f"{args.waiting:,} were submitted and explained in {time.monotonic() - began:.0f} s", flush=True)
    time.sleep(SETTLE_SECONDS)
    deep, writes = lab.at_rest(args.seconds)
    print(f"the worker's share of a core: {empty:.2%} with an empty queue, and {deep:.2%} with the deep one")
    targets.at_most("CPU, against an empty queue's", deep / empty, 2)
    targets.at_most(f"status writes in {args.seconds} s without a change", writes, 0, "")
    waits, counts = [], []
    for number in range(args.rounds):
        head, first = new_head(lab, number)
        following, writes = one_start(lab, head, running[number])
        print(f"a new head explained in {first:.2f} s; after its start, the next in {following:.2f} s; {writes} writes")
        waits += [first, following]
        counts.append(writes)
    targets.at_most("the most status writes after one start", max(counts), 150, "")
    targets.at_most("the longest to explain the head", max(waits), 2, " s")
    report_reading(lab, lab.team.key(f"job-{(args.waiting - 1) // 20 * 20:05}"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--queues", type=int, default=20)
    parser.add_argument("--shapes", type=int, default=301)
    parser.add_argument("--seconds", type=int, default=60, help="for which CPU time is read")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ageing", type=float, help="GPUCLOUD_AGEING_SECONDS, to measure a queue that has aged")
    args, targets = parser.parse_args(), Targets()
    settings = {"ageing_seconds": args.ageing} if args.ageing else {}
    with (
        tempfile.TemporaryDirectory() as directory,
        Console(Path(directory) / "state", "--fleet", f"{NODES}x8", **settings) as console,
    ):
        lab = Lab(console, args.queues)
        for informer in lab.informers:
            informer.start()
        try:
            measure(lab, args, targets)
        finally:
            for informer in lab.informers:
                informer.stop()
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
