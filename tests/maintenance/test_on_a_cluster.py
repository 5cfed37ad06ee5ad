"""Maintenances and drains that wait, on the real control plane."""

import json
import math
import threading
import time

import pytest

from controllers.actions import maintenance as actions
from controllers.actions import nodes, repairs
from controllers.actions.action_context import ActionContext
from controllers.actions.outcome import Refused
from controllers.actions.plans import carry_out
from controllers.api.healthcheck import HEALTH_CHECKS
from controllers.api.maintenance import MAINTENANCES, maintenance_of
from controllers.api.noderepair import NODE_REPAIRS
from controllers.cli.main import main
from controllers.health.repair.active_alerts import FiringAlerts
from controllers.kube.client import Client
from controllers.kube.connection import Connection
from controllers.kube.errors import ApiError, Unreachable
from controllers.kube.resources import NODES, PODS
from controllers.lab.simulators.faults.repairs import HOLD
from controllers.lab.simulators.kubelet.controller import SILENT
from controllers.maintenance.offer import read_offer
from controllers.training.reports import ProgressReport
from controllers.util.times import rfc3339
from tests.health.support import Ward, receiver
from tests.support import chart
from tests.support.builders import PATIENT, Team, machines
from tests.support.waiting import until

RACK = {"gpucloud.dev/domain": "a"}


@pytest.fixture
def team(kube, namespace):
    return Team(kube, namespace)


def apply(kube, name="patch", within=86400, **spec):
    spec = {"nodeSelector": RACK, "deadline": rfc3339(int(time.time() + within)), "action": "Hold", **spec}
    return kube.create(MAINTENANCES, {"metadata": {"name": name}, "spec": spec})


def when(kube, check, name="patch"):
    try:
        return until(lambda: check(status := kube.get(MAINTENANCES, name).status) and status, 60)
    except AssertionError:
        raise AssertionError(f"{name} stayed at {kube.get(MAINTENANCES, name).status}") from None


def states(kube, **wanted):
    return when(kube, lambda status: wanted.items() <= {each.name: each.state for each in status.nodes}.items())


def out(kube):
    return [
        each.name for each in kube.list(NODES) if each.spec.unschedulable or each.spec.taints or maintenance_of(each)
    ]


def test_a_hold_made_with_kubectl_on_default_settings_waits_for_a_job_and_is_handed_back_in_every_way(
    fleet, controllers, plane, team, kube, capsys
):
    def gpuctl(*words):
        code = main(["--kubeconfig", str(plane.kubeconfig), "maintenance", *words])
        return code, "".join(capsys.readouterr())

    fleet(machines(3))
    controllers(**PATIENT)
    job = team.start(activeDeadlineSeconds=3600, nodeSelector={"kubernetes.io/hostname": "a1"})
    apply(kube)
    status = states(kube, a1="Waiting", a2="Held", a3="Waiting")
    assert (out(kube), kube.get(NODES, "a2").spec.unschedulable, status.nodes[0].job) == (["a2"], True, job.id)
    assert "Held" in gpuctl("show", "patch")[1]
    assert gpuctl("hand-back", "a3") == (1, "gpuctl: a3 is not out for a maintenance\n")

    kube.patch(NODES, "a2", {"spec": {"unschedulable": None}})
    states(kube, a1="Waiting", a2="Done", a3="Held")
    assert gpuctl("hand-back", "a3") == (0, "the maintenance of a3 goes on to its checks\n")
    states(kube, a1="Waiting", a3="Done")
    assert (out(kube), team.job().status.epoch) == ([], 1)

    team.end(team.pods(job)[0], 0)
    states(kube, a1="Held")
    nodes.cordon(kube, "a1", "", "ana")
    assert gpuctl("cancel", "patch", "--reason", "enough")[0] == 0
    assert "enough" in when(kube, lambda status: status.phase == "Cancelled").message
    assert (out(kube), maintenance_of(kube.get(NODES, "a1"))) == (["a1"], "")
    assert [each["name"] for each in json.loads(gpuctl("list", "--all", "-o", "json")[1])] == ["patch"]

    apply(kube, "again", nodes=["a2"])
    when(kube, lambda status: [each.state for each in status.nodes] == ["Held"], "again")
    kube.delete(MAINTENANCES, kube.get(MAINTENANCES, "again"))
    until(lambda: out(kube) == ["a1"])

    restored = {"node": "a3", "reason": "old", "drainOnly": True, "maintenance": {"name": "gone", "action": "Hold"}}
    kube.create(NODE_REPAIRS, {"metadata": {"name": "restored"}, "spec": restored})
    assert [each.phase for each in Ward(kube).reaches("restored", "Cancelled").status.history] == ["Cancelled"]


