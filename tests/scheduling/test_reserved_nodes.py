"""What keeps autoscalers, machine pools and sharing away from a reserved node."""

import pytest
from msgspec.structs import replace

from controllers.api.gpureservation import RESERVED_FOR
from controllers.capacity.pools import sizing
from controllers.nodes.inventory.usage import fleet_usage
from controllers.scheduling.bookings.node_marks import KEEP, annotation_changes
from controllers.sharing.nvidia_pods import NvidiaPods
from controllers.sharing.planning import ClaimRefused, plan
from tests.capacity.test_sizing import machine, pool
from tests.sharing.test_planning import SLICED, node


def annotated(found, changes):
    merged = {key: value for key, value in (found.metadata.annotations | changes).items() if value is not None}
    return replace(found, metadata=replace(found.metadata, annotations=merged))


def marked(found, *reservations):
    return annotated(found, annotation_changes(found, reservations))


@pytest.mark.parametrize("own", [{}, {KEEP[0]: "true"}, {KEEP[1]: "false"}])
def test_autoscalers_are_told_to_keep_the_node_and_its_owners_annotations_outlast_the_reservation(own):
    held = marked(annotated(node(), own), "paper", "demo")
    assert (
        held.metadata.annotations.items() >= {RESERVED_FOR: "demo,paper", **dict.fromkeys(KEEP, "true"), **own}.items()
    )
    assert annotation_changes(held, ["demo", "paper"]) == {}
    assert marked(marked(held, "demo")).metadata.annotations == own


def test_a_pool_that_shrinks_keeps_a_reserved_machine():
    machines = [machine(name, "Running") for name in ("a", "b")]
    (usage,) = fleet_usage([marked(node(), "paper")], [], {})
    assert [each.name for each in sizing.resize(pool(0), machines, {"a": usage}.get).drained] == ["b"]
    assert sizing.pool_message(pool(0), machines[:1], "", ["a"]).endswith("while the GPUs of a are reserved")


def test_reserved_gpus_are_not_divided():
    with pytest.raises(ClaimRefused, match="a: its whole GPUs are held by the reservation paper"):
        plan(SLICED, marked(node(), "paper"), NvidiaPods())
