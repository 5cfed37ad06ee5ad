"""What a stop costs, whose doing it was, and that the ledger, the incidents and the CSV agree."""

import random
from collections import Counter

import pytest
from django.db.models import Sum
from django.test import Client
from msgspec.structs import replace

from controllers.api import names
from controllers.api.noderepair import RepairAction, RepairPhase, RepairStep, StepResult
from controllers.api.signals import SignalKind as Signal
from controllers.jobs.status import EndReason
from controllers.kube.clock import format_timestamp
from controllers.lab.fleets import LabMachine
from controllers.nodes.inventory.fractions import card_fraction
from controllers.nodes.inventory.usage import node_usage
from controllers.nvidia.names import GPU_RESOURCE
from controllers.usage.accounting import DAY, UsageKind
from controllers.usage.counters import by_site
from dashboard.models import Incident, UsageDay
from dashboard.usage import ledger, reports
from tests.console.support import person
from tests.support.builders import NOW
from tests.usage.totals import totals
from tests.usage.world import World, node_of

SLICE = "nvidia.com/mig-3g.40gb"
BY_SCHEDULER = [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]


@pytest.fixture
def world(db, monkeypatch):
    world = World(monkeypatch)
    world.add("a", "b", "c", "d")
    return world


def booked():
    sums = UsageDay.objects.aggregate(**{f"all_{kind}": Sum(kind.value) for kind in UsageKind})
    return {kind.value: round(sums[f"all_{kind}"], 3) for kind in UsageKind if round(sums[f"all_{kind}"] or 0, 3)}


@pytest.mark.parametrize("checkpoint", [lambda world: world.report("train", 0), lambda world: world.save("train")])
def test_a_checkpoint_counts_although_the_gang_restarts_before_the_ledger_moves(world, checkpoint):
    world.run("train", "a", "b")
    world.wait(35)
    checkpoint(world)
    world.wait(10)
    repair = world.condemn("a")
    world.end("train", EndReason.NODE_LOST)
    world.wait(1)
    world.run("train", "c", "d")
    world.report("train")
    world.wait(60)
    assert (world.work_lost(repair), booked()["faults"]) == (16 * 10, 16 * 10)
    assert world.story(repair)["gpuHours"]["waiting"] == pytest.approx(16 / 3600)


def test_the_next_attempts_checkpoint_saves_nothing_of_the_last(world):
    world.run("train", "a")
    world.wait(35)
    world.end("train", EndReason.PREEMPTED)
    world.run("train", "b")
    world.wait(10)
    world.save("train")
    world.wait(30)
    assert booked()["preemption"] == 8 * 35


@pytest.mark.parametrize(
    ("phase", "delay"), [(RepairPhase.CORDONED, 2), (RepairPhase.PENDING, 2), (RepairPhase.CORDONED, 200)]
)
def test_a_worker_that_died_just_before_the_signal_belongs_to_the_incident(world, phase, delay):
    world.run("train", "a", "b")
    world.wait(20)
    world.end("train", EndReason.WORKER_FAILED)
    world.wait(delay)
    repair = world.condemn("b", phase=phase, age=delay - 1)
    world.wait(70)
    assert (world.work_lost(repair), booked()) == (320, {"faults": 320})
    assert "team/train is stopped" in [each["what"] for each in world.story(repair)["events"]]
    assert {name: round(each) for name, each in by_site(ledger.entries())[world.books.site].items() if each} == {
        "team/card/faults": 320
    }


def test_a_crash_that_a_fault_names_is_the_jobs_own_until_the_machine_is_worked_on(world):
    world.run("train", "a")
    world.wait(20)
    world.end("train", EndReason.WORKER_FAILED)
    world.wait(700)
    name = world.condemn("a", kind=Signal.APP_FAULT, job="team/train", age=700)
    world.wait(40)
    assert booked() == {"failures": 160}
    repair = world.cluster.repairs.store.get(name)
    world.put(repair, replace(repair.status, steps=(RepairStep(RepairAction.BURN_IN, format_timestamp(world.now)),)))
    world.wait(40)
    assert (world.work_lost(name), booked()) == (160, {"faults": 160})


def test_a_gang_that_two_faults_stop_is_listed_in_both_incidents_and_charged_to_the_first(world):
    world.run("train", "a", "b")
    world.wait(20)
    first, second = world.condemn("a"), world.condemn("b")
    world.end("train", EndReason.NODE_LOST)
    world.wait(40)
    assert (world.work_lost(first), world.work_lost(second), booked()) == (320, 0, {"faults": 320})
    assert world.story(second)["gpuHours"]["waiting"] == 0
    assert [each["chargedTo"] for each in world.story(second)["events"] if each["job"]] == [first]


