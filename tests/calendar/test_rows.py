"""What the feeds say about plans, for fleets of any size."""

import math
from random import Random

import msgspec

from controllers.api.gpureservation import GpuReservation
from controllers.api.maintenance import MAX_NODES, Maintenance
from controllers.kube.clock import parse_timestamp
from controllers.scheduling.core.model import RunningWorkload
from dashboard.calendar.job_ends import JOBS_LISTED, STEPS, ends_rows
from dashboard.calendar.node_plans import plans_by_node
from dashboard.calendar.rows import NODES_LISTED, maintenance_row, reservation_row
from tests.support.builders import NOW, work

SOON, LATER = "2030-01-01T00:00:00Z", "2030-01-02T00:00:00Z"


def maintenance(name, nodes, phase="Running", deadline=LATER):
    status = {"phase": phase, "nodes": nodes}
    return msgspec.convert({"metadata": {"name": name}, "spec": {"deadline": deadline}, "status": status}, Maintenance)


def reservation(name, nodes, phase="Active", **status):
    spec = {"queue": "vision", "gpus": 8, "start": SOON, "end": LATER}
    status = {"phase": phase, "nodes": nodes, **status}
    return msgspec.convert({"metadata": {"name": name}, "spec": spec, "status": status}, GpuReservation)


def test_a_large_maintenance_lists_the_nodes_that_need_a_person_and_counts_them_all():
    nodes = [{"name": f"n{n:04}", "state": "Waiting", "expectedOutAt": LATER} for n in range(MAX_NODES)]
    for index, state in {1900: "Held", 1901: "Failed", 1902: "Working", 0: "Done"}.items():
        nodes[index]["state"] = state
    nodes[1500]["expectedOutAt"] = SOON
    row = maintenance_row(maintenance("roll", nodes), NODES_LISTED)
    listed = {each.name for each in row.nodes}
    assert {"n1900", "n1901", "n1902", "n1500"} <= listed
    assert "n0000" not in listed
    assert (len(listed), sum(row.states.values())) == (NODES_LISTED, MAX_NODES)
    assert len(msgspec.json.encode(row)) < 10_000


def test_a_reservation_shows_what_is_in_force_after_an_edit_that_was_not_honoured():
    granted = {"queue": "vision", "gpus": 5000, "start": SOON, "end": LATER}
    row = reservation_row(reservation("r", {f"n{n}": 1 for n in range(5000)}, granted=granted, conflict="no room"))
    assert (row.gpus, row.conflict, row.node_count, len(row.nodes)) == (5000, "no room", 5000, NODES_LISTED)


def test_a_node_is_marked_only_by_plans_that_still_bear_on_it():
    closing = {"state": "Waiting", "closesAt": SOON}
    found = plans_by_node(
        [
            maintenance(
                "first",
                [{"name": "a", **closing}, {"name": "b", **closing}, {"name": "c", "state": "Done"}],
                deadline=SOON,
            ),
            maintenance("second", [{"name": "a", "state": "Held"}]),
            maintenance("paused", [{"name": "d", **closing}], "Paused"),
            maintenance("over", [{"name": "e", **closing}], "Cancelled"),
        ],
        [reservation("now", {"b": 8}), reservation("past", {"f": 8}, "Ended")],
    )
    turns = {node: [(each.name, each.closing) for each in plans.maintenances] for node, plans in found.items()}
    assert turns == {"a": [("second", False), ("first", True)], "b": [("first", True)], "d": [("paused", False)]}
    assert [(each.name, each.active) for each in found["b"].reservations] == [("now", True)]


def test_the_steps_never_free_a_gpu_before_its_jobs_time_limit_and_stay_few():
    random = Random(1)
    limits = [random.choice([None, *random.sample(range(1, 10**6), 9)]) for _ in range(400)]
    jobs = [work(f"j{n}", gpus=random.choice([1, 8]), deadline=limit, grace=0) for n, limit in enumerate(limits)]
    rows = ends_rows([RunningWorkload(job, ("n",), NOW) for job in jobs], lambda _: 0)
    held = rows["held"]
    for at, gpus in held.steps:
        assert gpus >= sum(job.gang.gpus for job in jobs if NOW + (job.deadline or math.inf) > parse_timestamp(at))
    assert held.steps[-1][1] == held.unlimited == sum(job.gang.gpus for job in jobs if not job.deadline)
    assert (len(held.steps) <= STEPS + 1, len(rows)) == (True, JOBS_LISTED + 1)
