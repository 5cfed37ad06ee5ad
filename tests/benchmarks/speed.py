"""Speed on a real control plane of 5,000 nodes: `python -m tests.benchmarks.speed`.

The nodes have 8 GPUs each, in racks of 16, and no kubelets. Each side of each case starts from the same copy of etcd's
data (see plane.py), with the API server, kube-scheduler and the controller manager running. On our side `gpucloud up`
runs too, and gives jobs their tokens as the chart does. Each side is warmed with one job, and then this process submits
with 8 threads and watches. Times are wall-clock, from the first submission.

- `gangs`: 100 jobs of 20 one-GPU workers, until every pod is bound. kube-scheduler alone gets the same pods without
  their pin and their owner, created directly, so it pays for no controller.
- `whole`: the same for 64 jobs of 64 workers that each take a whole node.
- `singles`: 2,000 one-pod jobs until all have succeeded, against batch Jobs with the same pods. In place of the
  kubelets, this process reports each pod as running when it is bound, and as succeeded a second later.
- `decisions`, with the controllers in this process so that their loop can be timed:
  1. Beside the jobs of `whole`, a gang of 512 workers is submitted. Deciding it is the snapshot and the cycle. Binding
     runs from the end of that cycle until the last of its pods is bound.
  2. The remaining nodes are filled with one-worker jobs, and a gang of 512 with a higher priority is submitted, for
     which every node has to be won by preemption. Its decision is held against the binding time of step 1, because its
     own would be lengthened by the victims' notice.
  3. The victims of step 2 are a few large gangs. The hard case, a cluster of the same size that is full of jobs of 1 to
     8 GPUs, is built in memory as in scaling.py, and its one decision is held against the same binding time.
"""

import argparse
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import msgspec
from msgspec.structs import replace

from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.workload import WorkloadPhase, WorkloadStatus
from controllers.config import Config
from controllers.groups.objects import BATCH_JOBS
from controllers.jobs import pods as manifests
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp
from controllers.kube.controller import Controller
from controllers.kube.objects import condition
from controllers.kube.resources import PODS
from controllers.lab.controlplane.ports import LOOPBACK, free_port
from controllers.lab.fleets import parse_fleet
from controllers.manager import Manager
from controllers.scheduling import controller
from controllers.scheduling.core.model import Admission
from tests.benchmarks.plane import NAMESPACE, PATIENCE, SavedCluster, watching
from tests.benchmarks.scaling import with_gang
from tests.benchmarks.spending import Spending, processes_in
from tests.benchmarks.targets import Targets
from tests.support import rig
from tests.support.builders import NOW, manifest
from tests.support.running import Console
from tests.support.waiting import until

CASES = ("gangs", "whole", "singles", "decisions")
TIMES_THE_RATE, SHARE_OF_BINDING = 1.3, 0.1
THREADS = 8
RUN_SECONDS = 1.0
JOB_URL = f"http://{LOOPBACK}:8000"  # only ever written into pods, which do not run
ONE_GPU = {"gpus": 1, "cpu": "12", "memory": "128Gi"}
WHOLE_NODE = {"gpus": 8, "cpu": "96", "memory": "1Ti"}


def job(name, workers, size=WHOLE_NODE, **spec):
    return {**manifest(name, workers=workers, **size, **spec), "metadata": {"name": name, "namespace": NAMESPACE}}


def unpinned_pods(body):
    """The pods that we would create for the job, less the pin and the owner."""
    made = msgspec.convert({**body, "metadata": {**body["metadata"], "uid": body["metadata"]["name"]}}, GpuJob)
    made = replace(made, status=WorkloadStatus(epoch=1, nodes=("any",) * made.spec.workers))
    pods = [manifests.pod(made, rank, JOB_URL) for rank in range(made.spec.workers)]
    for pod in pods:
        del pod["spec"]["affinity"], pod["metadata"]["ownerReferences"]
    return pods


def batch_job(body):
    (pod,) = unpinned_pods(body)
    metadata = {"annotations": pod["metadata"]["annotations"]}
    return {"metadata": body["metadata"], "spec": {"template": {"metadata": metadata, "spec": pod["spec"]}}}


def is_bound(pod):
    return pod.spec.node_name


def has_succeeded(job):
    if isinstance(job, GpuJob):
        return job.status.phase is WorkloadPhase.SUCCEEDED
    return condition(job.status.conditions, "Complete").status == "True"


