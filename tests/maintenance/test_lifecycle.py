"""What a maintenance promises about its nodes, on a fake clock."""

import random

import pytest
from msgspec.structs import replace

from controllers.api import names
from controllers.api.maintenance import MAX_NODES
from controllers.api.noderepair import (
    NodeRepair,
    RepairAction,
    RepairPhase,
    RepairSpec,
    RepairStatus,
    RepairVerb,
    StepResult,
)
from controllers.api.signals import Signal, SignalKind
from controllers.config import Config, SettingError
from controllers.health.diagnosis.faults import fault_of
from controllers.health.diagnosis.maintenance_alerts import maintenance_alerts
from controllers.health.diagnosis.prerequisites import ClusterFacts
from controllers.health.repair import planned, step_jobs
from controllers.kube.clock import format_timestamp
from controllers.kube.objects import ObjectMeta
from controllers.maintenance.selection import problems
from controllers.nvidia.gpu_access import GpuAccess
from tests.maintenance.world import STEP_SECONDS, Machine, World
from tests.support.builders import NOW

BARE = {"repair_image": "", "burn_in_image": "", "maintenance_commands": (), "maintenance_webhooks": ()}
ACTIONS = {
    "reboot": ({"action": "Reboot"}, ["Reboot", "BurnIn"]),
    "command": ({"action": "Command", "command": "upgrade", "thenReboot": True}, ["Command", "Reboot", "BurnIn"]),
    "webhook": ({"action": "Webhook", "webhook": "firmware"}, ["Webhook", "BurnIn"]),
    "hold": ({"action": "Hold"}, ["BurnIn"]),
}


def alerts(world):
    return sorted(each.key for each in maintenance_alerts(world.maintenances["patch"]))


def finish(world):
    """Run to the end, with a person who uncordons each node that is held."""
    for _ in range(200):
        for node in world.run(STEP_SECONDS).status.nodes:
            if node.state == "Held":
                world.cordon(node.name, False)
        if world.maintenances["patch"].finished:
            return world
    raise AssertionError(world.status)


@pytest.mark.parametrize(("spec", "launched"), ACTIONS.values(), ids=ACTIONS)
def test_a_leader_that_dies_after_any_write_runs_nothing_twice_and_keeps_the_limit(spec, launched):
    def run(*kill_after):
        world = World(2).plan(**spec)
        world.occupy("n1")
        world.kill_after = set(kill_after)
        finish(world)
        assert (world.status.phase, world.states, world.marked()) == ("Succeeded", ["Done", "Done"], []), kill_after
        assert [each.actions for each in world.machines.values()] == [launched, launched], kill_after
        assert (world.most_out, len(world.repairs)) == (1, 2), kill_after
        return world.writes

    writes = run()
    for number in range(1, writes + 1):
        run(number)
    run(*range(1, 10 * writes))


@pytest.mark.parametrize("seed", range(40))
def test_stale_caches_kills_and_orders_never_pass_the_limit_or_strand_a_node(seed):
    chance = random.Random(seed)
    limit = chance.randint(1, 3)
    spec, launched = chance.choice(list(ACTIONS.values()))
    world = World(5).plan(**spec, maxUnavailable=limit)
    world.cached = lambda versions: versions[-1] if chance.random() < 0.7 else chance.choice(versions[-4:])
    world.kill_after = set(chance.sample(range(300), 100))
    for name, machine in world.machines.items():
        world.occupy(name)
        machine.refuses = chance.random() < 0.5
    for _ in range(12):
        world.edit(paused=chance.random() < 0.3).run(STEP_SECONDS)
        chance.choice(list(world.machines.values())).refuses = False
    for machine in world.machines.values():
        machine.refuses = False
    finish(world.edit(paused=False, cancelled=seed % 4 == 0))
    assert (world.most_out <= limit, world.marked()) == (True, [])
    for node in world.status.nodes:
        ran = world.machines[node.name].actions
        assert ran == (launched if node.state == "Done" else launched[: len(ran)])
    assert seed % 4 == 0 or world.states == ["Done"] * 5


