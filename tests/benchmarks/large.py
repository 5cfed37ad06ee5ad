"""A whole lab of many nodes, with four pods on each. Every pod is a holder of its own, the most to draw."""

import random
import secrets
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

from controllers.kube.client import Client
from controllers.kube.requests import pod_request
from controllers.kube.resources import NODES, PODS
from controllers.nvidia.names import GPU_RESOURCE
from tests.benchmarks.plane import NAMESPACE, plain_pod
from tests.support.builders import PATIENT
from tests.support.running import Console
from tests.support.waiting import until

SIZES = (1, 1, 2, 2)  # of each node's 8 GPUs
PREFIX = "serve-"


class Lab:
    def __init__(self, console):
        self.console, self._chance = console, random.Random(1)
        self.kube = Client(Client.connect(console.ready["kubeconfig"]).connection, timeout=120)
        self.nodes = [node.name for node in self.kube.list(NODES)]
        self._pods = []  # each with its node and GPUs

    def fill(self):
        """A lab that was kept gets only the pods that it lacks."""
        ours = (pod for pod in self.kube.list(PODS, NAMESPACE) if pod.name.startswith(PREFIX))
        self._pods = [(pod, (pod.spec.node_name, pod_request(pod.spec)[GPU_RESOURCE])) for pod in ours]
        lacking = Counter((node, gpus) for node in self.nodes for gpus in SIZES)
        lacking.subtract(place for _, place in self._pods)
        with ThreadPoolExecutor(4) as pool:
            self._pods += pool.map(self._create, lacking.elements())
        pending = {"fieldSelector": "status.phase=Pending"}
        until(lambda: not next(self.kube.pages(PODS, NAMESPACE, pending, 1)).items or time.sleep(10), 1200)
        until(self.settled, 600)

    def settled(self):
        feed = self.console.feed("summary")
        rows, held = feed["items"], len(self.nodes) * sum(SIZES)
        time.sleep(0.1)
        return not feed["stale"] and rows["gpus"]["card"]["held"] == held and rows["nodes"]["Up"] == len(self.nodes)

    def _create(self, place):
        pod = plain_pod(f"{PREFIX}{secrets.token_hex(5)}", {GPU_RESOURCE: place[1]})
        pod["spec"]["nodeName"] = place[0]
        return self.kube.create(PODS, pod), place

    @contextmanager
    def churn(self, rate):
        """Meanwhile that many pods a second are deleted or created, each in the place of one deleted a while before.

        Yields the times at which they were.
        """
        done, stop, lanes = [], threading.Event(), 8

        def run(lane):
            mine, gone, due = range(lane, len(self._pods), lanes), [], time.monotonic() + lane / rate
            while not stop.wait(due - time.monotonic()):
                due = max(due + lanes / rate, time.monotonic() - 1)
                if len(gone) > 8:
                    self._pods[at] = self._create(self._pods[(at := gone.pop(0))][1])
                else:
                    gone.append(at := self._chance.choice([each for each in mine if each not in gone]))
                    self.kube.delete(PODS, self._pods[at][0], grace_seconds=0)
                done.append(time.monotonic())
            for at in gone:
                self._pods[at] = self._create(self._pods[at][1])

        with ThreadPoolExecutor(lanes) as pool:
            running = [pool.submit(run, lane) for lane in range(lanes)]
            try:
                yield done
            finally:
                stop.set()
        for each in running:
            each.result()

    @contextmanager
    def paused(self):
        """The parts of the lab that a page does not need. Telemetry then finds no exporter."""
        others = [self.process(name) for name in ("machines", "kube-controller-manager", "kube-scheduler")]
        try:
            for each in others:
                each.suspend()
            yield
        finally:
            for each in others:
                each.resume()

    def process(self, name):
        return psutil.Process(self.console.process.pid if name == "up" else self.console.pid(name))

    def megabytes(self, *processes):
        return sum(self.process(name).memory_info().rss for name in processes) / 1e6

    def cpu_seconds(self, *processes):
        return sum(sum(self.process(name).cpu_times()[:2]) for name in processes)

    def display(self, *feeds):
        """The path of a new display's link."""
        script = f"print(Display(name='wall {time.time()}', feeds={list(feeds)}).issue())"
        return f"/wall/{self.console.manage('shell', '-v0', '-c', script)}/"


def add_state_option(parser):
    parser.add_argument(
        "--state", type=Path, help="keep the labs in this directory, so that the next run starts sooner"
    )


@contextmanager
def lab_of(nodes, kept=None):
    with tempfile.TemporaryDirectory() as temporary:
        (directory := kept or Path(temporary)).mkdir(parents=True, exist_ok=True)
        with Console(directory / str(nodes), "--fleet", f"{nodes}x8", **PATIENT) as console:
            (lab := Lab(console)).fill()
            yield lab
