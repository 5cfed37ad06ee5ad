"""How close a replay with nothing changed comes to a recorded run: `python -m tests.benchmarks.what_if`.

Three teams with quotas and priorities overload a lab, which is then left to drain. The real waits are read from the
jobs' statuses in the cluster. The replay knows only what the console recorded, and is run as the What if page runs it,
and again by `gpuctl trace export` and `gpuctl replay`.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from controllers.api.gpujob import GPU_JOBS
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.kube.client import Client
from controllers.kube.clock import parse_timestamp
from controllers.kube.resources import NAMESPACES, NODES
from controllers.util.times import rfc3339
from tests.benchmarks.targets import Targets
from tests.support.builders import Team
from tests.support.running import Console, environment
from tests.support.waiting import until

GPUS = 64
QUEUES = {
    "research": {"guaranteed": 28, "weight": 2},
    "vision": {"guaranteed": 16},
    "speech": {"guaranteed": 8, "limit": 24},
}
SIZES = {(1, 1): 3, (1, 2): 2, (1, 4): 3, (1, 8): 2, (2, 8): 1}  # workers and each one's GPUs, with a weight
SECONDS = (5, 20)
PRIORITIES = {0: 7, 10: 2, 100: 1}
PATIENCE = 300


def arrivals(seed, seconds, load):
    chance = random.Random(seed)
    mean_gpus = sum(workers * gpus * weight for (workers, gpus), weight in SIZES.items()) / sum(SIZES.values())
    at = 0.0
    while (at := at + chance.expovariate(load * GPUS / (mean_gpus * fmean(SECONDS)))) < seconds:
        (workers, gpus), priority = (chance.choices([*each], [*each.values()])[0] for each in (SIZES, PRIORITIES))
        command = ["sleep", str(chance.randint(*SECONDS))]
        yield at, chance.choice([*QUEUES]), {"workers": workers, "gpus": gpus, "priority": priority, "command": command}


def run(kube, seed, args):
    """Returns the jobs once all have finished."""
    began = time.monotonic()
    for number, (at, team, spec) in enumerate(arrivals(seed, args.seconds, args.load)):
        time.sleep(max(0, began + at - time.monotonic()))
        Team(kube, team).submit(f"seed-{seed}-{number}", queue=team, **spec)

    def finished():
        time.sleep(2)
        jobs = [job for job in kube.list(GPU_JOBS) if job.name.startswith(f"seed-{seed}-")]
        return all(job.status.finished for job in jobs) and jobs

    return until(finished, PATIENCE)


def waits(job):
    """Its time in line, and its time to completion less its duration. A preempted `sleep` begins again."""
    *preempted, last = job.status.attempts
    whole = parse_timestamp(last.admitted_at) - parse_timestamp(job.metadata.creation_timestamp)
    return whole - sum(parse_timestamp(each.ended_at) - parse_timestamp(each.admitted_at) for each in preempted), whole


def on_the_page(console, period):
    started = console.request("POST", "/api/v1/what-if", period)
    assert started.status == 202, started.data

    def ended():
        time.sleep(0.5)
        found = console.request("GET", f"/api/v1/what-if/{started.json()['id']}").json()
        return found["state"] not in ("Queued", "Running") and found

    found = until(ended, PATIENCE)
    assert found["result"], found["message"]
    return found["result"]


def by_gpuctl(console, period, directory):
    def gpuctl(*words):
        argv = [sys.executable, "-c", "import sys, controllers.cli.main as m; sys.exit(m.main())", *map(str, words)]
        settings = environment(url=console.url, token=console.token)
        return subprocess.run(argv, env=settings, check=True, capture_output=True, text=True).stdout

    gpuctl("trace", "export", directory, "--from", period["from"])
    return json.loads(gpuctl("replay", directory, "-o", "json"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2], help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=60, help="of arrivals; default: %(default)s")
    parser.add_argument("--load", type=float, default=1.4, help="the work that arrives, over the GPUs; default: 1.4")
    parser.add_argument("--keep", type=Path, help="export each seed's trace under this directory")
    args = parser.parse_args()
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch, Console(Path(scratch) / "state", "--fleet", "8x8") as console:
        kube = Client.connect(console.ready["kubeconfig"])
        for team, spec in QUEUES.items():
            kube.create(NAMESPACES, {"metadata": {"name": team}})
            kube.create(GPU_QUEUES, {"metadata": {"name": team}, "spec": spec})
        until(lambda: not any(node.spec.taints for node in kube.list(NODES)), PATIENCE)
        for seed in args.seeds:
            period = {"from": rfc3339(time.time() - 1)}
            jobs = run(kube, seed, args)
            time.sleep(2)  # for the record to catch up
            in_line, whole = map(fmean, zip(*map(waits, jobs), strict=True))
            page = on_the_page(console, period)
            replayed = by_gpuctl(console, period, (args.keep or Path(scratch)) / f"seed-{seed}")["meanWaitSeconds"]
            recorded, unchanged = page["recorded"], page["unchanged"]
            assert recorded["jobs"] == len(jobs)
            print(
                f"Seed {seed}: {len(jobs)} jobs. Mean time in line: {in_line:.2f} s in the cluster, "
                f"{recorded['meanWaitSeconds']} s recorded, {unchanged['meanWaitSeconds']} s replayed. Preemptions: "
                f"{recorded['preemptions']} recorded, {unchanged['preemptions']} replayed. "
                f"With repeated work: {whole:.2f} s in the cluster, {replayed} s by gpuctl."
            )
            targets.at_most("  the page's error", 100 * abs(unchanged["meanWaitSeconds"] / in_line - 1), 10, "%")
            targets.at_most("  gpuctl's error", 100 * abs(replayed / whole - 1), 10, "%")
    sys.exit(targets.exit_code)


if __name__ == "__main__":
    main()
