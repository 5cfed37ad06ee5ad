"""The colours that the feeds give to jobs."""

import random
from itertools import pairwise

import pytest

from dashboard.nodes.colours import COLOURS, OwnerColours

NODES = [f"n{number}" for number in range(1, 25)]  # n10 comes after n9, as on the map


def rack():
    colours = OwnerColours()
    for name in NODES:
        colours.set_node(name, "rack")
    return colours


@pytest.mark.parametrize("seed", range(10))
def test_as_jobs_come_and_go_neighbours_differ_and_none_that_runs_changes_colour(seed):
    chance, colours, halves = random.Random(seed), rack(), {name: [None, None] for name in NODES}
    for number in range(300):
        name, half, job = chance.choice(NODES), chance.randrange(2), f"team/job-{number}"
        colours.set_job(job, [])
        assert colours.settle() == {job}
        if old := halves[name][half]:
            colours.set_job(old, None)
        halves[name][half] = job
        colours.set_job(job, [name])
        assert colours.settle() <= {job}
        colours.set_node(name, "rack", filter(None, halves[name]))
        assert (colours.settle(), colours.of(old)) == (set(), None)
        for one, next_one in pairwise(halves.values()):
            near = [colours.of(each) for each in (*one, *next_one) if each]
            assert len(set(near)) == len(near)


def test_a_few_jobs_all_differ_wherever_they_are():
    colours = rack()
    for name in NODES[::3]:
        colours.set_node(name, "rack", [f"team/on-{name}"])
    assert {colours.of(each) for each in colours.settle()} == set(range(COLOURS))


def test_a_job_keeps_its_colour_through_a_restart_and_while_its_last_pod_stops():
    colours = rack()
    colours.set_job("team/train", ["n1"])
    colours.settle()
    first = colours.of("team/train")
    for nodes in ([], ["n9"]):
        colours.set_job("team/train", nodes)
        assert colours.settle() == set()
    colours.set_node("n9", "rack", ["team/train"])
    colours.set_job("team/train", None)
    assert (colours.settle(), colours.of("team/train")) == (set(), first)
    colours.set_node("n9", None)
    assert (colours.settle(), colours.of("team/train")) == (set(), None)


def test_an_array_keeps_its_colour_and_a_job_that_it_joins_on_a_node_gives_way():
    colours = OwnerColours()
    colours.set_job("sweep", (), steady=True)
    colours.settle()
    jobs = [f"job-{number}" for number in range(16)]
    for job in jobs:
        colours.set_node(job, job, [job])
    colours.settle()
    first = colours.of("sweep")
    alike = next(job for job in jobs if colours.of(job) == first)
    colours.set_node(alike, alike, [alike, "sweep"])
    assert (colours.settle(), colours.of("sweep")) == ({alike}, first)