@pytest.mark.parametrize(
    ("machine", "resource", "fraction"),
    [
        (LabMachine("n", 8), GPU_RESOURCE, 1),
        (LabMachine("n", 2, replicas=4), GPU_RESOURCE, 1 / 4),
        (LabMachine("n", 1, slices={"3g.40gb": 2}), SLICE, 3 / 7),
        (LabMachine("n", 1, "NVIDIA-A30", slices={"2g.12gb": 2}), "nvidia.com/mig-2g.12gb", 1 / 2),
    ],
)
def test_a_share_or_a_slice_is_its_fraction_of_a_card(machine, resource, fraction):
    assert card_fraction(node_usage(node_of(machine), []), resource) == pytest.approx(fraction)


@pytest.mark.parametrize(
    ("labels", "offered", "fraction"),
    [
        ({"product": "NVIDIA-A100-SXM4-40GB-MIG-2g.10gb", "count": "3"}, 3, 2 / 7),
        ({"product": "NVIDIA-A100-SXM4-40GB-MIG-2g.10gb-SHARED", "count": "3", "replicas": "2"}, 6, 1 / 7),
        ({"product": "Tesla-T4", "count": "2"}, 10, 1 / 5),
        ({}, 4, 1),
        ({"product": "NVIDIA-A10-12Q", "count": "1"}, 1, 1 / 2),
        ({"product": "NVIDIA-A10-12Q-SHARED", "count": "1", "replicas": "2"}, 2, 1 / 4),
        ({"product": "GRID-A100-10C", "count": "1"}, 1, 1 / 4),
        ({"product": "GRID-A100D-10C", "count": "1"}, 1, 1 / 8),
        ({"product": "GRID-A100D-3-40C", "count": "1"}, 1, 3 / 7),
        ({"product": "NVIDIA-A30-2-12C", "count": "1"}, 1, 1 / 2),
        ({"product": "NVIDIA-A16-4Q", "count": "1"}, 1, 1),
    ],
)
def test_a_plain_gpu_is_as_much_of_a_card_as_the_labels_and_the_offer_say(labels, offered, fraction):
    node, offer = node_of(LabMachine("n", 1)), {GPU_RESOURCE: offered}
    metadata = replace(node.metadata, labels={f"{GPU_RESOURCE}.{key}": value for key, value in labels.items()})
    node = replace(node, metadata=metadata, status=replace(node.status, capacity=offer, allocatable=offer))
    assert card_fraction(node_usage(node, []), GPU_RESOURCE) == pytest.approx(fraction)


def test_a_vms_vgpu_is_the_part_of_a_card_that_its_resource_names():
    node, offer = node_of(LabMachine("n", 0)), {"nvidia.com/GRID_T4-4Q": 4}
    node = replace(node, status=replace(node.status, capacity=offer, allocatable=offer))
    assert card_fraction(node_usage(node, []), *offer) == pytest.approx(1 / 4)


@pytest.mark.parametrize("group", ["job-train", "jobset-train", "pod-train", "pods-train"])
def test_a_group_goes_by_the_name_that_other_pages_give_it_and_keeps_its_key(world, group):
    world.run("job-1", "a")
    world.run("other", "b")
    [pod] = world.pods("other")
    owner = replace(pod.owner, kind="Job")
    marks = {"labels": {names.GROUP_UID: "u"}, "annotations": {names.GPU_GROUP: group}, "owner_references": (owner,)}
    world.cluster.pods.store.put(replace(pod, metadata=replace(pod.metadata, **marks)))
    world.wait(30)
    UsageDay.objects.update(group_name="", idle=5)  # as the earlier release counted them
    world.wait(30)
    world.lose_sight_of(pod)
    world.wait(30)

    browser, day = Client(), UsageDay.objects.first().day
    browser.force_login(person("viewer"))
    answered = browser.get("/api/v1/usage", {"by": "job", "from": day, "to": day}).json()["rows"]
    for rows in (answered, reports.most_wasteful(day, day, 5)):
        assert {row["job"]: row["name"] for row in rows} == {group: "train", "job-1": "job-1"}


def test_deleting_an_open_repair_closes_its_incident_with_what_it_cost(world):
    world.run("train", "a")
    world.wait(5)
    repair = world.condemn("a")
    world.end("train", EndReason.NODE_LOST)
    world.wait(5)
    world.cluster.repairs.store.remove(repair)
    world.restart_worker()
    world.run("train", "b")
    world.wait(60)
    story = world.story(repair)
    assert (story["over"], story["phase"], story["events"][-1]["detail"]) == (
        True,
        "Cancelled",
        "its NodeRepair was deleted",
    )
    assert story["gpuHours"]["outOfService"] == pytest.approx(8 * 10 / 3600)


