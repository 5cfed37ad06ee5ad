"""The demo always has a maintenance under way and a reservation in force, whatever visitors or time do to them."""

import time

from controllers.api.gpureservation import GPU_RESERVATIONS
from controllers.api.maintenance import MAINTENANCES
from controllers.kube.clock import parse_timestamp
from controllers.lab.demo.calendar_demo import CURRENT, DAY, FIRMWARE, ROLL, CalendarDemo, delete_plans
from tests.calendar.support import plans

__all__ = ["plans"]


def test_what_is_over_or_overdue_is_replaced_and_the_rest_is_left_alone(plans, kube):
    demo, now = CalendarDemo(kube), time.time()
    for number in (1, 2, 3):
        demo.tick(now)
        kube.patch(MAINTENANCES, f"{ROLL}-{number}", {"status": {"phase": "Succeeded"}}, "status")
    kube.patch(GPU_RESERVATIONS, CURRENT, {"spec": {"gpus": 8}})
    for _ in range(2):
        demo.tick(now)
    assert [each.name for each in kube.list(MAINTENANCES)] == [FIRMWARE, f"{ROLL}-3", f"{ROLL}-4"]
    assert kube.get(GPU_RESERVATIONS, CURRENT).spec.gpus == 8

    later = now + 9 * DAY
    kube.patch(GPU_RESERVATIONS, CURRENT, {"status": {"phase": "Ended"}}, "status")
    for _ in range(2):
        demo.tick(later)
    assert kube.get(MAINTENANCES, f"{ROLL}-4").spec.cancelled
    assert kube.get(MAINTENANCES, FIRMWARE).spec.earliest > later
    spans = [
        [parse_timestamp(at) > later for at in (each.spec.start, each.spec.end)] for each in kube.list(GPU_RESERVATIONS)
    ]
    assert sorted(spans) == [[False, True], [True, True]]
    delete_plans(kube)
    assert kube.list(MAINTENANCES) == kube.list(GPU_RESERVATIONS) == []
