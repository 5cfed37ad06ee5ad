"""What the demo, gpuctl and `up` cost, beside the first release: `python -m tests.benchmarks.lightness`.

That release is taken out of git, and both sides run with this Python, these packages and their default settings.

- Both demos start from nothing and run at the same time, with no page open, so whatever disturbs one disturbs both.
  After `--settle` seconds, each process's CPU time is read over `--seconds`.
- `gpuctl jobs -A` of each side lists the jobs of this checkout's demo, in turns. Its CPU time is the median of
  `--commands` runs. The release can only use a kubeconfig, so the console's figure is set against that too.
- With both stopped, each side is started again on its state directory, in turns and alone. The time runs from
  the command to `ready.json`, and is the median of `--starts` starts.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from compileall import compile_dir
from pathlib import Path
from statistics import median

import psutil

from tests.benchmarks.targets import Targets
from tests.support.releases import CHECKOUT, gpucloud_in, python_in, unpack
from tests.support.running import Console, environment

RELEASE = "e89ab3c"
OURS = ("worker", "machines")
SHOWN = (*OURS, "web", "redis", "kube-apiserver", "etcd", "kube-controller-manager", "kube-scheduler")
GPUCTL = ("-c", "import sys; from controllers.cli.main import main; sys.exit(main())")


def cpu_seconds(demo):
    return {name: sum(psutil.Process(demo.pid(name)).cpu_times()[:2]) for name in SHOWN}


def demo_cpu(demos, seconds, targets):
    before = [cpu_seconds(demo) for demo in demos]
    time.sleep(seconds)
    old, new = (
        {name: (spent - began[name]) / seconds for name, spent in cpu_seconds(demo).items()}
        for demo, began in zip(demos, before, strict=True)
    )
    for name in SHOWN:
        print(f"{name}: {old[name]:.3f} of a core in the release, {new[name]:.3f} now")
    print(f"in all: {sum(old.values()):.3f} in the release, {sum(new.values()):.3f} now")
    for side, demo in zip(("the release", "this checkout"), demos, strict=True):
        nodes, jobs = (len(demo.feed(name)["items"]) for name in ("nodes", "jobs"))
        print(f"{side} has {nodes} nodes and {jobs} jobs")
    ratio = sum(new[name] for name in OURS) / sum(old[name] for name in OURS)
    targets.at_most("the CPU of the worker and the simulated machines", ratio, 0.5)


def command_seconds(code, directory, *flags, **settings):
    variables = environment(login_file=directory / "no-login", **settings) | {"KUBECONFIG": str(directory / "none")}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    table = subprocess.check_output([*python_in(code), *GPUCTL, "jobs", "-A", *flags], cwd=code, env=variables)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert table.count(b"\n") > 10, table
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def gpuctl_cpu(release, demo, runs, targets):
    direct = (demo.state, "--kubeconfig", demo.ready["kubeconfig"])
    rounds = [
        (
            command_seconds(release, *direct),
            command_seconds(CHECKOUT, *direct),
            command_seconds(CHECKOUT, demo.state, url=demo.url, token=demo.token),
        )
        for _ in range(runs)
    ]
    old, new, through_console = map(median, zip(*rounds, strict=True))
    print(f"gpuctl jobs: {old:.3f} s in the release, {new:.3f} s now, {through_console:.3f} s through the console")
    targets.at_most("the CPU of gpuctl jobs, through a kubeconfig", new / old, 0.4)
    targets.at_most("the CPU of gpuctl jobs, through the console", through_console / old, 0.4)


def start_seconds(demo):
    began = time.time()
    with demo:
        return (demo.state / "ready.json").stat().st_mtime - began


def second_up(demos, starts, targets):
    old, new = zip(*([start_seconds(demo) for demo in demos] for _ in range(starts)), strict=True)
    for side, seconds in (("in the release", old), ("now", new)):
        print(f"up again {side}: {', '.join(f'{each:.1f}' for each in seconds)} s")
    targets.at_most("the time of a second up", median(new) / median(old), 0.6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settle", type=int, default=45)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--commands", type=int, default=7)
    parser.add_argument("--starts", type=int, default=3)
    args, targets = parser.parse_args(), Targets()
    with tempfile.TemporaryDirectory() as name:
        release = unpack(RELEASE, Path(name) / "release")
        demos = []
        for code in (release, CHECKOUT):
            for package in ("controllers", "dashboard"):
                compile_dir(code / package, quiet=1)
            demos.append(Console(Path(name) / f"state-{len(demos)}", program=gpucloud_in(code), cwd=code))
        with demos[0], demos[1]:
            time.sleep(args.settle)
            demo_cpu(demos, args.seconds, targets)
            gpuctl_cpu(release, demos[1], args.commands, targets)
        if args.starts:
            second_up(demos, args.starts, targets)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
