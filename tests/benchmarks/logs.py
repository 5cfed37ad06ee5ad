"""Saves the logs of many workers that all print steadily, and then reads every line back.

The API server is real, and each log is a stream of its own through it. One other process stands in for all kubelets.
This process runs the worker's collector and upkeep, on SQLite and a directory. Its memory is sampled every second, and
the peak of the run's last quarter is compared with that of its second.
"""

import argparse
import asyncio
import multiprocessing
import os
import ssl
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import django
import psutil
from django.core.management import call_command

from controllers.actions.logs import LoggedJob, open_attempt
from controllers.api import names
from controllers.kube.client import Client
from controllers.kube.clock import parse_timestamp
from controllers.kube.controller import Ticker
from controllers.kube.resources import PODS
from controllers.lab.controlplane.components import ControlPlane
from controllers.lab.controlplane.ports import LOOPBACK, is_listening
from controllers.lab.controlplane.supervision import Supervisor
from controllers.lab.simulators.kubelet.registration import register
from controllers.logs.collector import STREAMS, LogCollector
from controllers.logs.lines import NANOS, stamp_of
from controllers.logs.streams import open_log, room_for_streams
from tests.benchmarks.plane import NAMESPACE, watching_pods
from tests.benchmarks.targets import Targets
from tests.support.builders import machines
from tests.support.waiting import until

UID = "00000000-0000-0000-0000-000000000001"
TEXT = b"loss 2.3456 lr 0.00030 tokens/s 123456 grad norm 0.987"


def serve_logs(authority, port, began, rate, total):
    """Every worker prints `total` numbered lines, from the time in `began` on."""

    async def serve(reader, writer):
        target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        query = dict(parse_qsl(urlsplit(target).query))
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        while not began.value:
            await asyncio.sleep(1)
        since = parse_timestamp(query["sinceTime"]) if "sinceTime" in query else 0
        start = began.value + hash(target.partition("?")[0]) % 1000 / 1000 / rate
        for number in range(total):
            if (at := start + number / rate) >= since:
                await asyncio.sleep(at - time.time())
                writer.write(b"%s %d %s\n" % (stamp_of(int(at * NANOS)).encode(), number, TEXT))
                await writer.drain()
        await reader.read()

    async def listen():
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(*authority.issue("kubelet"))
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # a reader has hung up
        await (await asyncio.start_server(serve, LOOPBACK, port, ssl=context, backlog=1024)).serve_forever()

    asyncio.run(listen())


def start_worker(client, rank):
    labels = {names.JOB_UID: UID, names.RANK: str(rank), names.EPOCH: "1"}
    owner = {"apiVersion": names.API_VERSION, "kind": "GpuJob", "name": "train", "uid": UID, "controller": True}
    metadata = {"namespace": NAMESPACE, "name": f"train-{rank}", "labels": labels, "ownerReferences": [owner]}
    spec = {"nodeName": "a1", "containers": [{"name": "worker", "image": "x:1"}], "automountServiceAccountToken": False}
    pod = client.create(PODS, {"metadata": metadata, "spec": spec})
    client.patch(PODS, pod.key, {"status": {"phase": "Running"}}, "status")


def read_back(client, saved):
    """How many lines came in their worker's order, and how many came out of it."""
    following, wrong, position = defaultdict(int), 0, None
    job = LoggedJob(f"{NAMESPACE}/train", UID, None, saved, saving=True)
    while True:
        page = open_attempt(client, job, None, 1, position, most_pods=0).after(position, follow=False)
        for line in page.lines:
            expected = line.text.partition(b" ")[0] == b"%d" % following[line.rank]
            following[line.rank] += expected
            wrong += not expected
        if (position := page.position) is None:
            return sum(following.values()), wrong


def measure(plane, began, options):
    from dashboard.logs import saving  # these need Django to be set up
    from dashboard.logs.archive import SqlArchive
    from dashboard.logs.saved import SavedJobLog
    from dashboard.logs.upkeep import LogUpkeep
    from dashboard.models import JobLog, PodLog

    process, memory, lags = psutil.Process(), [], []
    with watching_pods(plane.client) as pods:
        collector = LogCollector(
            pods,
            partial(open_log, Client.connect(str(plane.kubeconfig))),
            SqlArchive(),
            leading=lambda: True,
            reachable=lambda _: True,
            most_streams=options.workers,
            keep_seconds=86400,
        )
        loops = [collector, Ticker("log upkeep", saving.UPKEEP_SECONDS, LogUpkeep(saving.limits()).run)]
        idle = process.memory_info().rss
        for loop in loops:
            loop.start()
        until(lambda: PodLog.objects.count() == options.workers, 600)
        began.value, cpu = time.time() + 1, time.process_time()
        while time.time() < began.value + options.seconds:
            time.sleep(1)
            memory.append(process.memory_info().rss)
            lags.append(time.time() - max(began.value, PodLog.objects.earliest("at").at / NANOS))
        share, streams = (time.process_time() - cpu) / options.seconds, STREAMS.collect()[0].samples[0].value
        last = int((began.value + options.seconds - 1 / options.rate) * NANOS) - 1000
        until(lambda: not PodLog.objects.filter(at__lt=last).exists(), 600)
        behind = time.time() - began.value - options.seconds
        for loop in loops:
            loop.stop()

    job, targets, quarter = JobLog.objects.get(), Targets(), len(memory) // 4
    print(f"{streams:.0f} streams on {process.num_threads()} threads took {share:.0%} of a core")
    print(f"memory: {idle / 1e6:.0f} MB before, {max(memory) / 1e6:.0f} MB at most")
    print(f"{job.size / 1e6:.1f} MB of text in {job.stored / 1e6:.1f} MB; the last was saved after {behind:.1f} s")
    print(f"the worker furthest behind was {statistics.median(lags):.1f} s behind, and {max(lags):.1f} s at worst")
    right, wrong = read_back(plane.client, SavedJobLog(job))
    printed = options.workers * options.rate * options.seconds
    targets.at_most(f"lost of {printed:,}", printed - right, 0, " lines")
    targets.at_most("repeated or out of order", wrong, 0, " lines")
    targets.at_most("growth of memory", max(memory[-quarter:]) / max(memory[quarter : 2 * quarter]), 1.1)
    return targets.exit_code


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--rate", type=int, default=10, help="lines a second from each worker")
    parser.add_argument("--seconds", type=int, default=300)
    options = parser.parse_args()
    room_for_streams(2 * options.workers)
    with tempfile.TemporaryDirectory() as name:
        os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", GPUCLOUD_SAVED_LOG_JOB_MB="10000")
        django.setup()
        call_command("migrate", verbosity=0)
        supervisor = Supervisor(Path(name))
        plane = ControlPlane(Path(name), supervisor)
        forking = multiprocessing.get_context("fork")
        began = forking.Value("d", 0)
        try:
            plane.start()
            until(lambda: plane.client.read(f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts").count(b'"uid"'))
            for component in ("kube-controller-manager", "kube-scheduler"):  # the first would delete these pods
                supervisor.stop(component)
            port, total = plane.ports["kubelet"], options.rate * options.seconds
            arguments = (plane.authority, port, began, options.rate, total)
            forking.Process(target=serve_logs, args=arguments, daemon=True).start()
            until(lambda: is_listening(port))
            register(plane.client, machines(1), port)
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(partial(start_worker, plane.client), range(options.workers)))
            return measure(plane, began, options)
        finally:
            supervisor.stop_all()


if __name__ == "__main__":
    sys.exit(main())
