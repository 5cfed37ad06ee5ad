"""The rows of the `queues` and `headroom` feeds."""

from collections.abc import Callable, Iterable, Mapping
from math import ceil

import msgspec
from msgspec.structs import asdict

from controllers.actions.objects import version_of
from controllers.api.gpuqueue import GpuQueue, QueueSpec
from controllers.api.workload import DEFAULT_QUEUE
from controllers.scheduling.core.state import SchedulingState, arrival
from controllers.util.cards import Holding
from dashboard.feeds.registry import Row

KEYS_IN_BRIEF = 40


class QueueRow(QueueSpec, frozen=True, kw_only=True, omit_defaults=False):
    """Every field of the queue's spec, and the work that is in the queue."""

    exists: bool
    version: str  # of its GpuQueue, as an edit names it; empty if it has none
    used: int  # `counted`, rounded up
    counted: float  # the GPUs that count against its quota
    foreign: float  # the GPUs that its namespaces hold through other schedulers
    default_for: list[str]  # those namespaces
    waiting: list[str]  # in the scheduler's order
    positions: list[int]  # of those; it is empty unless an array stands for several
    blocked: list[str]  # cannot run as things are
    admitted: list[str]


class HeadroomRow(Row):
    total: int  # GPUs
    workers: dict[int, int]  # by the GPUs of one worker, the most workers that would start now


def shorten_queue_row(row: bytes) -> bytes:
    """The row with only the first keys of each list, and with `counts` of them all."""
    fields = msgspec.json.decode(row)
    counts = {name: len(fields[name]) for name in ("waiting", "blocked", "admitted")}
    first = {name: fields[name][:KEYS_IN_BRIEF] for name in (*counts, "positions") if name in fields}
    return msgspec.json.encode({**fields, **first, "counts": counts})


def queue_rows(
    state: SchedulingState,
    queues: Iterable[GpuQueue],
    positions: Mapping[str, int],
    listed_as: Callable[[str], str],
    teams: Mapping[str, list[str]],
) -> dict[str, QueueRow]:
    """A row for each GpuQueue, for the default queue, and for any other name that a namespace or unfinished work gives.

    `positions` has the place in its queue of each workload that could run. `listed_as` gives the key that stands for
    a workload, which for a copy is its array's. Each list has a key once, in the first of its places.
    `teams` has the namespaces whose label names each queue.
    """
    # The spec and its version come from one object, so that an edit is conditional on what was shown.
    objects = {queue.name: queue for queue in queues}
    named_by_work = {line[0].queue for line in state.lines.values()} | {queue for queue, _ in state.tiers}
    rows = {
        name: QueueRow(
            **asdict(objects[name].spec if name in objects else state.quota(name)),
            exists=state.has_queue(name),
            version=version_of(objects[name]) if name in objects else "",
            used=ceil(state.usage[name]),
            counted=float(state.usage[name]),
            foreign=float(state.foreign.get(name, Holding()).cards),
            default_for=teams.get(name, []),
            waiting=[],
            positions=[],
            blocked=[],
            admitted=[],
        )
        for name in {DEFAULT_QUEUE, *objects, *named_by_work, *teams}
    }
    for workload in sorted(state.waiting(), key=lambda workload: (positions.get(workload.id, 0), arrival(workload))):
        row = rows[workload.queue]
        (row.waiting if workload.id in positions else row.blocked).append(listed_as(workload.id))
    for workload_id, running in sorted(state.running.items()):
        rows[running.workload.queue].admitted.append(listed_as(workload_id))
    for row in rows.values():
        firsts = {key: place for place, key in reversed(list(enumerate(row.waiting, 1)))}
        if len(firsts) < len(row.waiting):
            row.positions.extend(sorted(firsts.values()))
        for keys in (row.waiting, row.blocked, row.admitted):
            keys[:] = dict.fromkeys(keys)
    return rows
