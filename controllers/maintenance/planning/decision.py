"""One step of a rolling maintenance. It keeps nothing between calls, so a new leader decides the same."""

import math
from collections.abc import Iterable, Sequence

from controllers.maintenance.planning import checkpoints
from controllers.maintenance.planning import reasons as r
from controllers.maintenance.planning.batches import ROUNDS_PER_STOP, Batch
from controllers.maintenance.planning.model import Closing, Decision, Situation, Stage, Stop
from controllers.maintenance.planning.timetable import Timetable

NEAR_SECONDS = 4 * 3600.0  # no node is closed for a turn that is further off
# For so many times a node's time out, a stop is recent: the nodes that it emptied keep their place in the line.
STOP_KEPT_NODES = 4
STOP_KEPT_SECONDS = 3600.0  # and at least for so long
OLDER_STOPS_KEPT = 200  # they are stored in the maintenance's status


def decide(situation: Situation) -> Decision:
    """Which nodes go out now, which work that stops, and what the scheduler must keep off the other nodes."""
    return _Step(situation).run()


class _Step:
    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._now = situation.now
        self._table = table = Timetable(situation)
        self._free = table.free
        self._taken: dict[str, None] = {}
        self._stopped: dict[str, Stop] = {}
        self._pending = {node.name for node in situation.nodes if node.stage is Stage.PENDING}
        self._kept_for = max(STOP_KEPT_SECONDS, STOP_KEPT_NODES * table.span)
        self._recent = [stop for stop in situation.stops if self._now < stop.at + self._kept_for]
        self._emptied = {name for stop in self._recent for name in stop.nodes}

    def run(self) -> Decision:
        table = self._table
        ready = [batch for batch in table.batches if not batch.awaited and not self._is_held_by_reservation(batch)]
        # 1. Idle nodes go first, beginning with those that a stopped gang has left.
        idle = sorted((batch for batch in ready if batch.harmless), key=lambda batch: batch.name not in self._emptied)
        for batch in idle[: self._free]:
            self._take(batch)

        # 2. Work whose latest time has come is stopped just after a checkpoint.
        harmful = [batch for batch in ready if not batch.harmless]
        due = [batch for batch in harmful if batch.latest <= self._now]
        self._take_at_good_moments(due)

        # 3. With no slack left, fill every lane with whatever loses least.
        if table.hurried and self._free:
            for batch in sorted(harmful, key=self._cost_in_a_hurry):
                if self._free and batch.name not in self._taken:
                    self._take(batch)

        # 4. Tell the scheduler what to keep off the nodes that are left.
        stops = self._stops()
        known = not table.blocked
        return Decision(
            take=tuple(self._taken),
            stop=tuple(self._stopped.values()),
            stops=stops,
            closings=self._closings(idle, due) if known else {},
            wanted=self._wanted(),
            barred=self._barred(stops) if known else frozenset(),
            waits=self._waits(),
            turns={name: b.turn for b in table.batches if known and b.turn < math.inf for name in self._left(b)},
            watched=frozenset(work.id for batch in due if self._free for work in batch.to_stop),
            end=table.end if known and table.end < math.inf else None,
            late=table.late,
            again_at=self._again_at(stops),
        )

    def _is_held_by_reservation(self, batch: Batch) -> bool:
        return not batch.intrudes and batch.reserved(self._now, self._table.span) is not None

    def _take(self, batch: Batch) -> None:
        """Take as many of the batch's nodes as there are lanes. The others are idle at the next step."""
        nodes = {node.name for node in batch.nodes[: self._free]}
        self._free -= len(nodes)
        self._taken |= dict.fromkeys(sorted(nodes))
        for work in batch.to_stop:
            if not nodes.isdisjoint(work.nodes):
                self._stopped[work.id] = Stop(work.id, self._now, tuple(sorted(self._pending.intersection(work.nodes))))

    def _left(self, batch: Batch) -> list[str]:
        return [node.name for node in batch.nodes if node.name not in self._taken]

    def _lanes_needed(self, batch: Batch) -> int:
        return min(len(batch.nodes), self._table.lanes)

    def _take_at_good_moments(self, due: Sequence[Batch]) -> None:
        """A narrower batch does not take lanes that the widest needs at its next checkpoint, as in EASY backfill."""
        table = self._table
        if not due or not self._free:
            return
        widest = max(map(self._lanes_needed, due))
        wide = [batch for batch in due if self._lanes_needed(batch) == widest]
        back = self._now + table.span
        returns = sorted([self._now] * self._free + table.returns + [back] * len(self._taken))
        moment = min(self._moment(batch, returns[widest - 1]) for batch in wide) if len(wide) < len(due) else math.inf
        spare = math.inf if moment >= back else sum(at <= moment for at in returns) - widest
        for batch in sorted(due, key=lambda batch: (batch.due, -self._lanes_needed(batch))):
            needed = self._lanes_needed(batch)
            if needed > self._free or (needed < widest and needed > spare):
                continue
            if not batch.patience or checkpoints.is_good_moment(batch.to_stop, self._now):
                self._take(batch)
                spare = spare - needed if needed < widest else math.inf

    def _moment(self, batch: Batch, after: float) -> float:
        return checkpoints.best_moment(batch.to_stop, self._now, after)[0] if batch.patience else after

    def _cost_in_a_hurry(self, batch: Batch) -> tuple[bool, bool, float]:
        """The GPU-seconds that are lost or left idle for each node that the batch gets out of the way."""
        lanes = [self._now] * self._free + self._table.returns
        waits = (lanes[n] - self._now if n < len(lanes) else self._table.seconds for n in range(len(batch.nodes)))
        idle = sum(node.gpus * wait for node, wait in zip(batch.nodes, waits, strict=True))
        cost = (checkpoints.loss(batch.to_stop, self._now, self._now) + idle) / len(batch.nodes)
        return not all(work.requeueable for work in batch.to_stop), batch.intrudes, cost

    def _stops(self) -> tuple[Stop, ...]:
        """Oldest first. Whether stopped work runs again is not known here, so the newer ones are kept in any case."""
        earlier = [stop for stop in self._situation.stops if stop.work not in self._stopped]
        return *earlier[-len(self._recent) - OLDER_STOPS_KEPT :], *self._stopped.values()

    def _barred(self, stops: Iterable[Stop]) -> frozenset[str]:
        """Stopped work waits for finished nodes, so that it is not stopped again.

        That costs little while nodes that come empty are soon finished. If they are not, it waits only for a while.
        """
        table = self._table
        stuck = sum(n.stage is Stage.OUT and n.out_since + self._kept_for <= self._now for n in self._situation.nodes)
        moving = stuck < table.lanes and not any(map(self._is_held_by_reservation, table.batches))
        return frozenset(
            stop.work
            for stop in stops
            if len(stop.nodes) <= ROUNDS_PER_STOP * table.lanes and (moving or self._now < stop.at + self._kept_for)
        )

    def _wanted(self) -> frozenset[str]:
        """While a lane is free, a node that comes empty must not be given to the next job in the queue."""
        batches = self._table.batches if self._free else ()
        span = self._table.span
        return frozenset(name for batch in batches if not batch.reserved(self._now, span) for name in self._left(batch))

    def _closings(self, idle: Sequence[Batch], due: Sequence[Batch]) -> dict[str, Closing]:
        """The nodes that are about to go. A closed node may stand idle, so few are closed, and not for long."""
        table = self._table
        now = self._now
        turns: dict[str, float] = {}
        for batch in table.batches:
            if batch.awaited and batch.turn <= min(now + NEAR_SECONDS, batch.release + table.span):
                turns |= dict.fromkeys(self._left(batch), batch.turn if batch.harmless else batch.release)
        # A person may take any time over a node, so nothing waits in line for one that is with a person.
        room = self._free if self._situation.by_hand else table.lanes
        emptied = self._emptied.union(*(stop.nodes for stop in self._stopped.values()))
        pressed = bool(due) or table.hurried or table.target - now <= NEAR_SECONDS
        begun = [batch for batch in table.batches if batch.name in self._taken]
        line = [(batch, min(table.returns, default=now + table.seconds)) for batch in begun]
        line += [(batch, batch.turn) for batch in idle if pressed or batch.name in emptied]
        line += [(batch, batch.latest) for batch in due if self._is_near(batch)]
        for batch, at in line:
            for name in self._left(batch):
                if room and name not in turns:
                    turns[name] = at
                    room -= 1
        back = {name: batch.turn + table.seconds for batch in table.batches for name in self._left(batch)}
        return {name: Closing(at, max(back[name], at + table.seconds)) for name, at in turns.items()}

    def _is_near(self, batch: Batch) -> bool:
        return batch.patience <= NEAR_SECONDS

    def _waits(self) -> dict[str, r.Wait]:
        nodes = self._situation.nodes
        waits: dict[str, r.Wait] = {n.name: r.Away(n.away) for n in nodes if n.away and n.stage is Stage.PENDING}
        for batch in self._table.batches:
            if left := self._left(batch):
                waits |= dict.fromkeys(left, self._why(batch))
        return waits

    def _why(self, batch: Batch) -> r.Wait:
        table = self._table
        early = not batch.harmless and batch.latest > self._now and not table.hurried
        if (window := batch.reserved(self._now, table.span)) and (early or not batch.intrudes):
            return r.Reserved(window.reservation, window.end)
        if batch.awaited:
            return r.EndsInTime(batch.awaited.id, batch.release)
        if early and batch.to_stop and batch.name not in self._taken:
            fragile = next((work for work in batch.to_stop if not work.requeueable), None)
            if fragile or not batch.patience:
                return r.GoesLast((fragile or batch.to_stop[0]).id, requeueable=not fragile)
            return r.MayYetEnd(tuple(work.id for work in batch.to_stop))
        if not self._free or not batch.to_stop:
            return r.LimitReached(self._situation.limit, table.others)
        if self._lanes_needed(batch) > self._free:
            return r.NeedsRoom(batch.to_stop[0].id, len(batch.nodes))
        if batch.patience:
            return r.AwaitsCheckpoint(checkpoints.best_moment(batch.to_stop, self._now, self._now)[1].id)
        return r.LimitReached(self._situation.limit, table.others)

    def _again_at(self, stops: Iterable[Stop]) -> float:
        table = self._table
        now = self._now
        times = [now + table.slack, *table.returns, *(stop.at + self._kept_for for stop in stops)]
        times.append(table.target - NEAR_SECONDS)
        times += [node.out_since + self._kept_for for node in self._situation.nodes if node.stage is Stage.OUT]
        for batch in table.batches:
            times += [batch.latest, batch.release, batch.turn - NEAR_SECONDS if batch.awaited else now]
            times += [at for window in batch.windows for at in (window.start - table.span, window.end)]
        if self._taken:
            return now + 1
        return max(now + 1, min((at for at in times if at > now), default=math.inf))
