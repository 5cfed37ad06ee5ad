"""Dividing GPUs through the API, on nodes that obey their labels."""

import pytest

from controllers.api.gpuclaim import GPU_CLAIMS
from controllers.kube.resources import NODES, PODS
from controllers.lab.fleets import LabMachine
from dashboard.models import AuditEntry
from dashboard.sharing import feed as claims_feed
from tests.console.support import post
from tests.support.builders import machines
from tests.support.waiting import until

pytestmark = pytest.mark.django_db
GPU = "nvidia.com/gpu"


@pytest.fixture
def operator(login, monkeypatch):
    monkeypatch.setattr("controllers.sharing.lifecycle.BINDING_SECONDS", 0.05)
    return login("operator")


def row_when(hub, name, check):
    return until(lambda: check(row := hub.rows("nodes")[name]) and row)


def ready(row):
    return row["claim"] and row["claim"]["settled"] and row["claim"]["advertised"]


def test_a_node_is_time_sliced_and_one_replica_switches_that_off(operator, live):
    hub = live(machines(1, gpus=8))
    [change] = post(operator, "previews/sharing/time-slicing", {"nodes": ["a1"], "replicas": 4}).json()["changes"]
    assert (change["unitsBefore"], change["unitsAfter"], change["holders"]) == ({"card": 8}, {"share": 32}, [])
    assert not AuditEntry.objects.exists()

    post(operator, "nodes/a1/time-slicing", {"replicas": 4, "reason": "notebooks", "plan": change["plan"]})
    row = row_when(hub, "a1", ready)
    assert (row["resources"][GPU]["allocatable"], row["units"], row["division"]["cards"]) == (32, {GPU: "share"}, 8)
    entry = AuditEntry.objects.get()
    assert (entry.action, entry.target, entry.reason, entry.result) == ("time-slicing", "a1", "notebooks", "done")
    assert (entry.before, entry.after["a1"]) == ({"a1": {GPU: 8}}, {GPU: 32})
    [listed] = hub.rows("claims").values()
    assert (listed["phase"], listed["requestedBy"], listed["nodes"]) == ("Ready", operator.user.username, ["a1"])

    stale = post(operator, "nodes/a1/mps", {"replicas": 2, "plan": change["plan"]})
    assert (stale.status_code, stale.json()["error"]) == (409, "a1 has changed since the preview; look again")
    [back] = post(operator, "previews/sharing/undo", {"nodes": ["a1"]}).json()["changes"]
    assert (back["unitsBefore"], back["unitsAfter"]) == ({"share": 32}, {"card": 8})

    assert post(operator, "nodes/a1/time-slicing", {"replicas": 1}).status_code == 200
    row = row_when(hub, "a1", lambda row: row["claim"] is None)
    assert (row["resources"][GPU]["allocatable"], row["lastClaim"]["release"]) == (8, "Released")


def marks_of(node):
    """Without those of Kubernetes, which its controllers add to a new node in their own time."""
    marks = node.metadata.labels | node.metadata.annotations
    return {key: value for key, value in marks.items() if "kubernetes.io/" not in key}


def test_a_wrong_request_is_refused_with_its_cause_and_nothing_is_written(operator, fleet, kube):
    fleet(machines(1, gpus=8))
    before = marks_of(kube.get(NODES, "a1"))
    whole, ranged = "replicas: must be a whole number", "replicas must be from 2 to 64, or 1"
    for path, body, status, cause in [
        *(("nodes/a1/time-slicing", {"replicas": each}, 400, ranged) for each in (0, -2, 65, 10**30)),
        *(("nodes/a1/time-slicing", {"replicas": each}, 400, whole) for each in (2.5, True, "4", "many", [4])),
        ("nodes/a1/time-slicing", {}, 400, "replicas: is required"),
        ("nodes/a1/time-slicing", {"replicas": None}, 400, "replicas: is required"),
        ("nodes/a1/time-slicing", {"replicas": 4, "whenBusy": "kill"}, 400, "'wait' or 'drain'"),
        ("nodes/a1/time-slicing", {"replicas": 4, "plans": {}}, 400, "plans: is not a field"),
        ("nodes/a1/time-slicing", {"replicas": 4, "plan": ""}, 409, "has changed since the preview"),
        ("nodes/a9/time-slicing", {"replicas": 4}, 404, "there is no node called a9"),
        ("nodes/a1/mps", {"replicas": 49}, 400, "from 2 to 48"),
        ("nodes/a1/mig", {}, 400, "layout: give this or a need"),
        ("nodes/a1/mig", {"layout": [], "need": {"memory": "1Gi"}}, 400, "layout: give this or a need"),
        ("nodes/a1/mig", {"layout": [{"slices": {"4g.40gb": 1, "2g.20gb": 2}}]}, 400, "need 8 compute slices"),
        ("nodes/a1/mig", {"layout": [{"cards": [8], "slices": {}}]}, 400, "there is no card 8"),
        ("nodes/a1/mig", {"layout": [{"slices": {"1g.10gb": True}}]}, 400, "must be a whole number"),
        ("nodes/a1/mig", {"need": {"memory": "200 GB"}}, 400, "no slice holds 200G"),
        ("nodes/a1/undo-sharing", {}, 409, "nothing to undo"),
        ("sharing/mps", {"nodes": ["a1", "a9"], "replicas": 2}, 404, "there is no node called a9"),
        ("sharing/mps", {"nodes": [], "replicas": 2}, 400, "name 1 to 200 nodes"),
        ("sharing/mps", {"nodes": ["a1"], "replicas": 2, "plans": {"a2": "x"}}, 400, "a2 is not among the nodes"),
        ("sharing/undo", {"nodes": ["a1"], "replicas": 2}, 400, "replicas: is not a field of a request for undo"),
        ("previews/mig/H100-80GB", {"cards": [{}, {"7g.80gb": 2}]}, 400, "card 1: a card holds 0 to 1 of 7g.80gb"),
        ("previews/mig/T4", {"cards": []}, 404, "there is no family T4"),
    ]:
        answer = post(operator, path, body)
        assert (answer.status_code, cause in answer.json()["error"]) == (status, True), (body, answer.json())
    assert (kube.list(GPU_CLAIMS), marks_of(kube.get(NODES, "a1"))) == ([], before)
    assert set(AuditEntry.objects.values_list("result", flat=True)) == {"refused"}


