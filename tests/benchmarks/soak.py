"""Memory over two hours at 5,000 nodes: `python -m tests.benchmarks.soak`.

Twenty pods change each second, a gang is submitted every 10 s and deleted a minute later, and a GPU fails every minute.
The Fleet page and a wall that turns through its scenes stay open. Memory is read every 30 s, the pages' after a
collection. Whatever still grows in the second half is a leak. The worker keeps some things for an hour, so a shorter
run can take their warm-up for one.
"""

import argparse
import itertools
import sys
import time
from collections import defaultdict

import psutil

from controllers.api.gpujob import GPU_JOBS
from controllers.kube.resources import NODES
from controllers.lab.simulators.faults.injector import INJECT
from tests.benchmarks.growth import growth
from tests.benchmarks.large import add_state_option, lab_of
from tests.benchmarks.scale import SCREEN
from tests.benchmarks.targets import Targets
from tests.pages.visitor import chromium, log_in, never_reloaded
from tests.support.builders import Team

STEP_SECONDS, STEPS_A_READING, CHANGES_A_SECOND = 10, 3, 20
LEAST_MINUTES = 2  # two readings in each half


def readings(lab, browser, sessions):
    for name in ("worker", "web", "redis"):
        yield f"{name}, MB", lab.megabytes(name)
    for name, session in sessions.items():
        session.send("HeapProfiler.collectGarbage")
        yield f"{name}'s heap, MB", session.send("Runtime.getHeapUsage")["usedSize"] / 1e6
        yield f"{name}'s DOM nodes", session.send("Memory.getDOMCounters")["nodes"]
    processes = browser.send("SystemInfo.getProcessInfo")["processInfo"]
    yield "Chromium, MB", sum(psutil.Process(each["id"]).memory_full_info().pss for each in processes) / 1e6


def soak(lab, minutes):
    team, series, broken = Team(lab.kube, "default"), defaultdict(list), itertools.cycle(lab.nodes[::37])
    with chromium() as browser, lab.churn(CHANGES_A_SECOND):
        login, pages = log_in(browser, lab.console.manage("login_link")), {}
        for name, path in (("the Fleet page", "/"), ("the wall", "/wall/?seconds=10")):
            pages[name] = browser.new_context(storage_state=login, viewport=SCREEN).new_page()
            pages[name].goto(lab.console.url + path)
            pages[name].evaluate("window.firstLoad = true")
        sessions = {name: page.context.new_cdp_session(page) for name, page in pages.items()}
        whole, began = browser.new_browser_cdp_session(), time.monotonic()
        pids = [lab.console.pid(name) for name in ("worker", "web")]
        name_of = f"job-{time.time():.0f}-{{}}".format  # a lab that is kept has the last jobs of the run before
        for step in range(60 * minutes // STEP_SECONDS):
            team.submit(name_of(step), workers=4, gpus=1, command=["sleep", "30"])
            if step >= 6:
                lab.kube.delete(GPU_JOBS, team.job(name_of(step - 6)))
            if step % 6 == 0:
                lab.kube.patch(NODES, next(broken), {"metadata": {"annotations": {INJECT: "off-bus"}}})
            time.sleep(max(0, began + (step + 1) * STEP_SECONDS - time.monotonic()))
            if (step + 1) % STEPS_A_READING == 0:
                for name, value in readings(lab, whole, sessions):
                    series[name].append(value)
                print(step * STEP_SECONDS + STEP_SECONDS, *(f"{each[-1]:.0f}" for each in series.values()), flush=True)
        assert never_reloaded(*pages.values()), "a page started afresh"
        assert pids == [lab.console.pid(name) for name in ("worker", "web")], "a server started afresh"
        assert all("Live" in page.locator("#page-status").inner_text() for page in pages.values())
    return series


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--minutes", type=int, default=120)
    add_state_option(parser)
    args, targets = parser.parse_args(), Targets()
    if args.minutes < LEAST_MINUTES:
        parser.error(f"--minutes must be at least {LEAST_MINUTES}")
    with lab_of(args.nodes, args.state) as lab:
        series = soak(lab, args.minutes)
    for name, values in series.items():
        found = growth(values, STEP_SECONDS * STEPS_A_READING, megabytes=name.endswith("MB"))
        what = f"{name}: {found.size:.1f}, {found.verdict}. Ten minutes add {found.early:.2f} at first, and then"
        targets.at_most(what, found.late, found.limit, "")
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
