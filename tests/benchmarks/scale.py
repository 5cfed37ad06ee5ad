"""The whole product at 500 and at 5,000 nodes: `python -m tests.benchmarks.scale`.

`gpucloud up` runs a lab with four pods on each node, with telemetry and the record on. The control plane, the simulated
machines and Chromium, which draws without a GPU, share its cores. Our processes are the worker, the web server, Redis
and `up`. On two cores the lab alone leaves no room for a browser, or for 100 writes a second, so the pages are measured
again with the simulated machines paused, and the targets apply to that.

`--frames 500 5000` measures only the frame rates of the Fleet page and of the wall's map, with those paused.
"""

import argparse
import os
import signal
import statistics
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import chain
from urllib.parse import urlsplit

from tests.benchmarks.large import add_state_option, lab_of
from tests.benchmarks.targets import Targets
from tests.pages.visitor import chromium, log_in
from tests.support.builders import Team
from tests.support.proxy import LOOPBACK, Proxy
from tests.support.waiting import until

OURS = ("worker", "web", "redis", "up")
CHANGES_A_SECOND, QUIET_SECONDS, STILL_SECONDS, CHURN_SECONDS, LOADS = 100, 60, 5, 30, 5
SCREEN = {"width": 1920, "height": 1080}
# From the start of the navigation until the frame after the one in which the map was painted.
DRAWN = """window.drawn = new Promise((resolve) => {
  const done = () => resolve(performance.now());
  const look = () => requestAnimationFrame(document.querySelector(".domain canvas") ? done : look);
  look();
})"""
FRAMES = """(seconds) => new Promise((resolve) => {
  const [times, began] = [[], performance.now()];
  const count = () => {
    times.push((performance.now() - began) / 1000);
    return times.at(-1) < seconds ? requestAnimationFrame(count) : resolve(times);
  };
  requestAnimationFrame(count);
})"""
MEMORY, API_SERVER = "our memory, MB", "kube-apiserver's memory, MB"
DRAW, WIRE = "map drawn, slowest of 5, s", "a display receives, KB/s"
FPS, WORST, RATE = "frames a second while pods change", "frames in the worst second", "pod changes a second"
PAGES = {"Fleet": "/", "wall": "/wall/?scenes=fleet"}
LEAST_FPS = 50
COSTS = (RESTART, QUIET, CHANGE, START) = (
    "from a worker's start to fresh feeds, s",
    "CPU in a quiet minute, s",
    "CPU a second while pods change, s",
    "a gang of 16 from submission to running, s",
)


def servers(lab):
    os.kill(old := lab.console.pid("worker"), signal.SIGKILL)
    until(lambda: lab.console.pid("worker") != old)
    began, new = time.monotonic(), f"-{lab.console.pid('worker')}-"

    def publishing():
        return any(new in key and row["publishing"] for key, row in lab.console.feed("controllers")["items"].items())

    until(lambda: publishing() and not lab.console.feed("map?key=none")["stale"], 300)
    yield RESTART, time.monotonic() - began
    until(lab.settled, 600)
    before = lab.cpu_seconds(*OURS)
    time.sleep(QUIET_SECONDS)
    yield QUIET, lab.cpu_seconds(*OURS) - before
    team, began = Team(lab.kube, "default"), time.monotonic()
    team.start(workers=16, gpus=2, command=["sleep", "1"])
    yield START, time.monotonic() - began
    team.finished()


@contextmanager
def opened(browser, url, login=None):
    """A page whose map is drawn, in a context of its own so that nothing is cached."""
    with browser.new_context(storage_state=login, viewport=SCREEN) as context:
        context.add_init_script(DRAWN)
        (page := context.new_page()).goto(url)
        page.evaluate("drawn")
        yield page


def loads(lab, browser, login):
    times = []
    for _ in range(LOADS):
        with opened(browser, lab.console.url, login) as page:
            times.append(page.evaluate("drawn") / 1000)
    yield "map drawn, median of 5, s", statistics.median(times)
    yield DRAW, max(times)