def test_one_busy_node_refuses_many_until_it_is_told_to_wait_or_to_drain(operator, live, team, kube, monkeypatch):
    monkeypatch.setattr(claims_feed, "FINISHED_SHOWN", 1)
    hub = live(machines(2, gpus=2))
    pod = team.plain_pod("notebook", "a2", {GPU: 1})
    both = {"nodes": ["a1", "a2"], "replicas": 3}
    preview = post(operator, "previews/sharing/mps", both).json()
    assert [each["holders"] for each in preview["changes"]] == [
        [],
        [{"id": pod.key, "drain": f"evicts {pod.key}, which nobody will create again"}],
    ]
    assert "about 3 times as long (modelled)" in preview["effects"][0]
    busy = post(operator, "sharing/mps", both)
    assert (preview["acts"], preview["effects"][-1]) == (False, f"Will be refused: {busy.json()['error']}.")
    assert busy.status_code == 409
    assert all(word in busy.json()["error"] for word in (pod.key, "to wait", "to drain"))
    assert kube.list(GPU_CLAIMS) == []

    post(operator, "sharing/mps", {**both, "whenBusy": "wait", "reason": "for the class"})
    assert row_when(hub, "a1", ready)["sharing"] == "mps"
    held = row_when(hub, "a2", lambda row: row["claim"] and pod.key in row["claim"]["message"])
    assert (held["claim"]["holds"], held["claim"]["told"], held["resources"][GPU]["allocatable"]) == (True, False, 2)
    uncordoning = operator.get("/api/v1/previews/uncordon?target=a2").json()["effects"]
    assert uncordoning[0] == "Held by a change to its sharing, and out of use until that ends: a2."
    told = [each["message"] for each in operator.get("/api/v1/nodes/a2/history").json()["entries"]]
    assert f"by {operator.user.username}: for the class" in told

    draining = {"nodes": ["a2"], "replicas": 3, "whenBusy": "drain"}
    other = team.plain_pod("other", "a2", {GPU: 1})
    shown = post(operator, "previews/sharing/mps", draining).json()
    kube.delete(PODS, other, grace_seconds=0)
    changed = post(operator, "sharing/mps", {**draining, "digest": shown["digest"]})
    assert (changed.status_code, changed.json()["preview"]["effects"][-1]) == (409, f"Evicts {pod.key}.")
    assert {each.spec.when_busy for each in kube.list(GPU_CLAIMS)} == {"Wait"}
    post(operator, "sharing/mps", {**draining, "digest": changed.json()["preview"]["digest"]})
    assert row_when(hub, "a2", ready)["holders"] == []
    post(operator, "sharing/undo", {"nodes": ["a1", "a2"]})
    until(lambda: [each["release"] for each in hub.rows("claims").values()] == ["Released"])
    assert len(kube.list(GPU_CLAIMS)) == 2


def test_slices_lie_as_their_claim_has_them_or_else_as_they_might(operator, live):
    hub = live([LabMachine("ours", 2), LabMachine("theirs", 2, slices={"3g.40gb": 4})])

    def places(row):
        return [[(each["start"], each["profile"]) for each in card] for card in row["division"]["slices"]]

    assert [each["profile"] for each in hub.rows("map")["theirs"]["gpus"]] == ["3g.40gb"]
    theirs = hub.rows("nodes")["theirs"]
    assert (places(theirs), theirs["division"]["claimed"]) == (2 * [[(0, "3g.40gb"), (4, "3g.40gb")]], False)
    post(operator, "nodes/ours/mig", {"layout": [{"cards": [1], "slices": {"4g.40gb": 1, "3g.40gb": 1}}]})
    ours = row_when(hub, "ours", ready)
    assert (places(ours), ours["division"]["claimed"]) == ([[], [(0, "4g.40gb"), (4, "3g.40gb")]], True)
    [change] = post(operator, "previews/sharing/mig", {"nodes": ["ours"], "need": {"memory": "18 GB"}}).json()[
        "changes"
    ]
    assert (change["unitsBefore"], change["unitsAfter"]) == ({"card": 1, "slice": 2}, {"card": 1, "slice": 4})