def test_bad_input_is_refused_by_name_and_the_preview_says_whose_jobs(fleet, controllers, plane, team, kube):
    fleet(machines(2))
    controllers(**PATIENT, maintenance_webhooks=(("firmware", "http://127.0.0.1:9/s3cret"),))
    team.start(workers=2)
    web = chart.client_of(plane, chart.WEB)
    until(lambda: (offer := read_offer(web)) and offer.webhooks == ("firmware",))

    def plan(name="patch", **spec):
        return actions.plan_create(
            ActionContext(web), name, {"nodeSelector": RACK, "deadline": "+2d", "action": "Hold", **spec}
        )

    for spec, words in (
        ({"deadline": "2040-01-01T09:00:00"}, "spec.deadline: .* has no time zone"),
        ({"notBefore": "+3d"}, "spec.deadline: .*must be later than notBefore"),
        ({"nodeSelector": {"rack": "z"}}, "spec.nodeSelector: rack=z matches no node"),
        ({"deadline": "+10m"}, "spec.deadline: cannot be met: 2 nodes, 1 at a time and 20 min each"),
        ({"maxUnavailable": 0}, "spec.maxUnavailable: must be 1 or more"),
        ({"action": "Reboot"}, "spec.action: Reboot needs GPUCLOUD_REPAIR_IMAGE"),
        ({"action": "Command", "command": "rm -rf /"}, "spec.command: "),
        ({"action": "Command", "command": "upgrade"}, "upgrade is not in GPUCLOUD_MAINTENANCE_COMMANDS"),
        ({"action": "Webhook", "webhook": "bios"}, "bios is not in GPUCLOUD_MAINTENANCE_WEBHOOKS, which has firmware$"),
        ({"url": "http://127.0.0.1:9/"}, "spec.url: is not a field"),
    ):
        with pytest.raises(Refused, match=words):
            plan(**spec)
    with pytest.raises(ApiError, match="time zone"):
        apply(kube, deadline="2040-01-01T09:00:00")
    words = " ".join(plan(notBefore="+1d").preview.sentences)
    assert all(each in words for each in ("GPU-hours", f"{team.key('train')} (2 GPUs, in the queue default) restarts"))
    assert (kube.list(MAINTENANCES), kube.list(NODE_REPAIRS), out(kube)) == ([], [], [])

    plan(notBefore="+1d").act("new fans", "ana")
    when(kube, lambda status: status.nodes)
    with pytest.raises(Refused, match="the maintenance patch already has a1 and a2"):
        plan("other")
    with pytest.raises(ApiError, match="cannot be changed"):
        kube.patch(MAINTENANCES, "patch", {"spec": {"nodes": ["a1"]}})
    actions.plan_edit(ActionContext(web), "patch", {"maxUnavailable": 2}).act("", "ana")
    spec = kube.get(MAINTENANCES, "patch").spec
    assert (spec.max_unavailable, spec.reason, spec.requested_by) == (2, "new fans", "ana")


def test_a_reboot_waits_for_a_checkpoint_is_no_fault_and_the_jobs_owner_sees_why(fleet, controllers, team, kube):
    fleet(machines(3))
    ward = Ward(kube)
    watchful = {**PATIENT, "suspect_after": 5, "dead_after": 6}
    cluster = controllers(**watchful, repair="full", repair_image="tools").cluster
    kube.create(HEALTH_CHECKS, {"metadata": {"name": "burn"}, "spec": {"image": "burn", "afterRepair": True}})
    started = team.start(maxRestarts=0)
    (node,) = started.status.nodes

    def saved(seconds_ago):
        report = ProgressReport(0, 1, 0, 0, checkpoint_age_seconds=seconds_ago)
        cluster.progress.take(started.key, started.metadata.uid, 1, [report], time.monotonic())

    saved(1500)
    ward.annotate(node, HOLD, "true")
    apply(kube, within=1200, action="Reboot", nodes=[node], nodeSeconds=60)
    when(kube, lambda status: f"waiting for the next checkpoint of {started.key}" in status.message)
    assert (out(kube), team.job().status.epoch) == ([], 1)
    saved(0)
    states(kube, **{node: "Working"})
    job = team.running(epoch=2).status
    assert (job.restarts, job.attempts[0].reason, job.attempts[0].cause.kind) == (0, "Maintenance", "Maintenance")
    assert job.attempts[0].message == f"{node} is being drained for the maintenance patch"

    ward.annotate(node, SILENT, "true")
    until(lambda: cluster.liveness(node) == "Dead")
    ward.heard(node, "LinkFlap")
    assert f"NodeDead/{node}" not in [each.key for each in FiringAlerts(cluster).at(time.time())]
    for key in (SILENT, HOLD):
        ward.annotate(node, key, None)
    assert when(kube, lambda status: status.phase == "Succeeded").nodes[0].message == "it passed its checks"
    assert (len(kube.list(NODE_REPAIRS)), cluster.fault_logs.store.get(node).spec.faults, out(kube)) == (1, (), [])