def test_a_hold_needs_no_setting_is_only_a_cordon_and_its_checks_follow_an_uncordon():
    world = World(2, **BARE).plan(action="Hold", reason="new fans").run()
    node = world.node("n1")
    assert (world.states, node.spec.unschedulable, node.spec.taints) == (["Held", "Waiting"], True, ())
    assert node.metadata.annotations[names.CORDON_REASON] == "new fans"
    assert (alerts(world.run(30 * 3600, 3600)), world.states) == (
        ["MaintenanceLate/patch", "MaintenanceNodeHeld/n1"],
        ["Held", "Waiting"],
    )

    world.machines["n1"].checks = None, "the check nccl is running"
    node = world.cordon("n1", False).run().node("n1")
    assert (world.states, node.spec.unschedulable, len(node.spec.taints)) == (["Checking", "Waiting"], False, 1)
    world.machines["n1"].checks = StepResult.PASSED, ""
    assert (world.run().states, world.marked()) == (["Done", "Held"], ["n2"])
    world.order("n2", RepairVerb.HAND_BACK).run()
    assert (world.status.phase, world.marked(), world.steps("n2")) == (
        "Succeeded",
        [],
        ["Hold Passed", "BurnIn Skipped"],
    )


def test_a_hold_leaves_the_burn_in_out_where_there_is_no_right_to_run_it():
    world = World(1).plan(action="Hold")
    world.cluster = ClusterFacts(may_create_jobs=False)
    assert finish(world).states == ["Done"]
    assert "may not create Jobs" in world.status.nodes[0].message


@pytest.mark.parametrize("action", ["Hold", "Reboot"])
def test_somebody_elses_cordon_is_never_lifted(action):
    world = World(1).cordon("n1").plan(action=action).run()
    if action == "Hold":
        world.order("n1", RepairVerb.HAND_BACK)
    node = world.run(60).node("n1")
    assert (world.states, node.spec.unschedulable, node.spec.taints, node.metadata.annotations) == (
        ["Done"],
        True,
        (),
        {},
    )


def test_a_node_that_is_handed_back_while_it_is_off_is_awaited():
    world = World(1, reboot_timeout=100).plan(action="Hold").run()
    world.machines["n1"].off = True
    assert world.cordon("n1", False).run(90).states == ["Checking"]
    assert (world.run(20).states, world.status.nodes[0].message) == (
        ["Failed"],
        "it was uncordoned, but has not come up",
    )


def break_node(world, how):
    machine = world.machines["n1"]
    machine.stays_down = how == "did not end"
    machine.gpus_after_boot = 7 if how == "offers 7 and not 8" else 8
    machine.exit_codes = {"no space left": {RepairAction.COMMAND: 100}, "burn-in": {RepairAction.BURN_IN: 1}}.get(
        how, {}
    )
    machine.checks = (StepResult.FAILED, how) if how == "the check nccl failed" else None
    machine.refuses = how == "PodDisruptionBudget"
    machine.silence = how if how == "its agent is silent" else ""


@pytest.mark.parametrize(
    "how",
    [
        "PodDisruptionBudget",
        "no space left",
        "did not end",
        "offers 7 and not 8",
        "its agent is silent",
        "burn-in",
        "the check nccl failed",
    ],
)
def test_a_failure_keeps_its_node_out_and_stops_the_maintenance_until_a_person_resumes_it(how):
    world = World(2, reimage_webhook="http://127.0.0.1/", repair="full").plan(**ACTIONS["command"][0])
    world.occupy("n1")
    break_node(world, how)
    world.run(4000, 100)
    assert (world.status.phase, world.states, world.marked()) == ("Stopped", ["Failed", "Waiting"], ["n1"])
    assert how in world.status.message
    assert alerts(world) == ["MaintenanceNodeFailed/n1", "MaintenanceStopped/patch"]
    assert set(world.machines["n1"].actions) <= {"Command", "Reboot", "BurnIn"}

    world.edit(acknowledged_failures=1).run(60)
    assert (world.status.phase, world.states) == ("Running", ["Failed", "Waiting"])  # it still fills the limit
    break_node(world, "")
    finish(world.order("n1", RepairVerb.RETRY))
    assert (world.states, world.marked(), world.steps("n1").count("Command Passed")) == (["Done", "Done"], [], 1)


def test_a_node_that_stood_failed_for_hours_does_not_make_the_deadline_look_lost():
    world = World(8).plan()
    break_node(world, "burn-in")
    world.run(100).run(12 * 3600, 12 * 3600).order("n1", RepairVerb.RELEASE).edit(acknowledged_failures=1).run()
    assert (world.states[:2], world.status.late) == (["Done", "Working"], False)


