"""What reservations make of a maintenance's status, from the one's controller to the other's."""

from types import SimpleNamespace

from controllers.kube.clock import format_timestamp
from controllers.kube.store import Store
from controllers.scheduling.bookings import writer
from controllers.scheduling.core.planned import NOTHING_PLANNED
from controllers.scheduling.planned_input import planned_events
from tests.maintenance.world import World
from tests.scheduling.planned_scene import HOUR, PlannedScene
from tests.support.builders import NOW, room

DAY = 24 * HOUR


def scene_of(world):
    rooms = [room(name, "a", 8, closed="in maintenance" * (name in world.marked())) for name in world.machines]
    scene = PlannedScene(rooms).at(world.now - NOW)
    scene.state.plan(planned_events((), world.maintenances.values()))
    return scene


def test_a_maintenance_is_no_conflict_for_a_reservation_that_ends_before_its_nodes_go_out():
    times = {"notBefore": format_timestamp(NOW + 30 * DAY), "deadline": format_timestamp(NOW + 31 * DAY)}
    scene = scene_of(World(2).plan(**times).run())
    assert scene.reserve(gpus=16, end=30 * DAY).nodes == {"n1": 8, "n2": 8}
    assert "the maintenance patch takes n1" in scene.reserve(gpus=16, end=30 * DAY + 60).conflict


def test_a_reservation_does_not_count_on_a_node_that_has_failed_its_maintenance():
    world = World(1).plan()
    world.machines["n1"].stays_down = True
    assert scene_of(world.run()).reserve(start=DAY, end=2 * DAY).nodes == {"n1": 8}
    assert world.run(HOUR, 600).states == ["Failed"]
    assert scene_of(world).reserve(start=DAY, end=2 * DAY).conflict.endswith("takes n1, with no known end")


def test_a_reservation_stops_counting_on_a_held_node_that_is_long_overdue():
    world = World(1).plan(action="Hold").run(HOUR, HOUR)
    assert scene_of(world).reserve(start=DAY, end=2 * DAY).phase == "Scheduled"
    assert scene_of(world.run(12 * HOUR, 12 * HOUR)).reserve(start=DAY, end=2 * DAY).phase == "Refused"


def test_a_failure_to_settle_the_reservations_leaves_the_cycle_with_what_is_on_record(monkeypatch, caplog):
    def fails(*arguments, settle=writer.settle, **options):
        settle(*arguments, **options)
        raise ValueError("a fault")

    scene = PlannedScene([room("n1", "a", 8)])
    scene.write()
    store = Store()
    store.put(scene.reservations["paper"])
    monkeypatch.setattr(writer, "settle", fails)
    cluster = SimpleNamespace(reservations=SimpleNamespace(store=store))
    on_record = SimpleNamespace(planned=lambda: NOTHING_PLANNED)
    writer.ReservationWriter(None, cluster, on_record, None).settle(scene.state, NOW)
    assert (scene.state.planned.bookings, "a fault" in caplog.text) == ((), True)
