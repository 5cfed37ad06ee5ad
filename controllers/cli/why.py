"""`gpuctl why`: why a job or a group waits, or why its last attempt ended, from its status."""

import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from controllers.cli.adding import AddCommand
from controllers.cli.console import job_argument, job_key, jobs_for
from controllers.cli.idle import idle_note
from controllers.cli.output import show
from controllers.failures.wording import title_of
from controllers.jobs.status import STALLED
from controllers.kube.clock import parse_timestamp
from controllers.util.units import seconds_as_text
from controllers.util.words import count, duration, job_name, some


def commands(add: AddCommand) -> None:
    job_argument(add(why, "say why a job failed, or why it waits and when it will start"))


def why(args: Namespace) -> None:
    jobs = jobs_for(args)
    facts = jobs.why(job_key(args, jobs))
    show(args.output, facts, (), lines(facts, time.time()))


def lines(facts: dict[str, Any], now: float) -> Iterator[tuple[str, str]]:
    yield "Job", job_name(facts["job"]) + (f" ({facts['source']})" if facts["source"] else "")
    since = facts["stalledSince"]
    yield "State", ", ".join(dict.fromkeys(filter(None, [facts["phase"], STALLED if since else facts["reason"]])))
    yield "Why", facts["message"]
    if since:
        yield "Progress", f"none for {duration(now - parse_timestamp(since))} (since {since})"
    if failure := facts["failure"]:
        yield from failure_lines(
            failure, is_the_outcome=facts["phase"] == "Failed" and facts["reason"] == failure["reason"]
        )
    yield from (("Warning", each) for each in facts["warnings"])
    if idle := idle_note(facts["job"], facts, now):
        yield "Idle", idle
    yield "Queue", facts["queue"] + (f", position {facts['position']:,}" if facts["position"] else "")
    if seconds := facts.get("timeLimitSeconds"):  # an earlier release's console does not say
        yield "Time limit", seconds_as_text(seconds) + (f", until {facts['endsBy']}" if facts["endsBy"] else "")
    if facts["remedy"]:
        yield "Remedy", facts["remedy"]
    if at := facts["startsAt"]:
        left = parse_timestamp(at) - now
        yield "Starts", f"{f'in about {duration(left)}' if left >= 1 else 'any moment now'} ({at})"
        yield "Based on", facts["basis"]
    elif facts["basis"]:
        yield "Starts", f"unknown: {facts['basis']}"
    if preemption := facts["preemption"]:
        notice = f"given at {preemption['noticedAt']}" if preemption["noticedAt"] else "not given yet"
        victims = some([job_name(each) for each in preemption["victims"]], 5)
        yield "Preempts", f"{victims}; notice of up to {preemption['graceSeconds']} s, {notice}"
    if nodes := facts["nodes"]:
        yield "Nodes", f"{count(len(nodes), 'worker')} on {some(list(dict.fromkeys(nodes)), 8)}"
    if ring := facts["ring"]:
        link = f"{ring['slowestLink']}, {ring['bytesPerSecond'] / 1e9:g} GB/s{', assumed' * ring['assumed']}"
        yield "All-reduce", f"{ring['seconds']:g} s for {ring['gradientBytes'] / 1e9:g} GB, modelled ({link})"
    if not facts["requeueable"]:
        yield "Note", "these are bare pods, which cannot be requeued if they are preempted"


def failure_lines(failure: dict[str, Any], *, is_the_outcome: bool) -> Iterator[tuple[str, str]]:
    if not is_the_outcome:
        yield f"Epoch {failure['epoch']}", failure["message"]
    elif failure["kind"]:
        yield "Cause", title_of(failure["kind"])
    if (culprit := failure["culprit"]) and not culprit["fromNode"]:
        rank = "" if culprit["rank"] in (None, culprit["worker"]) else f"rank {culprit['rank']} of "
        yield "Culprit", f"{rank}worker {culprit['worker']} on {culprit['node']}"
    yield from ((" " if n else "Evidence", each["text"]) for n, each in enumerate(failure["evidence"]))
    yield from ((" " if n else "Log", line) for n, line in enumerate((failure["excerpt"] or "").splitlines()))
