"""How the planner's decisions reach a maintenance's status, and from there its turns."""

import pytest
from msgspec.structs import replace

from controllers.api.maintenance import MaintenanceStatus, NodeProgress, NodeState, StoppedWork
from controllers.kube.clock import format_timestamp
from controllers.maintenance import lifecycle, schedule
from controllers.maintenance.planning.model import Work
from controllers.maintenance.situation import FleetView, situation_of
from tests.groups import test_lifecycle as groups
from tests.maintenance.test_planning import HOUR, job, situation
from tests.maintenance.world import World
from tests.support.builders import NOW


def waiting(nodes):
    return MaintenanceStatus(nodes=tuple(NodeProgress(name, NodeState.WAITING) for name in nodes))


def test_a_large_maintenance_that_awaits_checkpoints_is_not_rewritten_for_each_node_in_turn():
    nodes = [f"n{number}" for number in range(40)]
    work = [job(name, [name], saved=-1900) for name in nodes]
    status, writes = waiting(nodes), 0
    for now in range(0, 600, 10):
        new, _ = schedule.advanced(status, situation(nodes, *work, limit=1, deadline=-HOUR, now=now))
        status, writes = new, writes + (new != status)
    assert (any(each.out for each in status.nodes), writes <= 12) == (False, True), writes


@pytest.mark.parametrize("stops", [("team/train",), ()])
def test_a_turn_may_stop_only_the_work_that_the_planner_chose(stops, monkeypatch):
    monkeypatch.setattr(lifecycle, "work_on", lambda *_: [Work("team/train", {"n1": 8}, NOW - 1)])
    status = MaintenanceStatus(
        "Running",
        nodes=(NodeProgress("n1", NodeState.DRAINING, out_at=format_timestamp(NOW), turn=1),),
        stops=tuple(StoppedWork(each, format_timestamp(NOW)) for each in stops),
    )
    maintenance = replace(World(1).plan().maintenances["patch"], status=status)
    view = FleetView(lambda _: None, lambda _: (), lambda _: (), lambda _: False)
    (turn,) = lifecycle.decide(maintenance, lifecycle.ObservedMaintenance(view, tuple), NOW).create
    assert turn["spec"].maintenance.stops == stops


def test_a_grace_period_that_no_timestamp_holds_is_planned_for_as_a_day():
    group = groups.running(groups.seen(released=[groups.member(0), groups.member(1)], job=groups.job()))
    group = replace(group, spec=replace(group.spec, checkpoint_grace_seconds=2**63 - 1))
    maintenance = replace(World(1).plan().maintenances["patch"], status=waiting(sorted(set(group.status.nodes))))
    view = FleetView(lambda _: None, lambda _: [group], lambda _: (), lambda _: False)
    found = situation_of(maintenance, view, NOW)
    assert ([each.grace for each in found.work], schedule.advanced(maintenance.status, found)[0].late) == (
        [86400],
        True,
    )