def test_it_goes_on_after_as_many_failures_as_it_allows():
    world = World(4).plan(maxUnavailable=3, maxFailures=2)
    break_node(world, "burn-in")
    assert (world.run(100).status.phase, world.states) == ("Running", ["Failed", "Done", "Done", "Done"])
    assert (world.order("n1", RepairVerb.RELEASE).run().status.phase, world.marked()) == ("Succeeded", [])


def test_a_pause_returns_a_node_that_is_draining_and_finishes_one_that_is_rebooting():
    world = World(3).plan(maxUnavailable=2)
    world.occupy("n2")
    world.machines["n2"].refuses = True
    assert world.run().states == ["Working", "Draining", "Waiting"]
    world.edit(paused=True).run(100)
    assert (world.status.phase, world.states, world.marked()) == ("Paused", ["Done", "Waiting", "Waiting"], [])
    assert not any(each.closes_at or each.wanted for each in world.status.nodes)


def test_a_cancellation_waits_for_a_reboot_and_then_returns_the_node():
    world = World(2).plan().run().edit(cancelled=True).run()
    assert (world.status.phase, world.marked()) == ("Cancelling", ["n1"])
    world.run(STEP_SECONDS)
    assert (world.status.phase, world.marked(), world.machines["n2"].actions) == ("Cancelled", [], [])


def test_the_pause_switch_of_repairs_holds_every_further_step():
    world = World(2).plan().run()
    world.switch = "by ana"
    assert (world.run(600).status.phase, world.machines["n1"].actions, world.marked()) == ("Paused", ["Reboot"], ["n1"])
    world.switch = ""
    assert finish(world).states == ["Done", "Done"]


def test_a_node_that_joins_is_left_alone_and_one_that_leaves_is_skipped_unless_it_was_rebooted():
    world = World(3, reboot_timeout=100).plan().run()
    world.machines["late"] = Machine("late")
    del world.machines["n1"], world.machines["n2"]
    assert (world.run(200).states, world.status.phase) == (["Failed", "Skipped", "Waiting"], "Stopped")
    finish(world.order("n1", RepairVerb.RELEASE).edit(acknowledged_failures=1))
    assert (world.machines["n3"].actions, world.machines["late"].actions) == (["Reboot", "BurnIn"], [])


def test_a_node_that_is_down_counts_against_the_limit_until_it_is_left_out():
    world = World(2).plan()
    world.machines["n1"].off = True
    assert (world.run(60).states, "not Ready" in world.status.nodes[0].message) == (["Waiting", "Waiting"], True)
    assert finish(world.edit(skip=("n1",))).states == ["Skipped", "Done"]


def test_a_repair_takes_over_the_taint_of_a_node_that_faults_during_its_turn():
    world = World(1, repair="cordon").plan().run()
    status = RepairStatus(RepairPhase.CORDONED)
    world.repairs["n1-1"] = NodeRepair(ObjectMeta("n1-1"), RepairSpec("n1", "OffBus"), status)
    assert (world.run(60).states, "n1-1" in world.status.message) == (["Failed"], True)
    node = world.edit(cancelled=True).run().node("n1")
    assert ([each.value for each in node.spec.taints], node.metadata.annotations) == (["automatic"], {})


def test_work_that_lands_just_as_its_node_is_chosen_is_not_evicted():
    world = World(1).plan()
    world.occupy("n1", {names.JOB: "fresh", names.JOB_UID: "fresh"})
    owner = {"apiVersion": names.API_VERSION, "kind": "GpuJob", "name": "fresh", "uid": "fresh", "controller": True}
    world.machines["n1"].pods[0]["metadata"]["ownerReferences"] = [owner]
    while not any(each.finished for each in world.repairs.values()):
        world._reconcile_maintenance("patch")
        for turn in list(world.repairs.values()):
            world._reconcile_repair(turn)
    assert (world.turn("n1").withdrawn, len(world.machines["n1"].pods), world.marked()) == (True, 1, [])


def test_a_second_maintenance_waits_for_the_nodes_that_it_shares():
    world = World(2).plan("first", action="Hold").plan().run(600)
    assert (world.status.phase, world.marked()) == ("Pending", ["n1"])
    assert world.status.message == "waiting for the maintenance first to end, since it also has n1 and n2"
    assert finish(world.edit("first", cancelled=True)).states == ["Done", "Done"]