class Arrivals:
    """When each object of a store was first seen to have `arrived`."""

    def __init__(self, store, arrived):
        self.at = {}
        store.listen(lambda _, new: new and arrived(new) and self.at.setdefault(new.key, time.perf_counter()))

    def submit(self, client, resource, bodies, count):
        """When the first was submitted, and when the last of so many more had arrived."""
        wanted, began = len(self.at) + count, time.perf_counter()
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda body: client.create(resource, body), bodies))
        until(lambda: len(self.at) >= wanted, PATIENCE)
        return began, max(self.at.values(), default=began)


@contextmanager
def running_pods(client):
    """Report each bound pod as running, and as succeeded RUN_SECONDS later."""
    started = {}

    def report(key):
        now = format_timestamp(time.time())
        if over := key in started:
            state = {"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": started[key], "finishedAt": now}}
        else:
            state = {"running": {"startedAt": now}}
        container = {"name": "worker", "image": "gpu-check:1", "imageID": "", "ready": not over, "restartCount": 0}
        status = {
            "phase": "Succeeded" if over else "Running",
            "startTime": started.setdefault(key, now),
            "containerStatuses": [{**container, "state": state}],
        }
        client.patch(PODS, key, {"status": status}, "status")
        return None if over else RUN_SECONDS

    kubelets = Controller("kubelets", report, lambda: True, THREADS)
    with watching(client, PODS) as pods:
        pods.listen(lambda old, new: new and is_bound(new) and not (old and is_bound(old)) and kubelets.add(new.key))
        kubelets.start()
        try:
            yield
        finally:
            kubelets.stop()


@contextmanager
def gpucloud_up(plane, state):
    """The console's processes by name and the address of the worker's metrics, once the worker leads."""
    shutil.rmtree(state, ignore_errors=True)
    port = free_port()
    settings = {"installation_id": rig.INSTALLATION_ID, "job_url": JOB_URL, "worker_probe_port": port}
    with Console(state, "--kubeconfig", plane.kubeconfig, **settings) as console:

        def serving():
            summary = console.feed("summary")["items"]
            return summary["cluster"]["leader"] and summary["nodes"]["Up"] == summary["nodes"]["total"]

        until(serving, PATIENCE)
        yield processes_in(state), f"http://{LOOPBACK}:{port}/metrics"


def timed(plane, resource, jobs, to_the_end):
    """The seconds until the pods of all jobs but the first are bound, or until those jobs have succeeded."""
    client = Client(Client.connect(str(plane.kubeconfig)).connection, timeout=120)
    with ExitStack() as stack:
        processes, metrics = {}, None
        if resource is GPU_JOBS:
            processes, metrics = stack.enter_context(gpucloud_up(plane, plane.directory.with_name("state")))
        spending = Spending(client, processes_in(plane.directory) | processes, metrics)
        if to_the_end:
            stack.enter_context(running_pods(client))
            arrivals = Arrivals(stack.enter_context(watching(client, resource)), has_succeeded)
        else:
            arrivals = Arrivals(stack.enter_context(watching(client, PODS)), is_bound)
        arrivals.submit(client, resource, bodies_of(jobs[:1], resource), pods_in(jobs[:1]))
        bodies, pods = bodies_of(jobs[1:], resource), pods_in(jobs[1:])
        with spending.printed(pods):
            began, ended = arrivals.submit(client, resource, bodies, pods)
            name = {"GpuJob": "gpucloud", "Pod": "kube-scheduler alone", "Job": "batch Jobs"}[resource.kind]
            print(f"  {name}: {ended - began:.1f} s, {pods / (ended - began):,.0f} pods a second", flush=True)
    return ended - began


def bodies_of(jobs, resource):
    if resource is PODS:
        return [pod for body in jobs for pod in unpinned_pods(body)]
    return jobs if resource is GPU_JOBS else list(map(batch_job, jobs))


def pods_in(jobs):
    return sum(body["spec"]["workers"] for body in jobs)


def compare(cluster, case, jobs, targets, *, ours_only):
    to_the_end = case == "singles"
    workers = jobs[0]["spec"]["workers"]
    print(f"{case}: {len(jobs):,} jobs of {workers:,}", flush=True)
    jobs = [{**jobs[0], "metadata": {"name": "warm", "namespace": NAMESPACE}}, *jobs]
    seconds = []
    for resource in (GPU_JOBS, BATCH_JOBS if to_the_end else PODS)[: 1 if ours_only else 2]:
        with cluster.copy() as plane:
            seconds.append(timed(plane, resource, jobs, to_the_end))
    if not ours_only:
        targets.at_least(f"{case}, pods a second", seconds[1] / seconds[0], 1 if to_the_end else TIMES_THE_RATE)


