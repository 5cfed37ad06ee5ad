"""What a piece of work costs: each process's CPU time, and the API server's requests by verb, resource and client."""

import json
import time
from collections import Counter
from contextlib import contextmanager

import psutil
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from controllers.kube.metrics import request_labels

VERBS = {"POST": "create", "PUT": "update", "APPLY": "patch"}  # the API server's names for them, where ours differ
CALM_CORES = 0.3
CALM_SECONDS = 15  # at most


def processes_in(directory):
    """The processes that a Supervisor runs there, by name."""
    return {
        name: psutil.Process(pid) for name, (pid, _) in json.loads((directory / "processes.json").read_text()).items()
    }


def samples(page, metric):
    lines = (line for line in page.decode().splitlines() if line.startswith(f"{metric}{{"))
    return [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]


class Spending:
    """The API server does not count by client. So the worker and the benchmark count their own requests, and the rest
    are those of Kubernetes's own components.
    """

    def __init__(self, client, processes, worker_metrics=None):
        self._client, self._worker_metrics = client, worker_metrics
        self._processes = {**processes, "benchmark": psutil.Process()}
        self._own = []
        client.connection.observer = lambda method, target, *_: self._own.append((method, target))

    def await_calm(self):
        """Wait for the end of what start-up or the last work has left to do."""
        for _ in range(2 * CALM_SECONDS):
            before = self._cpu_seconds().total()
            time.sleep(0.5)
            if self._cpu_seconds().total() - before < 0.5 * CALM_CORES:
                return

    @contextmanager
    def printed(self, pods):
        """Print what the block costs for each of so many pods, with whatever it leaves to be done after it."""
        requests = self._requests()
        self.await_calm()
        cpu = self._cpu_seconds()
        yield
        self.await_calm()
        cpu = self._cpu_seconds() - cpu
        requests = {client: counts - requests[client] for client, counts in self._requests().items()}
        each = ", ".join(f"{name} {1000 * seconds / pods:.2f}" for name, seconds in cpu.most_common())
        print(f"    CPU for each pod: {1000 * cpu.total() / pods:.2f} ms ({each})")
        requests["Kubernetes"] = (total := requests.pop("all")) - requests["gpucloud"] - requests["benchmark"]
        print(f"    {'requests':34}{''.join(f'{client:>12}' for client in requests)}")
        for key, count in total.most_common():
            if count >= max(5, pods / 100):
                print(f"    {' '.join(key):34}{''.join(f'{counts[key]:12,}' for counts in requests.values())}")
        print(f"    {'all':34}{''.join(f'{counts.total():12,}' for counts in requests.values())}", flush=True)

    def _cpu_seconds(self):
        return Counter({name: sum(process.cpu_times()[:2]) for name, process in self._processes.items()})

    def _requests(self):
        served, worker = Counter(), Counter()
        for sample in samples(self._client.read("/metrics"), "apiserver_request_total"):
            verb, parts = sample.labels["verb"], (sample.labels["resource"], sample.labels["subresource"])
            if parts[0]:
                served[VERBS.get(verb, verb.lower()), "/".join(filter(None, parts))] += int(sample.value)
        page = urllib3.request("GET", self._worker_metrics, timeout=60).data if self._worker_metrics else b""
        for sample in samples(page, "gpucloud_rest_client_requests_total"):
            worker[sample.labels["verb"], sample.labels["resource"]] += int(sample.value)
        return {"all": served, "benchmark": Counter(request_labels(*each) for each in self._own), "gpucloud": worker}
