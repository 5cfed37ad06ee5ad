"""A cluster with reservations, as the scheduler's pure parts see it."""

from dataclasses import replace as changed

from msgspec.structs import replace

from controllers.api.gpureservation import GpuReservation, ReservationSpec
from controllers.config import AGEING_SECONDS
from controllers.kube.clock import format_timestamp
from controllers.kube.objects import ObjectMeta
from controllers.scheduling.bookings.lifecycle import settle
from controllers.scheduling.core.planned import PlannedEvents
from controllers.scheduling.explain.forecast import Forecast
from controllers.util.times import rfc3339
from tests.scheduling.scene import Scene
from tests.support.builders import NOW

HOUR = 3600


class PlannedScene(Scene):
    """Times are in seconds from NOW, which is 2027-01-15 08:00 UTC."""

    def __init__(self, rooms, **queues):
        super().__init__(rooms, **{"team": {}, **queues})
        self.reservations = {}

    def at(self, seconds):
        self.now = NOW + seconds
        return self

    def write(self, name="paper", *, gpus=8, start=HOUR, end=2 * HOUR, queue="team", **spec):
        """Create or edit a reservation, as kubectl would."""
        wanted = ReservationSpec(queue, gpus, rfc3339(NOW + start), rfc3339(NOW + end), **spec)
        version = str(len(self.reservations) + 1)
        new = GpuReservation(ObjectMeta(name, resource_version=version, creation_timestamp=format_timestamp(self.now)))
        old = self.reservations.get(name, new)
        metadata = replace(old.metadata, generation=old.metadata.generation + 1)
        self.reservations[name] = replace(old, spec=wanted, metadata=metadata)

    def reserve(self, name="paper", **spec):
        self.write(name, **spec)
        return self.settle(name)

    def settle(self, name="paper"):
        for each, status in settle(self.reservations.values(), self.state, self.now).statuses.items():
            self.reservations[each] = replace(self.reservations[each], status=status)
        return self.reservations[name].status if name in self.reservations else None

    def stopping_until(self, seconds, workload, *nodes):
        footprint = self.state.fleet.footprint(workload.gang, nodes)
        self.stopping(workload, *nodes).state.departures.append((NOW + seconds, footprint))
        return self

    def close(self, node, why):
        fleet = self.state.fleet
        fleet.closed[fleet.layout.index[node]] = why
        fleet.open[fleet.layout.index[node]] = not why
        return self

    def maintain(self, **events):
        self.state.plan(changed(PlannedEvents(**events), bookings=self.state.planned.bookings))
        return self

    def told_to_stop(self):
        self.decide()
        return sorted(each.victim.workload.id for each in self.round.notices)

    def estimate(self, name):
        found = Forecast(self.state.copy(), {}, self.now, AGEING_SECONDS).of(name)
        return found.at and found.at - NOW, found.basis