def test_an_incident_is_not_over_until_the_ledger_has_its_cost(world):
    world.run("train", "a")
    world.wait(5)
    repair = world.condemn("a")
    world.end("train", EndReason.NODE_LOST)
    world.run("train", "b")
    world.wait(5)
    world.mend(repair)
    world.wait(15)
    assert (world.story(repair)["over"], world.books.pause(0.01)) == (False, 2)
    world.wait(60)
    assert (world.story(repair)["over"], world.work_lost(repair), world.books.pause(0.01)) == (True, 40, 30)


@pytest.mark.parametrize("cancelled_first", [False, True])
def test_nobody_is_charged_for_a_dead_node_even_across_a_restart_of_the_worker(world, cancelled_first):
    world.run("train", "a")
    world.wait(15)
    world.mark("a", "Suspect")
    if cancelled_first:
        world.cancel("train")
    world.wait(6)
    world.mark("a", "Dead")
    if not cancelled_first:
        world.end("train", EndReason.NODE_LOST)
        world.cancel("train")
    world.wait(200)
    world.restart_worker()
    world.wait(4000)
    world.mark("a")
    world.wait(10)
    world.stop(*world.pods("train"))
    world.wait(60)
    assert booked() == {"faults": 8 * 21}


def test_a_job_that_is_cancelled_while_it_hangs_loses_its_time_since_the_last_checkpoint(world):
    world.run("train", "a")
    world.wait(100)
    world.save("train")
    world.wait(50)
    world.stall("train")
    world.wait(250)
    world.cancel("train")
    world.wait(90)
    assert booked() == {"unmeasured": 8 * 100, "failures": 8 * 300}


def test_the_ledger_goes_on_when_a_dead_nodes_pods_go_while_no_worker_runs(world):
    world.run("train", "a")
    world.wait(20)
    world.mark("a", "Dead")
    world.end("train", EndReason.NODE_LOST)
    world.wait(70)
    world.lose_sight_of(*world.pods("train"))
    world.wait(60)
    assert booked() == {"faults": 160}


def test_a_loss_reaches_its_incident_although_the_worker_restarted_and_the_gang_moved_meanwhile(world):
    world.run("train", "a")
    world.wait(40)
    repair = world.condemn("a")
    world.end("train", EndReason.NODE_LOST)
    world.run("train", "b")
    world.restart_worker()
    world.wait(60)
    assert world.work_lost(repair) == 320


@pytest.mark.parametrize(
    ("reason", "second_fault", "charged"),
    [(EndReason.WORKER_LOST, False, [0]), (EndReason.NODE_LOST, True, [0, 1920]), (EndReason.NODE_LOST, False, [1920])],
)
def test_a_logged_fault_that_a_gang_outlived_is_blamed_only_if_nothing_else_is(world, reason, second_fault, charged):
    world.run("train", "a", "b")
    world.wait(10)
    repairs = [world.condemn("a", phase=RepairPhase.PENDING)]
    world.wait(110)
    repairs += [world.condemn("b", phase=RepairPhase.PENDING)] if second_fault else []
    world.end("train", reason)
    world.wait(70)
    assert [world.work_lost(each) for each in repairs] == charged


def test_a_pod_that_outlives_its_nodes_death_is_charged_again_from_its_return(world):
    world.run("serve", "a")
    world.wait(10)
    world.mark("a", "Dead")
    world.wait(100)
    world.mark("a")
    world.wait(7)
    world.stop(*world.pods("serve"))
    world.wait(60)
    assert booked() == {"unmeasured": 8 * 17}


@pytest.mark.parametrize(
    ("cause", "reason", "status", "kind"),
    [
        (lambda _: None, EndReason.WORKER_FAILED, {}, "failures"),
        (lambda _: None, EndReason.HUNG, {}, "failures"),
        (lambda world: world.condemn("c"), EndReason.WORKER_FAILED, {}, "failures"),
        (lambda world: world.condemn("a", age=100), EndReason.WORKER_FAILED, {}, "failures"),
        (lambda world: world.condemn("a"), EndReason.PREEMPTED, {}, "preemption"),
        (lambda _: None, EndReason.WORKER_LOST, {"conditions": BY_SCHEDULER}, "preemption"),
        (lambda _: None, EndReason.WORKER_LOST, {}, "planned"),
        (lambda world: world.mark("a", cordoned=True), EndReason.NODE_LOST, {}, "planned"),
        (lambda world: world.condemn("a", planned=True), EndReason.NODE_LOST, {}, "planned"),
        (lambda world: world.condemn("a"), EndReason.WORKER_LOST, {}, "faults"),
        (lambda world: world.mark("a", "Dead", cordoned=True), EndReason.NODE_LOST, {}, "faults"),
        (lambda _: None, EndReason.SPEC_CHANGED, {}, "unmeasured"),
    ],
)
def test_lost_time_is_booked_under_its_cause(world, cause, reason, status, kind):
    world.run("train", "a")
    world.wait(20)
    cause(world)
    world.end("train", reason, **status)
    world.wait(40)
    assert booked() == {kind: 160}


