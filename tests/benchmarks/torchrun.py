"""Whether the right rank is named when real PyTorch training fails or hangs, and what the reporter costs.

GPUCLOUD_TORCHRUN=/path/to/torchrun python -m tests.benchmarks.torchrun [--runs 20] [--seed 0] [--workers 4]

A lab that runs commands is given one GpuJob at a time: torchrun with DistributedDataParallel on 4 ranks over gloo, with
`injectReporter` and a script that knows nothing of gpucloud. In each run a random rank meets a random fault at a random
step. It raises, gets SIGKILL, sleeps in its data loader, or skips a collective. A skipped barrier hangs the gang, and a
skipped all-reduce makes gloo abort some other rank, so half of the skips are of each. Once the job is shown as
stalled, it is given `hangSeconds`, which ends the attempt. A run is wrong if the stall or the attempt names another
rank or worker, right if the attempt names this rank, and otherwise unknown.

One more run has no fault. Its ranks measure the CPU time of the reporter's thread and hook, all of which is taken to
delay the step. The hook runs once a step, so it is divided by the steps' CPU time, as if they waited for nothing. The
thread runs by the clock, however few steps a busy machine allows, so it is divided by the elapsed time.

torchrun's store listens on every address, so the benchmark moves into a network namespace that has only loopback.
"""

import argparse
import os
import random
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from controllers.api.gpujob import GPU_JOBS
from controllers.jobs.status import stall_of
from tests.benchmarks.targets import Targets
from tests.commands.lab import lab_running
from tests.support.waiting import until

RANKS = 4
SCRIPT = Path(__file__).with_name("torchrun_job.py")
KINDS = {"exception": 2, "kill": 2, "sleep": 2, "skip-barrier": 1, "skip-all-reduce": 1}  # with their weights
PATIENCE = 600


def isolate():
    if not os.environ.get("TORCHRUN_ISOLATED"):
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", *sys.orig_argv]
        user = ["--map-root-user"] if os.geteuid() else []
        os.execvpe("unshare", ["unshare", *user, "--net", *inside], {**os.environ, "TORCHRUN_ISOLATED": "1"})


def submit(lab, name, torchrun, workers, *arguments):
    command = [torchrun, str(SCRIPT), *map(str, arguments)]
    lab.submit(name, command, workers=workers, gpus=RANKS // workers, injectReporter=True, checkpointGraceSeconds=2)


def run_to_its_end(lab, name, step):
    """The ended attempt, and the culprit that its stall showed, if it had one."""

    def stall_after_the_fault():  # a slow start can be a stall too
        row = lab.console.feed("rings")["items"].get(f"default/{name}") or {}
        return (row.get("measured") or {}).get("step", 0) >= step and row["stall"]

    def ended_or_stalled():
        status = lab.job(name).status
        return {"culprit": None} if status.finished else stall_of(status) and stall_after_the_fault()

    shown = until(ended_or_stalled, PATIENCE)["culprit"]
    lab.kube.patch(GPU_JOBS, f"default/{name}", {"spec": {"hangSeconds": 5}})
    return lab.finished(name).status.attempts[0], shown


def judge(attempt, shown, rank, workers):
    worker = rank * workers // RANKS
    named = [(attempt.culprit.worker, attempt.culprit.rank)] if attempt.culprit else []
    seen = [*named, *([(shown["worker"], shown["rank"])] if shown else [])]
    if any(each not in ((worker, rank), (worker, None)) for each in seen):
        return "wrong"
    return "right" if named and (named[0][1] == rank or workers == RANKS) else "unknown"


def standing_line(attempt):
    frames = (frame for group in attempt.stacks if group.culprit for each in group.threads[:1] for frame in each.frames)
    return next((f"; at line {each.line}: {each.code}" for each in frames if each.own), "")


def overhead(lab, torchrun, workers, seconds):
    """The share by which the reporter slows a step, on the rank where that is largest."""
    submit(lab, "healthy", torchrun, workers, "none", 0, 0, seconds)
    until(lambda: lab.job("healthy").status.finished, PATIENCE)
    logs = "".join(lab.log(lab.pod("healthy", worker)) for worker in range(workers))
    found = [list(map(float, each)) for each in re.findall(r"measured (\d+) (\S+) (\S+) (\S+) ([\d.]+)", logs)]
    assert len(found) == RANKS, logs
    assert "gpucloud:" not in logs, logs
    shares = []
    for steps, thread, hook, cpu, wall in found:
        shares.append(hook / (cpu - thread - hook) + thread / wall)
        print(
            f"{steps:.0f} steps of {1000 * wall / steps:.1f} ms, with {1000 * cpu / steps:.1f} ms of CPU. "
            f"The hook took {10**6 * hook / steps:.0f} µs of each, "
            f"and the thread {1000 * thread / wall:.2f} ms a second: "
            f"together {(hook + thread) / cpu:.2%} of the rank's CPU time"
        )
    return max(shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, choices=(1, 2, 4), default=4, help="the pods that share the 4 ranks")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, help="one run of each of these, instead of random ones")
    parser.add_argument("--seconds", type=int, default=60, help="of the run that times the reporter, or 0 for none")
    args = parser.parse_args()
    if not (torchrun := shutil.which(os.environ.get("GPUCLOUD_TORCHRUN", "torchrun"))):
        raise SystemExit("Set GPUCLOUD_TORCHRUN to the torchrun of an installation of PyTorch.")
    torchrun = str(Path(torchrun).absolute())
    isolate()
    chance, targets, tally = random.Random(args.seed), Targets(), Counter()
    kinds = args.kinds or chance.choices(list(KINDS), KINDS.values(), k=args.runs)
    fleet = f"{args.workers}x{RANKS // args.workers}"
    with tempfile.TemporaryDirectory() as tmp, lab_running(Path(tmp) / "s", "--fleet", fleet, "--run-commands") as lab:
        for number, kind in enumerate(kinds):
            name, rank, step = f"run-{number}", chance.randrange(RANKS), chance.randrange(20, 200)
            submit(lab, name, torchrun, args.workers, kind, rank, step, 0)
            attempt, shown = run_to_its_end(lab, name, step)
            tally[verdict := judge(attempt, shown, rank, args.workers)] += 1
            print(f"{verdict:7} {kind} on rank {rank}: {attempt.message}{standing_line(attempt)}", flush=True)
            lab.kube.delete(GPU_JOBS, lab.job(name))
        if args.seconds:
            share = overhead(lab, torchrun, args.workers, args.seconds)
            targets.at_most("The reporter slows a step by", 100 * share, 1, "%")
    if kinds:
        print(f"{tally['right']} right, {tally['unknown']} unknown, {tally['wrong']} wrong")
        targets.at_least("The right rank", 100 * tally["right"] / len(kinds), 95, "%")
        targets.at_most("A wrong rank", tally["wrong"], 0, " runs")
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