def frame_rates(lab, browser, login):
    for name, path in PAGES.items():
        with opened(browser, lab.console.url + path, login) as page:
            yield (
                f"{name}: frames a second while it is quiet",
                len(page.evaluate(FRAMES, STILL_SECONDS)) / STILL_SECONDS,
            )
            with lab.churn(CHANGES_A_SECOND) as done:
                times = page.evaluate(FRAMES, CHURN_SECONDS)
                changes = len(done)
            frames = Counter(int(at) for at in times if at < CHURN_SECONDS)
            yield f"{name}: {RATE}", changes / CHURN_SECONDS
            yield f"{name}: {FPS}", frames.total() / CHURN_SECONDS
            yield f"{name}: {WORST}", min(frames[second] for second in range(CHURN_SECONDS))


def display(lab, browser):
    with Proxy(urlsplit(lab.console.url).port) as wire:
        url = f"http://{LOOPBACK}:{wire.port}{lab.display('map')}"
        with opened(browser, url), lab.churn(CHANGES_A_SECOND) as done:
            time.sleep(3)
            before = (wire.answered, len(done), lab.cpu_seconds(*OURS))
            time.sleep(CHURN_SECONDS)
            yield WIRE, (wire.answered - before[0]) / CHURN_SECONDS / 1000
            yield RATE, (len(done) - before[1]) / CHURN_SECONDS
            yield CHANGE, (lab.cpu_seconds(*OURS) - before[2]) / CHURN_SECONDS
            yield MEMORY, lab.megabytes(*OURS)
            yield API_SERVER, lab.megabytes("kube-apiserver")


def measure(lab, only_frames):
    print(f"{len(lab.nodes):,} nodes", flush=True)
    figures = {}
    with chromium() as browser:
        login = log_in(browser, lab.console.manage("login_link"))
        if not only_frames:
            figures |= shown(servers(lab))
            print("  with the whole lab on the browser's cores")
            shown(chain(loads(lab, browser, login), frame_rates(lab, browser, login)))
        print("  with the simulated machines, the controller manager and kube-scheduler paused")
        with lab.paused():
            figures |= shown(frame_rates(lab, browser, login))
            return figures if only_frames else figures | shown(chain(loads(lab, browser, login), display(lab, browser)))


def shown(figures):
    found = {}
    for name, found[name] in figures:
        print(f"    {name:50}{found[name]:10.2f}", flush=True)
    return found


def judge_frames(targets, nodes, figures):
    for page in PAGES:
        for name, least in ((FPS, LEAST_FPS), (WORST, LEAST_FPS), (RATE, 0.98 * CHANGES_A_SECOND)):
            targets.at_least(f"{nodes:,} nodes, {page}: {name}", figures[f"{page}: {name}"], least, "")


def judge_costs(targets, small, large):
    for name in (*COSTS, MEMORY):
        targets.at_most(f"ten times the fleet: {name}", large[name] / small[name], 10)
    for each in (small, large):
        targets.at_most("our memory over kube-apiserver's", each[MEMORY] / each[API_SERVER], 1)
    targets.at_most(DRAW, large[DRAW], 2, "")
    targets.at_least(f"a display: {RATE}", large[RATE], 0.98 * CHANGES_A_SECOND, "")
    targets.at_most(WIRE, large[WIRE], 20, "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="in the larger fleet; the smaller has a tenth of them")
    parser.add_argument("--frames", type=int, nargs="+", metavar="NODES", help="only the frame rate, at these sizes")
    add_state_option(parser)
    args, targets, figures = parser.parse_args(), Targets(), []
    for nodes in args.frames or (args.nodes // 10, args.nodes):
        with lab_of(nodes, args.state) as lab:
            figures.append(measure(lab, only_frames=bool(args.frames)))
        judge_frames(targets, nodes, figures[-1])
    if not args.frames:
        judge_costs(targets, *figures)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