def test_a_second_maintenance_leaves_alone_a_node_that_the_first_is_done_with_while_another_is_out():
    world = World(2).plan("first", action="Hold").run().cordon("n1", False).run(60)
    world.plan(nodes=["n1"]).run(600)
    assert (world.status.phase, world.marked(), world.most_out) == ("Pending", ["n2"], 1)
    assert (finish(world.cordon("n2", False)).states, world.most_out) == (["Done"], 1)


def test_putting_the_start_off_lets_stopped_work_use_every_node_again():
    world = World(2).plan().run().edit(not_before=format_timestamp(NOW + 3600))
    maintenance = world.maintenances["patch"]
    world._store(world.maintenances, replace(maintenance, status=replace(maintenance.status, barred=("team/train",))))
    assert (world.run().status.phase, world.status.barred) == ("Pending", ())


def test_nothing_goes_out_before_the_earliest_start():
    world = World(1).plan(notBefore=format_timestamp(NOW + 3600), deadline=format_timestamp(NOW + 9000)).run(3599, 600)
    assert (world.status.phase, world.repairs, world.status.nodes[0].closes_at) == (
        "Pending",
        {},
        format_timestamp(NOW + 3600),
    )
    assert world.run(1).states == ["Working"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"nodeSelector": {"rack": "z"}}, "spec.nodeSelector: rack=z matches no node"),
        ({"nodes": ["n1", "n9"]}, "spec.nodes: there is no node called n9"),
        ({"deadline": "2020-01-01T01:00:00+01:00"}, "spec.deadline: 2020-01-01 00:00 UTC has already passed"),
    ],
)
def test_a_spec_that_cannot_be_carried_out_is_refused_by_name_and_touches_nothing(spec, words):
    world = World().plan(**spec).run(60)
    assert (world.status.phase, world.status.message.startswith(words), world.writes) == ("Refused", True, 1)


def test_more_nodes_than_a_status_can_hold_are_refused():
    many = [f"n{number}" for number in range(MAX_NODES + 1)]
    [problem] = problems(World(0).plan().maintenances["patch"].spec, many, many, NOW)
    assert "at most 2,000" in problem.message


@pytest.mark.parametrize("action", ["reboot", "command", "webhook"])
def test_an_installation_that_has_not_opted_in_runs_nothing_and_evicts_nothing(action):
    world = World(1, **BARE).plan(**ACTIONS[action][0])
    world.occupy("n1")
    machine = world.run(600).machines["n1"]
    assert (machine.actions, len(machine.pods), world.marked(), alerts(world)) == (
        [],
        1,
        [],
        ["MaintenanceBlocked/patch"],
    )
    assert "GPUCLOUD_" in world.status.blocked


def test_a_commands_text_comes_from_the_settings_and_does_not_pass_for_done_after_a_boot():
    world = World(1, maintenance_commands=(("upgrade", "echo $HOME"),)).plan(action="Command", command="upgrade").run()
    [container] = step_jobs.job(world.turn("n1"), world.config, GpuAccess())["spec"]["template"]["spec"]["containers"]
    guard, command = container["command"][-1].splitlines()
    assert ("exit 1" in guard, command) == (True, "echo $$HOME")


@pytest.mark.parametrize("text", ["upgrade=yes", '["a"]', '{"Bad Name": "http://a/"}', '{"a": "file:///s3cret"}'])
def test_a_malformed_list_of_webhooks_is_refused_without_being_quoted(text):
    with pytest.raises(SettingError, match="GPUCLOUD_MAINTENANCE_WEBHOOKS is not a JSON object") as refused:
        Config.from_environment({"GPUCLOUD_MAINTENANCE_WEBHOOKS": text})
    assert "s3cret" not in str(refused.value)


def test_a_planned_reboot_excuses_a_link_that_goes_down_but_no_proof_of_broken_hardware():
    turn = finish(World(1).plan()).turn("n1")
    during = NOW + STEP_SECONDS + 1

    def excused(kind, at):
        return planned.excuses([turn], fault_of(Signal("n1", kind, at)))

    assert [excused(SignalKind.LINK_FLAP, at) for at in (NOW - 60, during, NOW + 600)] == [False, True, False]
    assert not excused(SignalKind.MEMORY_ECC, during)
    assert (turn.holds, turn.spends_budget, turn.status.answered_until) == (False, False, None)