def test_short_jobs_are_charged_their_pods_own_timestamps_however_late_their_end_is_heard(world):
    chance, stamped = random.Random(1), 0
    for number in range(60):
        world.now += (fraction := chance.random())
        began = world.now
        world.run(f"job-{number}", "a", gpus=1)
        ended = began + chance.uniform(0.5, 1.5)
        world.now = round(world.now - fraction)
        world.wait(chance.choice((3, 3, 12)))
        world.stop(*world.pods(f"job-{number}"), at=ended)
        stamped += ended // 1 - began // 1
    world.wait(60)
    assert booked() == {"unmeasured": stamped}


@pytest.mark.parametrize("seed", range(3))
def test_after_random_faults_the_incidents_the_ledger_and_the_csv_add_up_to_what_was_lost(db, monkeypatch, seed):
    chance, world = random.Random(seed), World(monkeypatch, (NOW // DAY + 1) * DAY - 400)  # across midnight
    shapes = {"card": ({}, GPU_RESOURCE, 1), "share": ({"replicas": 4}, GPU_RESOURCE, 1 / 4)}
    shapes["slice"] = ({"slices": {"3g.40gb": 16}}, SLICE, 3 / 7)
    expected, cards, repairs, saved = Counter(), 0, [], {}

    def start(unit):
        """On fresh nodes, so that the oracle needs no rule about old faults."""
        epoch = world.job(unit).status.epoch if world.job(unit) else 0
        world.add(*(nodes := [f"{unit}-{epoch}-{rank}" for rank in range(2)]), **shapes[unit][0])
        world.run(unit, *nodes, gpus=3, resource=shapes[unit][1])
        saved[unit] = world.now

    for unit in shapes:
        start(unit)
    for _ in range(40):
        world.wait(chance.randint(6, 25))
        unit = chance.choice(list(shapes))
        nodes, lost, opened = world.job(unit).status.nodes, 6 * (world.now - saved[unit]), []
        match chance.choice(("checkpoint", "fault", "fault", "two", "late", "dead", "crash", "preempt", "reboot")):
            case "checkpoint":
                world.report(unit, 0)
                saved[unit] = world.now
                continue
            case "fault" | "two" as what:
                kind, opened = "faults", [world.condemn(node) for node in nodes[: 1 + (what == "two")]]
                world.end(unit, EndReason.NODE_LOST)
            case "late":
                world.end(unit, EndReason.WORKER_FAILED)
                world.wait(2)
                kind, opened = "faults", [world.condemn(chance.choice(nodes))]
            case "reboot":
                kind, opened = "planned", [world.condemn(nodes[0], planned=True)]
                world.end(unit, EndReason.NODE_LOST)
            case "dead":
                world.mark(nodes[0], "Dead")
                kind = "faults"
                world.end(unit, EndReason.NODE_LOST)
                if chance.random() < 0.5:
                    world.wait(65)
                    world.lose_sight_of(next(each for each in world.pods(unit) if each.spec.node_name == nodes[0]))
            case what:
                kind = "failures" if what == "crash" else "preemption"
                world.end(unit, EndReason.WORKER_FAILED if what == "crash" else EndReason.PREEMPTED)
        expected[kind, unit] += lost
        cards += lost * shapes[unit][2] * bool(opened)
        world.wait(chance.randint(0, 3))
        start(unit)
        world.report(unit)
        repairs += opened
        world.wait(5)
        for name in opened:
            (world.mend if chance.random() < 0.7 else world.cluster.repairs.store.remove)(name)
    world.wait(70)

    browser = Client()
    browser.force_login(person("viewer"))
    sums, in_cards, rounding = totals(lambda path: browser.get(f"/api/v1/{path}"), repairs, "to=2027-01-17&days=7")
    assert len(expected) > 6
    for source, found in sums.items():
        assert found == pytest.approx(expected, abs=rounding if "csv" in source else 1e-3), source
    assert in_cards == pytest.approx({"ledger": cards, "incidents": cards})
    assert not Incident.objects.filter(over=False).exists()


def test_a_step_is_listed_at_the_time_of_its_result(world):
    repair = world.cluster.repairs.store.get(name := world.condemn("a"))
    done = RepairStep(
        RepairAction.RESET, format_timestamp(NOW + 1), result=StepResult.PASSED, ended_at=format_timestamp(NOW + 4)
    )
    world.put(repair, replace(repair.status, steps=(done, RepairStep(RepairAction.BURN_IN, format_timestamp(NOW + 4)))))
    world.wait(5)
    assert [(each["at"], each["what"]) for each in world.story(name)["events"][-2:]] == [
        (format_timestamp(NOW + 4), "Reset passed"),
        (format_timestamp(NOW + 4), "Burn-in under way"),
    ]
