"""The health feed, the actions on repairs, the evidence for a return and the metrics, on the real control plane."""

import csv
import io
import json
import re
import time
from pathlib import Path

import pytest
import yaml

from controllers.actions.faults import INJECT
from controllers.api import names
from controllers.api.faultlog import FAULT_LOGS, Fault, FaultLogSpec
from controllers.api.noderepair import NODE_REPAIRS, RepairSpec
from controllers.api.signals import SignalKind
from controllers.config import Config
from controllers.kube.clock import format_timestamp
from controllers.kube.resources import NODES
from controllers.manager import Manager
from dashboard.feeds.builders import FeedSet
from dashboard.health import feed as health
from dashboard.models import AuditEntry
from tests.console.support import bare_node, post, report, scrape
from tests.kube.support import READ, User
from tests.support.builders import machines
from tests.support.waiting import until

pytestmark = pytest.mark.django_db

GPU, OTHER_GPU = "0000:18:00", "0000:2a:00"
REPAIRS = "/admin/dashboard/noderepair/"
RULES = Path(__file__).parents[3] / "deploy/prometheus-alerts.yaml"


def rows_of(hub, kind):
    return {key.partition("/")[2]: row for key, row in hub.rows("health").items() if key.startswith(f"{kind}/")}


def phases(hub):
    return {name: row["phase"] for name, row in rows_of(hub, "repair").items()}


def effects(browser, action, target):
    return " ".join(browser.get(f"/api/v1/previews/{action}", {"target": target}).json()["effects"])


def log(kube, node, *faults):
    kube.create(FAULT_LOGS, {"metadata": {"name": node}, "spec": FaultLogSpec(faults)})


def fault(kind, ago=0, **rest):
    return Fault(kind, format_timestamp(time.time() - ago), format_timestamp(time.time() - ago), **rest)


@pytest.fixture
def watcher(fleet):
    """`watcher(client)` is the tables of a worker that only watches, and a function that reads one of them."""
    clusters = []

    def start(client):
        runtime = Manager(client, Config())
        tables = FeedSet(runtime)
        clusters.append(runtime.cluster)
        runtime.cluster.start()
        until(lambda: all(each.synced or each.error for each in runtime.cluster.informers))

        def read(feed):
            tables.refresh([])
            return {key: json.loads(bytes(row)) for key, row in tables.tables[feed].take(whole=True).upsert.items()}

        return tables, read

    yield start
    for cluster in clusters:
        cluster.stop()


def test_a_node_that_is_only_condemned_is_not_healthy_and_faults_that_others_share_are_excused(live, kube):
    hub = live(machines(3))
    for node in ("a1", "a2", "a3"):
        report(kube, node, SignalKind.APP_FAULT, job="team/buggy")
        report(kube, node, SignalKind.LINK_FLAP)
    report(kube, "a1", SignalKind.APP_FAULT, job="team/unlucky")
    report(kube, "a1", SignalKind.OFF_BUS, code=79)

    def standings():
        faults = rows_of(hub, "faults").get("a1", {}).get("faults", [])
        return {each["job"] or each["kind"]: each["standing"] for each in faults}

    wanted = {"team/buggy": "excused", "LinkFlap": "excused", "team/unlucky": "counts", "OffBus": "counts"}
    until(lambda: standings() == wanted and rows_of(hub, "repair").get("a1-1", {}).get("waiting") == "Mode")
    assert rows_of(hub, "job")["team/buggy"]["nodes"] == rows_of(hub, "link")["a"]["nodes"] == ["a1", "a2", "a3"]
    assert list(rows_of(hub, "alert")) == ["LinkBlamed/a"]
    for feed in ("nodes", "map"):
        states = {name: (row["health"], row["cordoned"]) for name, row in hub.rows(feed).items()}
        assert states == {"a1": ("Condemned", False), "a2": ("Healthy", False), "a3": ("Healthy", False)}