@dataclass(frozen=True)
class Decision:
    start: Admission
    snapshot_seconds: float
    seconds: float
    at: float


@contextmanager
def timed_decisions(runtime):
    """The decision on each job by its name, taken from the live loop."""
    decisions, taken = {}, []
    real_snapshot, real_cycle = runtime.scheduler_cache.snapshot, controller.cycle

    def snapshot(*arguments):
        began = time.perf_counter()
        result = real_snapshot(*arguments)
        taken[:] = began, time.perf_counter()
        return result

    def cycle(*arguments):
        decided = real_cycle(*arguments)
        (began, copied), now = taken, time.perf_counter()
        for start in decided.admissions:
            decisions.setdefault(start.workload.id.partition("/")[2], Decision(start, copied - began, now - began, now))
        return decided

    with patch.object(runtime.scheduler_cache, "snapshot", snapshot), patch.object(controller, "cycle", cycle):
        yield decisions


def live_decisions(client, machines, jobs, gang):
    """The seconds for the gang to bind, and the two decisions."""
    runtime = Manager(client, Config(installation_id=rig.INSTALLATION_ID))
    runtime.start()
    try:
        until(lambda: runtime.elector.leading, PATIENCE)
        until(lambda: all(runtime.cluster.liveness(each.name) == "Up" for each in machines), PATIENCE)
        bindings = Arrivals(runtime.cluster.pods.store, is_bound)
        with timed_decisions(runtime) as decisions:
            bindings.submit(client, GPU_JOBS, jobs, pods_in(jobs))
            _, gang_bound = bindings.submit(client, GPU_JOBS, [job("gang", gang)], gang)
            rest = [job(f"single-{n}", 1) for n in range(len(machines) - pods_in(jobs) - gang)]
            bindings.submit(client, GPU_JOBS, rest, len(rest))
            client.create(GPU_JOBS, job("urgent", gang, priority=10))
            until(lambda: "urgent" in decisions, PATIENCE)
    finally:
        runtime.stop()
    return gang_bound - decisions["gang"].at, decisions["gang"], decisions["urgent"]


def among_small_jobs(nodes, gang):
    full, began = with_gang(nodes, 1, gang, priority=10), time.perf_counter()
    state, copied = full.copy(), time.perf_counter()
    (start,), now = controller.cycle(state, NOW).admissions, time.perf_counter()
    return Decision(start, copied - began, now - began, now)


def decide(cluster, machines, jobs, gang, targets):
    with cluster.copy() as plane:
        binding, *decisions = live_decisions(Client(plane.client.connection, timeout=120), machines, jobs, gang)
    print(f"decisions: a gang of {gang:,} workers is bound in {binding:.2f} s")
    decisions.append(among_small_jobs(len(machines), gang))
    for name, each in zip(("on free nodes", "by preemption", "by preemption of small jobs"), decisions, strict=True):
        victims = [victim.workload.gang.workers for victim in each.start.victims]
        print(
            f"  decided {name} in {1000 * each.seconds:,.0f} ms, {1000 * each.snapshot_seconds:,.0f} of them for the "
            f"snapshot; {len(victims):,} victims with {sum(victims):,} workers"
        )
        targets.at_most(f"deciding {name}, against binding", each.seconds / binding, SHARE_OF_BINDING)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--nodes", type=int, default=5000, help="the work is scaled to them; default: %(default)s")
    parser.add_argument("--ours-only", action="store_true", help="leave out the other side, as when profiling")
    parser.add_argument("--directory", type=Path, help="keep the cluster's nodes here, for the next run")
    args, targets = parser.parse_args(), Targets()
    if unknown := set(args.cases).difference(CASES):
        parser.error(f"there is no case {min(unknown)}; the cases are {', '.join(CASES)}")
    if args.nodes < 500:
        parser.error("--nodes must be at least 500")
    machines = parse_fleet(f"{args.nodes}x8").machines

    def scaled(count):
        return count * args.nodes // 5000

    shapes = {"gangs": (100, 20, ONE_GPU), "whole": (64, 64, WHOLE_NODE), "singles": (2000, 1, ONE_GPU)}
    work = {case: [job(f"job-{n}", *shape) for n in range(scaled(count))] for case, (count, *shape) in shapes.items()}
    with tempfile.TemporaryDirectory() as temporary:
        cluster = SavedCluster((args.directory or Path(temporary)).absolute(), machines)
        for case in args.cases or CASES:
            if case == "decisions":
                decide(cluster, machines, work["whole"], scaled(512), targets)
            else:
                compare(cluster, case, work[case], targets, ours_only=args.ours_only)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