class DiesOfItsFirstWrite(Connection):
    """The write lands, its answer is lost, and no other follows. The Lease is spared, to keep the test short."""

    def __init__(self, kubeconfig, written):
        super().__init__(str(kubeconfig))
        self.dead, self._written, self._one = threading.Event(), written, threading.Lock()

    def request(self, method, path, **options):
        spared = ("/leases", "/events", "/selfsubjectaccessreviews", "/configmaps")
        if method == "GET" or any(each in path for each in spared) or "dryRun" in (options.get("query") or {}):
            return super().request(method, path, **options)
        with self._one:
            if not self.dead.is_set():
                super().request(method, path, **options)
                self._written.append((method, path))
                self.dead.set()
        raise Unreachable("the process is gone")


def test_a_leader_that_dies_after_every_write_reboots_a_node_once_and_only_then_takes_the_next(
    fleet, controllers, plane, team, kube
):
    fleet(machines(2))
    team.plain_pod("web", "a1")
    apply(kube, action="Reboot")
    written, died_in = [], set()
    # The second node's turn would only repeat the first's.
    while len(kube.list(NODE_REPAIRS)) < 2:
        status = kube.get(MAINTENANCES, "patch").status
        connection = DiesOfItsFirstWrite(plane.kubeconfig, written)
        runtime = controllers(Client(connection), **PATIENT, repair_image="tools")
        assert connection.dead.wait(60), status
        runtime.stop()
        died_in |= {each.phase for each in kube.list(NODE_REPAIRS)}
        assert (len(out(kube)) <= 1, len(written) < 120) == (True, True), status

    posted = [path.rpartition("/")[2] for method, path in written if method == "POST"]
    assert sorted(posted) == ["eviction", "jobs", "noderepairs", "noderepairs"]
    assert (died_in, out(kube)) == ({"Pending", "Draining", "Remediating", "Validating", "Healthy"}, [])
    states(kube, a1="Done", a2="Draining")


def test_a_command_runs_on_its_node_and_a_webhooks_system_hands_its_node_back(fleet, controllers, team, kube):
    fleet(machines(2))
    with receiver(503) as (url, calls):
        named = {"maintenance_commands": (("upgrade", "true"),), "maintenance_webhooks": (("firmware", url),)}
        controllers(**PATIENT, repair_image="tools", **named)
        apply(kube, "upgrade", action="Command", command="upgrade", nodes=["a2"])
        apply(kube, action="Webhook", webhook="firmware", nodes=["a1"])
        until(lambda: len(calls) == 2)
    assert calls[0][1] == calls[1][1]
    assert (calls[0][1]["node"], calls[0][1]["maintenance"]) == ("a1", "patch")
    carry_out(lambda: actions.plan_hand_back(ActionContext(kube), "a1"), "", "the flasher")
    for name in ("patch", "upgrade"):
        when(kube, lambda status: status.phase == "Succeeded", name)
    assert (out(kube), "s3cret" in str(kube.list(NODE_REPAIRS))) == ([], False)


def test_a_drain_can_wait_for_jobs_until_they_end_or_its_time_is_up(fleet, controllers, team, kube):
    fleet(machines(2))
    controllers(**PATIENT)
    ward = Ward(kube)
    short, long = team.start("short"), team.start("long")
    web = team.plain_pod("web", short.status.nodes[0])
    first, second = (
        repairs.drain(kube, job.status.nodes[0], "", "ana", math.inf).after["repair"] for job in (short, long)
    )
    ward.says(first, f"waiting for {short.id} to end")
    ward.says(second, f"waiting for {long.id} to end")
    assert kube.get(PODS, web.key).metadata.deletion_timestamp is None

    team.end(team.pods(short)[0], 0)
    ward.reaches(first, "Drained")
    assert (team.finished("short").status.epoch, kube.find(PODS, web.key), team.job("long").status.phase) == (
        1,
        None,
        "Running",
    )
    repairs.drain(kube, long.status.nodes[0], "", "ana", 0.1)
    assert ward.reaches(second, "Drained").status.displaced == (long.id,)
