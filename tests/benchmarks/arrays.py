"""What an array costs while it waits, and how fast it fills a fleet: `python -m tests.benchmarks.arrays`.

A worker's controllers run against a real API server with the chart's rights, on simulated nodes.

Waiting: with every GPU taken, an array of 100 is created and left for `--seconds`, and then one of 10,000. Counted are
all requests that the worker makes in the array's namespace, the bytes of their bodies and answers, and the GpuJobs and
pods that are stored there at the end. The worker's watches carry only what those requests change.

Filling: an array of 200 one-GPU copies meets 200 free GPUs, and then so do 200 plain jobs, created eight at a time.
Each is timed from its first request until every job is Running.

Dying: an array of 300 short copies runs on 200 GPUs, while each leader dies at a random one of its first writes, either
before that write or after it and before the answer. A watch counts the pods that each index ever had.
"""

import argparse
import logging
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from controllers.api.arrays import ARRAY_INDEX
from controllers.api.gpujob import GPU_JOBS
from controllers.config import Config
from controllers.kube.client import CONCURRENT_REQUESTS, Client
from controllers.kube.connection import Connection
from controllers.kube.errors import NotLeader
from controllers.kube.resources import NAMESPACES, PODS
from controllers.manager import Manager
from tests.benchmarks.plane import watching_pods
from tests.benchmarks.targets import Targets
from tests.support import chart, rig
from tests.support.builders import PATIENT, Team, machines
from tests.support.waiting import until

NODES, GPUS = 25, 8
FLEET = NODES * GPUS
SMALL, LARGE, SHORT_COPIES = 100, 10_000, 300
PATIENCE = 900


class Metered(Connection):
    """Counts requests by namespace. After `writes_left` writes to GpuJobs it fails them all, as if its process died."""

    def __init__(self, plane, writes_left=float("inf"), last_one_lands=False):
        super().__init__(str(chart.kubeconfig_of(plane, chart.WORKER)), None)
        self.requests, self.bytes = Counter(), Counter()
        self.dead = threading.Event()
        self._writes_left, self._last_one_lands = writes_left, last_one_lands
        self._counting = threading.Lock()

    def request(self, method, path, **how):
        namespace = path.partition("/namespaces/")[2].partition("/")[0]
        if how.get("stream") or "/leases" in path:
            return super().request(method, path, **how)
        with self._counting:
            self._writes_left -= method != "GET" and "/gpujobs" in path
            dying = self._writes_left <= 0 and not self.dead.is_set()
            if dying:
                self.dead.set()
        if self.dead.is_set():
            if dying and self._last_one_lands:
                super().request(method, path, **how)
            raise NotLeader("this process has died")
        answer = super().request(method, path, **how)
        with self._counting:
            self.requests[namespace] += 1
            self.bytes[namespace] += len(how.get("body") or b"") + len(answer.data)
        return answer


@contextmanager
def leading(connection):
    manager = Manager(Client(connection), Config(installation_id=rig.INSTALLATION_ID, **PATIENT))
    manager.start()
    try:
        until(lambda: manager.elector.leading, PATIENCE)
        yield manager
    finally:
        manager.stop()


@contextmanager
def team_in(kube, namespace):
    kube.create(NAMESPACES, {"metadata": {"name": namespace}})
    until(lambda: b'"default"' in kube.read(f"/api/v1/namespaces/{namespace}/serviceaccounts"))
    yield Team(kube, namespace, PATIENCE)
    kube.write("DELETE", GPU_JOBS.path(namespace=namespace), {})
    until(lambda: not (kube.list(GPU_JOBS, namespace) or kube.list(PODS, namespace)), PATIENCE)


def cost_of_waiting(kube, meter, size, seconds):
    with team_in(kube, f"waits-{size:05}") as team:
        team.submit("sweep", array={"count": size})
        time.sleep(seconds)
        if "index 0 is next" not in (message := team.job("sweep").status.message):
            raise SystemExit(f"The array did not wait as it should: {message}")
        return {
            "requests": meter.requests[team.namespace],
            "bytes sent and received": meter.bytes[team.namespace],
            "objects stored": sum(len(kube.list(kind, team.namespace)) for kind in (GPU_JOBS, PODS)),
            "bytes stored": len(kube.read(GPU_JOBS.path(namespace=team.namespace))),
        }


def seconds_to_fill(kube, manager, namespace, submit):
    def running():
        gangs = (job for job in manager.cluster.jobs.store.values() if job.status.admitted)
        return sum(job.status.phase == "Running" for job in gangs)

    with team_in(kube, namespace) as team:
        began = time.monotonic()
        submit(team)
        until(lambda: running() == FLEET, PATIENCE)
        return time.monotonic() - began


def submit_plain_jobs(team):
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        list(pool.map(team.submit, (f"job-{number}" for number in range(FLEET))))


def under_dying_leaders(plane, kube, chance):
    """The number of leaders that died, the array's last status, and the number of pods by index."""
    pods = Counter()
    deaths = 0
    with watching_pods(kube) as store, team_in(kube, "dying") as team:
        store.listen(lambda old, new: old or pods.update([new.metadata.labels.get(ARRAY_INDEX)]))
        team.submit("sweep", array={"count": SHORT_COPIES}, command=["sleep", "1"])
        while not (status := team.job("sweep").status).finished:
            with leading(connection := Metered(plane, chance.randint(1, 120), chance.random() < 0.5)):
                until(lambda: connection.dead.is_set() or team.job("sweep").status.finished, PATIENCE)
                deaths += connection.dead.is_set()
    return deaths, status, pods


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=50, help="how long each array waits; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    args, targets = parser.parse_args(), Targets()
    with tempfile.TemporaryDirectory() as name, rig.control_plane(Path(name)) as plane, rig.simulated_kubelets(plane):
        kube = Client(plane.client.connection, timeout=120)
        chart.grant(plane)
        rig.set_fleet(plane, machines(NODES, GPUS))
        with leading(meter := Metered(plane)) as manager:
            with team_in(kube, "holder") as holder:
                holder.start(workers=NODES, gpus=GPUS, command=["sleep", "86400"])
                small, large = (cost_of_waiting(kube, meter, size, args.seconds) for size in (SMALL, LARGE))
            print(f"{f'In {args.seconds:g} s of waiting':26}{SMALL:>12,}{LARGE:>12,}")
            for what in small:
                print(f"{what:26}{small[what]:12,}{large[what]:12,}")
            for what in small:
                targets.at_most(what, large[what] / small[what], 1.05)

            array = seconds_to_fill(kube, manager, "array", lambda team: team.submit(array={"count": FLEET}))
            plain = seconds_to_fill(kube, manager, "plain", submit_plain_jobs)
            print(f"{FLEET} GPUs are filled in {array:.1f} s by an array, and in {plain:.1f} s by plain jobs")
            targets.at_most("time to fill", array / plain, 1.5)

        logging.disable(logging.WARNING)  # a dying leader's informers complain
        deaths, status, pods = under_dying_leaders(plane, kube, random.Random(args.seed))
        print(f"{deaths} leaders died; {status.message}")
        wrong = sum(pods[str(index)] != 1 for index in range(SHORT_COPIES))
        targets.at_most("indexes that did not run exactly once", wrong, 0, "")
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