def test_operators_pause_retry_release_and_cancel_and_prometheus_hears_of_it(login, live, kube):
    hub, operator = live(machines(2), repair="full", repair_budget="1"), login("operator")
    assert "goes on taking work" in until(lambda: hub.rows("health") and effects(operator, "pause", "automation"))
    try:
        assert post(operator, "automation/pause", {"reason": "rollout"}).status_code == 200
        until(lambda: scrape(operator).get(("gpucloud_repair_paused",)) == 1)
        report(kube, "a1", SignalKind.OFF_BUS)
        until(lambda: rows_of(hub, "repair").get("a1-1", {}).get("waiting") == "Paused")
        assert "rollout. Lets 1 repair go on" in effects(operator, "resume", "automation")
    finally:
        assert post(operator, "automation/resume").status_code == 200
    until(lambda: phases(hub) == {"a1-1": "Quarantined"})  # no rung is configured
    report(kube, "a2", SignalKind.MEMORY_ECC)
    until(lambda: rows_of(hub, "repair").get("a2-1", {}).get("waiting") == "Budget")

    ladders = {name: [(s["action"], s["state"]) for s in row["ladder"]] for name, row in rows_of(hub, "repair").items()}
    rungs = ("Reset", "Reboot", "Reimage")
    assert ladders == {"a1-1": [(each, "Skipped") for each in rungs], "a2-1": [(each, "Ahead") for each in rungs]}
    assert hub.rows("health")["status"]["slots"] == [{"node": "a1", "repair": "a1-1", "phase": "Quarantined"}]
    assert {name: row["health"] for name, row in hub.rows("nodes").items()} == {"a1": "Quarantined", "a2": "Cordoned"}
    assert effects(operator, "uncordon", "a1") == "Held by a repair, and out of use until that ends: a1."
    served = scrape(operator)
    assert {
        ("gpucloud_repairs", "Quarantined"): 1,
        ("gpucloud_repairs", "Draining"): 0,
        ("gpucloud_repair_budget",): 1,
        ("gpucloud_repair_budget_used",): 1,
        ("gpucloud_cordon_cap",): 3,
        ("gpucloud_cordon_cap_used",): 2,
        ("gpucloud_repair_paused",): 0,
        ("gpucloud_alert", "NodeQuarantined", "a1", "ticket"): 1,
    }.items() <= served.items()
    # A gauge with nothing to count has its help and no sample.
    declared = set(re.findall(r"# HELP (\w+)", operator.get("/metrics").text))
    assert set(re.findall(r"gpucloud_\w+", RULES.read_text())) - declared == {
        # No HealthCheck exists here, and nothing is ranked. The tests of the pages see these served.
        *("gpucloud_checked_nodes", "gpucloud_check_broken", "gpucloud_nodes_in_acceptance"),
        "gpucloud_nodes_failing_jobs",
    }

    assert effects(operator, "retry-repair", "a2-1") == "Will be refused: a2-1 is Cordoned, and not Quarantined."
    assert post(operator, "repairs/a2-1/retry").status_code == 409
    assert post(operator, "repairs/a2-1/withdraw").status_code == 400
    assert post(operator, "repairs/a2-1/cancel").status_code == 200
    assert post(operator, "repairs/a1-1/retry").status_code == 200
    until(lambda: len(rows_of(hub, "repair")["a1-1"]["steps"]) == 6)
    release = {"action": "release", "_selected_action": ["a1-1"]}
    assert "Returns a1 to service with no burn-in" in operator.post(REPAIRS, release).text
    operator.post(REPAIRS, {**release, "reason": "swapped the GPU"})
    until(lambda: phases(hub) == {"a1-1": "Healthy", "a2-1": "Cancelled"})
    until(lambda: [each["standing"] for each in rows_of(hub, "faults")["a1"]["faults"]] == ["answered"])
    assert operator.get("/api/v1/repairs/a1-1").json() == rows_of(hub, "repair")["a1-1"]
    assert list(AuditEntry.objects.order_by("id").values_list("action", "target", "result")) == [
        ("pause", "automation", "done"),
        ("resume", "automation", "done"),
        ("retry repair", "a2-1", "refused"),
        ("cancel repair", "a2-1", "done"),
        ("retry repair", "a1-1", "done"),
        ("release repair", "a1-1", "done"),
    ]


def test_every_alert_that_the_controllers_raise_has_a_rule_of_its_severity():
    health = RULES.parents[1] / "controllers/health"
    source = "".join(each.read_text() for each in (*health.glob("diagnosis/*alerts.py"), health / "checks/tickets.py"))
    raised = dict(re.findall(r'Alert\(\s*"(\w+)",\s*"(\w+)"', source))
    rules = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
    ruled = {rule["alert"].removeprefix("Gpucloud"): rule["labels"]["severity"] for rule in rules}
    assert len(raised) >= 6
    assert raised.items() <= ruled.items()
    assert set(re.findall(r'name="(\w+)"', RULES.read_text())) <= raised.keys()


def test_a_drain_is_previewed_without_touching_anything_and_then_restarts_the_gang(login, live, team, kube):
    hub, operator = live(machines(3, gpus=2)), login("operator")
    job = team.start(workers=4)
    node, pods = job.status.nodes[0], team.pods(job)
    drain = {"action": "drain", "_selected_action": [node]}
    sentence = f"Evicts 2 pods of {job.key}, which restarts all 4 workers."
    assert sentence in effects(operator, "drain", node)
    assert sentence in operator.post("/admin/dashboard/node/", drain).text
    too_many = {**drain, "_selected_action": [f"n{number}" for number in range(21)]}
    assert "at most 20 nodes" in operator.post("/admin/dashboard/node/", too_many, follow=True).text
    assert (team.pods(job), kube.get(NODES, node).spec.unschedulable) == (pods, False)

    answer = post(operator, f"nodes/{node}/drain", {"reason": "new cables"}).json()
    assert node not in team.running(epoch=2).status.nodes
    until(lambda: phases(hub) == {answer["after"]["repair"]: "Drained"})
    assert rows_of(hub, "repair")[answer["after"]["repair"]]["displacedGangs"] == [job.key]
    assert (hub.rows("nodes")[node]["health"], AuditEntry.objects.get().action) == ("Healthy", "drain")


