from collections import Counter
from copy import deepcopy

from hypothesis import given
from hypothesis import strategies as st

from controllers.kube import names
from controllers.scheduling.cycle import admit
from controllers.scheduling.model import Placement
from controllers.scheduling.placement import place
from tests.builders import NOW, gang, job, room


@st.composite
def fleets(draw):
    rooms = []
    for n in range(draw(st.integers(2, 12))):
        used = draw(st.integers(0, 8))
        rooms.append(
            room(
                f"n{n}",
                draw(st.sampled_from("abc")),
                8,
                used=used,
                releasing=draw(st.integers(0, used)),
                has={"cpu": draw(st.sampled_from([64_000, 4000])), "pods": draw(st.sampled_from([110, 2]))},
                closed=draw(st.sampled_from(["", "", "", "cordoned"])),
            )
        )
    return rooms


workers, gpus = st.integers(1, 8), st.integers(1, 4)


def capacity(rooms, gpus):
    """For each domain, how many workers it can take and the free GPUs of the nodes that can take one."""
    slots, free = Counter(), Counter()
    for each in rooms:
        if not each.closed and (fit := min(each.free[names.GPU] // gpus, each.free["pods"])):
            slots[each.labels[names.DOMAIN]] += fit
            free[each.labels[names.DOMAIN]] += each.free[names.GPU]
    return slots, free


@given(fleets(), workers, gpus, st.booleans())
def test_a_gang_is_placed_whole_exactly_when_there_is_room_for_it(rooms, workers, gpus, required):
    slots, _ = capacity(rooms, gpus)
    room_for = max(slots.values(), default=0) if required else slots.total()
    decision = place(gang(workers, gpus, required=required), rooms)
    assert len(getattr(decision, "nodes", ())) == (workers if room_for >= workers else 0)


@given(fleets(), workers, gpus)
def test_a_gang_gets_the_tightest_domain_that_fits_or_else_the_fewest(rooms, workers, gpus):
    slots, free = capacity(rooms, gpus)
    workers = min(workers, slots.total())
    nodes = place(gang(workers, gpus), rooms).nodes if workers else ()
    used = {each.labels[names.DOMAIN] for each in rooms if each.name in nodes}
    assert len(used) == next(n for n in range(4) if sum(number for _, number in slots.most_common(n)) >= workers)
    if len(used) == 1:
        assert free[used.pop()] == min(free[domain] for domain in slots if slots[domain] >= workers)


@given(fleets(), st.lists(st.tuples(workers, gpus, st.integers(0, 3)), min_size=1, max_size=8))
def test_a_cycle_never_gives_out_more_than_an_open_node_has_free(rooms, shapes):
    left = {each.name: each for each in deepcopy(rooms)}
    jobs = [job(f"j{n}", workers=workers, gpus=gpus, cpu=cpu) for n, (workers, gpus, cpu) in enumerate(shapes)]
    for each, decision in admit(jobs, rooms, NOW):
        for node in decision.nodes if isinstance(decision, Placement) else ():
            assert not left[node].closed
            for resource, units in ((names.GPU, each.spec.gpus), ("cpu", 1000 * each.spec.cpu), ("pods", 1)):
                left[node].free[resource] -= units
                assert left[node].free[resource] >= 0
