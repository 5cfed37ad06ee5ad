"""Bounds how long time-sharing keeps a job out: the oldest overdue jobs go first, and give way to nobody.

What is a long wait depends on the backlog, since in order of arrival it would be long too. And in a long backlog every
long job is overdue, so seniors get only a share of the GPUs, or short jobs would wait as if nobody shared time.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.core.queues import may_start
from controllers.scheduling.core.state import SchedulingState, arrival

# A job is overdue once it has been out for ALLOWED_TURNS minimum run times in all, and BACKLOG_TURNS more for each
# time that the GPUs of the jobs that are out would fill those that are in use.
ALLOWED_TURNS = 12.0
BACKLOG_TURNS = 48.0
SENIOR_SHARE = 0.25
_ROUNDING = 1.0  # seconds, so that a job is overdue at the very moment that was foreseen for it


class Seniority(NamedTuple):
    seniors: frozenset[str] = frozenset()
    next_overdue: float = math.inf


class _Member(NamedTuple):
    """A job that has been out."""

    workload: WorkloadInfo
    gpus: float
    out: float  # seconds in all
    waiting: bool


def seniority(state: SchedulingState, now: float) -> Seniority:
    seniors = []
    next_overdue = math.inf
    for (queue, priority), members in _members(state, now).items():
        held = float(sum(state.charges[key] for key in state.tiers.get((queue, priority), ())))
        out = sum(each.gpus for each in members if each.waiting)
        allowed = state.quota(queue).turn_seconds * (ALLOWED_TURNS + BACKLOG_TURNS * out / (held or out or 1))
        overdue = {each.workload.id: each for each in members if each.out >= allowed - _ROUNDING}
        coming = (now + allowed - each.out for each in members if each.waiting and each.workload.id not in overdue)
        next_overdue = min([next_overdue, *coming])
        left = SENIOR_SHARE * held
        for member in sorted(overdue.values(), key=lambda each: arrival(each.workload)):
            seniors.append(member.workload.id)
            if (left := left - member.gpus) <= 0:
                break
    return Seniority(frozenset(seniors), next_overdue)


def _members(state: SchedulingState, now: float) -> dict[tuple[str, int], list[_Member]]:
    """By queue and priority."""
    members: dict[tuple[str, int], list[_Member]] = defaultdict(list)
    if not (sharing := {name for name, each in state.queues.items() if each.turn_seconds}):
        return members
    for tier in (each for each in state.tiers if each[0] in sharing):
        for key, running in state.tiers[tier].items():
            if service := running.workload.service:
                out = running.began - service.out_since
                members[tier].append(_Member(running.workload, float(state.charges[key]), out, waiting=False))
    for line in state.lines.values():
        head = line[0]
        if (service := head.service) and head.queue in sharing and may_start(head, state):
            gpus, out = float(state.charge(head)), now - service.out_since
            members[head.queue, head.priority] += (_Member(each, gpus, out, waiting=True) for each in line)
    return members