def test_evidence_is_for_a_machine_or_one_gpu_and_its_cells_are_never_formulas(login, fleet, kube):
    lines = ["=cmd|' /C calc'!A0", "  @SUM(1)", "Xid;+1", "GPU has fallen off the bus - again"]
    hostile = (fault(SignalKind.OFF_BUS, 9 - n, device=GPU, code=79, message=line) for n, line in enumerate(lines))
    log(kube, "gone", *hostile, fault(SignalKind.MEMORY_ECC, device=OTHER_GPU))
    viewer, path = login("viewer"), "/api/v1/nodes/gone/evidence"
    assert [each["message"] for each in viewer.get(path).json()["faults"]] == [*lines, ""]

    answer = viewer.get(path, {"device": GPU, "format": "csv"})
    assert answer["Content-Disposition"] == 'attachment; filename="gone-0000-18-00-evidence.csv"'
    faults = [row for row in csv.DictReader(io.StringIO(answer.text)) if row["record"] == "fault"]
    assert [row["message"] for row in faults] == ["'=cmd|' /C calc'!A0", "'  @SUM(1)", "Xid;'+1", lines[3]]
    assert {(row["node"], row["device"], row["xid"]) for row in faults} == {("gone", GPU, "79")}
    assert viewer.get(path, {"format": "xlsx"}).status_code == 400
    assert viewer.get("/api/v1/nodes/never/evidence").status_code == 404


def test_only_a_listed_fault_is_injected_and_only_into_a_simulated_machine(login, fleet, kube, fault_menu):
    bare_node(kube, "real")
    kube.create(NODES, {"metadata": {"name": "toy", "labels": {names.SIMULATED: "true"}}})
    operator = login("operator")

    def inject(node, name="ecc"):
        return post(operator, f"nodes/{node}/inject", {"fault": name}).status_code

    assert (operator.get("/api/v1/faults").json()["faults"], inject("toy")) == ({}, 409)
    fault_menu()
    assert [inject("real"), inject("toy", "fire"), inject("nobody"), inject("toy")] == [409, 400, 404, 200]
    assert {node.name: node.metadata.annotations.get(INJECT) for node in kube.list(NODES)} == {
        "real": None,
        "toy": "ecc",
    }
    assert [entry.result for entry in AuditEntry.objects.all()] == ["done", *["refused"] * 4]


def test_a_storm_fills_a_bounded_feed_that_counts_the_rest_and_builds_only_what_changed(watcher, kube, monkeypatch):
    monkeypatch.setattr(health, "OPEN_SHOWN", 3)
    monkeypatch.setattr(health, "MACHINES_SHOWN", 3)
    log(kube, "expired", fault(SignalKind.OFF_BUS, 2 * 86400))
    log(kube, "sick", fault(SignalKind.OFF_BUS, 60))
    for number in range(6):
        log(kube, f"n{number}", fault(SignalKind.LINK_FLAP))
        kube.create(NODE_REPAIRS, {"metadata": {"name": f"r{number}"}, "spec": RepairSpec(f"n{number}")})
    _, read = watcher(kube)
    rows = read("health")
    assert {key for key in rows if key.startswith(("repair/", "faults/"))} == {
        *("repair/r0", "repair/r1", "repair/r2"),
        *("faults/sick", "faults/n5", "faults/n4"),
    }
    assert (rows["status"]["phases"]["Pending"], rows["status"]["faulty"]) == (6, 7)
    assert rows["status"]["mode"] is None  # the cluster is another installation's, whose settings we cannot know

    built, card_row = [], health.repair_card_row
    monkeypatch.setattr(
        health, "repair_card_row", lambda repair, find: built.append(repair.name) or card_row(repair, find)
    )
    monkeypatch.setattr(health, "blame_of", lambda _: built.append("blame"))
    kube.delete(NODE_REPAIRS, kube.get(NODE_REPAIRS, "r0"))
    until(lambda: "repair/r0" not in read("health"))
    assert built == ["r3"]


@pytest.mark.parametrize(
    ("denied", "stale"), [("noderepairs", "health"), ("events", "health"), ("gpuclaims", "claims")]
)
def test_credentials_that_cannot_see_faults_or_claims_stale_one_feed(denied, stale, watcher, plane, kube, tmp_path):
    bare_node(kube, "n1")
    kinds = {"nodes", "pods", "leases", "configmaps", "gpujobs", "gpugroups", "gpuqueues", "gputopologies"}
    kinds |= {"virtualmachineinstances", "virtualmachineinstancemigrations"}
    kinds |= {"noderepairs", "faultlogs", "events", "gpuclaims"} - {denied}
    tables, read = watcher(User(plane, tmp_path).may(dict.fromkeys(kinds, READ)).client)
    troubles = {feed: each.problem for feed, each in tables.staleness().items() if "first list" not in each.problem}
    assert {feed: "forbidden" in problem for feed, problem in troubles.items()} == {stale: True}
    assert read("nodes")["n1"]["repairs"] == (None if denied == "noderepairs" else 0)
