"""How long jobs wait, against `first-free`: `python -m tests.benchmarks.waiting`.

Three of Microsoft's ITP traces are replayed on nodes of 8 GPUs in domains of 16 nodes, as `gpuctl replay` does it: by
the live scheduler's cycle with its default settings, by the same with time-sharing, and by `first-free`. A job of more
than 8 GPUs is a gang of 8-GPU workers. A job that is larger than the cluster is left out. No policy sees a duration. A
wait is a job's time to completion less its duration, and a gang is spread if its first nodes are in more than one
domain. The cases called `alike` are synthetic. Time is simulated, so the figures are the same on every run and every
machine.
"""

import argparse
import sys
from statistics import fmean, geometric_mean

from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.result import p95
from controllers.scheduling.replay.run import replay
from controllers.scheduling.replay.trace import read_jobs
from tests.benchmarks.targets import Targets, traces
from tests.scheduling.alike import ALIKE, alike_jobs

NODES = {"cluster01": 5, "cluster04": 80, "cluster06": 14}
ALIKE_NODES = 5
DOMAIN_NODES, LARGE = 16, 32
NAIVE, DEFAULT, SHARING = "first-free", "default", "time-sharing"
MEAN, MEAN_OF_LARGE, LONGEST = "mean wait", f"mean wait of {LARGE} GPUs and more", "longest wait"
SPREAD, LOST = "gangs spread over domains", "GPU time lost, %"
DEFAULT_ON_04 = {MEAN: 0.6, MEAN_OF_LARGE: 1.5, SPREAD: 0.5}  # the trace that its settings were chosen on
SHARING_AT_MOST = {MEAN: 1.1, LONGEST: 3.0}


def measure(nodes, jobs, policy, checkpoint_seconds):
    result = replay(nodes, jobs, policy, checkpoint_seconds=checkpoint_seconds)
    placed = result.placed
    finished = sum(not each.preempted for each in result.runs)
    if finished != len(jobs) - len(result.never_fit):
        raise SystemExit(f"{policy} finished only {finished:,} of {len(jobs):,} jobs.")
    waits = [each.wait for each in placed]
    return {
        "jobs that fit": finished,
        MEAN: fmean(waits),
        MEAN_OF_LARGE: fmean([each.wait for each in placed if each.job.gang.gpus >= LARGE] or [0]),
        "95th percentile wait": p95(waits),
        LONGEST: max(waits),
        SPREAD: sum(each.spread for each in placed),
        "preemptions": result.preemptions,
        LOST: result.lost_percent,
    }


def compare(case, size, checkpoint_seconds):
    """Each policy's figures, which it also prints."""
    nodes = [ListedNode(f"node-{n:05}", 8, "", 0, 0, f"rack-{n // DOMAIN_NODES:04}") for n in range(size)]
    jobs = alike_jobs(8 * size, *ALIKE[case]) if case in ALIKE else read_jobs(traces() / f"microsoft-itp/{case}.csv")
    figures = {policy: measure(nodes, jobs, policy, checkpoint_seconds) for policy in (NAIVE, DEFAULT, SHARING)}
    print(f"\n{case}: {len(jobs):,} jobs on {size:,} nodes; waits in seconds")
    print(f"{'':34}{NAIVE:>12}{DEFAULT:>12}{'ratio':>7}{SHARING:>14}{'ratio':>7}")
    for name, naive in figures[NAIVE].items():
        digits = 2 if name == LOST else 0
        ratios = {policy: f"{each[name] / naive:.2f}" if naive else "" for policy, each in figures.items()}
        print(
            f"{name:34}{naive:12,.{digits}f}{figures[DEFAULT][name]:12,.{digits}f}{ratios[DEFAULT]:>7}"
            f"{figures[SHARING][name]:14,.{digits}f}{ratios[SHARING]:>7}"
        )
    if not figures[NAIVE][MEAN]:
        raise SystemExit(f"There is nothing to compare: no job of {case} waits under {NAIVE}.")
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", action="append", help=f"may be repeated; default: {', '.join([*NODES, *ALIKE])}")
    parser.add_argument("--nodes", type=int, help="default: each trace's own number")
    parser.add_argument("--checkpoint-minutes", type=float, default=0, help="default: a job saves when told to stop")
    args, targets = parser.parse_args(), Targets()
    means = {}
    for case in args.trace or [*NODES, *ALIKE]:
        if not (size := args.nodes or (ALIKE_NODES if case in ALIKE else NODES.get(case))):
            parser.error(f"{case} needs --nodes")
        figures = compare(case, size, 60 * args.checkpoint_minutes)
        naive = figures[NAIVE]
        for name, bound in DEFAULT_ON_04.items() if (case, size) == ("cluster04", NODES["cluster04"]) else ():
            targets.at_most(f"{DEFAULT}, {name}", figures[DEFAULT][name] / naive[name], bound)
        for name, bound in SHARING_AT_MOST.items():
            targets.at_most(f"{SHARING}, {name}", figures[SHARING][name] / naive[name], bound)
        targets.at_most(f"{SHARING}, GPU time lost", figures[SHARING][LOST], 2, "%")
        means[case] = {policy: each[MEAN] / naive[MEAN] for policy, each in figures.items()}
    if means.keys() >= NODES.keys():
        default, sharing = (geometric_mean(means[case][policy] for case in NODES) for policy in (DEFAULT, SHARING))
        print(f"\n{DEFAULT}, geometric mean over the three clusters: {default:.2f}x")
        targets.at_most(f"{SHARING}, geometric mean over the three clusters", sharing, 0.45)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
