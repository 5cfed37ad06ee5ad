"""Checks the places of the jobs that are already running when a trace begins."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from controllers.scheduling.core.model import GPU
from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.trace import TraceJob


def with_possible_starts(jobs: Sequence[TraceJob], nodes: Sequence[ListedNode]) -> list[TraceJob]:
    """The jobs, of which any whose nodes are not listed, or have no room left, waits in line instead."""
    free = {node.name: {GPU: node.gpus, "cpu": node.cpu_milli, "memory": node.memory_mib * 2**20} for node in nodes}
    began = min((job.submitted for job in jobs), default=0.0)

    def take(job: TraceJob) -> bool:
        if job.submitted > began or len(job.running_on) != job.gang.workers or not free.keys() >= {*job.running_on}:
            return False
        wanted = [
            (free[node], resource, workers * units)
            for node, workers in Counter(job.running_on).items()
            for resource, units in job.gang.main.request
            if resource in free[node]
        ]
        if any(left[resource] < units for left, resource, units in wanted):
            return False
        for left, resource, units in wanted:
            left[resource] -= units
        return True

    return [job if not job.running_on or take(job) else replace(job, running_on=()) for job in jobs]
