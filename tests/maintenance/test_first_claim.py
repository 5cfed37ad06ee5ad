"""On a full cluster, work that a maintenance stops gets its room back before the work that was waiting."""

from controllers.scheduling.core.planned import Closing, Upcoming
from controllers.scheduling.core.state import CarryOver
from tests.scheduling.planned_scene import HOUR, PlannedScene
from tests.support.builders import NOW, rack, work

BARRED = {"stopped": "drivers"}
STOPPED = work("stopped", 2, 8, waited=HOUR, restarted=True, interrupted=True)


def test_it_goes_before_a_gang_that_room_was_held_for_but_not_before_a_higher_priority():
    def started(priority):
        scene = PlannedScene(rack("a", 3, 8)).run(work("busy", gpus=8), "a3")
        scene.maintain(upcoming={"a3": Upcoming("drivers", NOW + HOUR)}, barred=BARRED)
        scene.state.carry_over = CarryOver(frozenset({"holder"}))
        decided = scene.decide(STOPPED, work("holder", 2, 8, waited=9 * HOUR, priority=priority, may_preempt=False))
        return [name for name, outcome in decided.items() if outcome == ("a1", "a2")]

    assert started(priority=0) == ["stopped"]
    assert started(priority=1) == ["holder"]


def test_the_first_of_its_nodes_to_come_back_is_held_until_the_other_is():
    scene = PlannedScene(rack("a", 2, 8))
    scene.maintain(closings={"a2": Closing("drivers", NOW - 600)}, barred=BARRED)
    assert scene.decide(STOPPED, work("small", waited=9 * HOUR))["small"] != ("a1",)


def test_the_gang_that_it_passes_keeps_the_rest_of_its_room():
    scene = PlannedScene(rack("a", 4, 8)).run(work("busy", 2, 8), "a1", "a2").run(work("other", gpus=8), "a4")
    scene.maintain(upcoming=dict.fromkeys(("a3", "a4"), Upcoming("drivers", NOW + HOUR)), barred=BARRED)
    decided = scene.decide(STOPPED, work("large", 2, 8, waited=9 * HOUR, restarted=True), work("small"))
    assert decided["small"] != ("a3",)
