"""Maintenances and reservations through the admin's forms and the API."""

import pytest
from django.utils.html import escape

from controllers.actions.objects import version_of
from controllers.api.gpureservation import GPU_RESERVATIONS
from controllers.api.maintenance import MAINTENANCES
from controllers.api.noderepair import NODE_REPAIRS
from controllers.kube.resources import NODES
from dashboard.models import AuditEntry
from tests.calendar.support import plans
from tests.console.support import post
from tests.support.builders import machines
from tests.support.waiting import until

__all__ = ["plans"]
pytestmark = pytest.mark.django_db
MAINTAIN, RESERVE = "/admin/dashboard/maintenance/", "/admin/dashboard/gpureservation/"
BOOKING = {"name": "paper", "queue": "default", "gpus": 2, "zone": "Europe/Berlin", "end": "2099-12-01 09:00"}
ROLL = {"name": "roll", "action": "Hold", "deadline": "+2d", "max_unavailable": 1, "max_failures": 1}


@pytest.fixture
def operator(plans, login):
    return login("operator")


def preview(browser, path, form):
    return browser.post(path, {**form, "preview": "true"}).json()


def confirm(browser, path, form):
    shown = preview(browser, path, form)
    assert shown.get("acts"), shown
    return browser.post(path, {**form, "shown": shown["digest"], "now": shown["now"], "reason": "as agreed"})


def audited():
    return [(each.action, each.target) for each in AuditEntry.objects.filter(result="done").order_by("pk")]


def test_bad_input_is_named_beside_its_field_and_nothing_is_written(operator, fleet, kube):
    fleet(machines(2))
    mistakes = [
        (RESERVE, {**BOOKING, "start": "2099-03-29 02:30"}, "start", "does not exist in Europe/Berlin"),
        (RESERVE, {**BOOKING, "start": "2099-10-25 02:30"}, "start", "happens twice in Europe/Berlin"),
        (RESERVE, {**BOOKING, "start": "2099-10-01 09:00", "zone": ""}, "start", "has no time zone"),
        (RESERVE, {**BOOKING, "start": "now", "zone": "CST"}, "zone", "is not a time zone"),
        (RESERVE, {**BOOKING, "start": "2099-12-02 09:00"}, "end", "start"),
        (MAINTAIN, {**ROLL, "nodes": "a1, a2", "deadline": "+5m"}, "deadline", "cannot be met"),
        (MAINTAIN, ROLL, "node_selector", "Give labels or names"),
        (MAINTAIN, {**ROLL, "node_selector": "rack!=a"}, "node_selector", "is not LABEL=VALUE"),
        (MAINTAIN, {**ROLL, "node_selector": "rack=none"}, "node_selector", "rack=none"),
        (MAINTAIN, {**ROLL, "nodes": "a1", "name": "No Good"}, "name", "lower-case"),
    ]
    for path, form, field, words in mistakes:
        assert words in " ".join(preview(operator, f"{path}add/", form)["errors"].get(field, [])), form
        page = operator.post(f"{path}add/", {**form, "shown": "any", "reason": "hurry"})
        assert field in page.context["form"].errors
        assert all(f'value="{escape(typed)}"' in page.text for typed in (*filter(None, form.values()), "hurry"))
    [conflict] = preview(operator, f"{RESERVE}add/", {**BOOKING, "start": "now", "gpus": 3})["problems"]
    assert conflict.startswith("needs 3 GPUs")
    no_zone = {"nodes": ["a1"], "action": "Hold", "deadline": "2099-01-01T09:00:00"}
    answer = post(operator, "maintenances", {"name": "roll", "spec": no_zone})
    assert (answer.status_code, answer.json()["fields"][0]["field"]) == (400, "spec.deadline")
    assert post(operator, "nodes/a1/drain", {"waitSeconds": 5}).json()["error"] == "waitSeconds: needs waitForJobs"
    for duration in ("0", "soon", 10**30):
        assert post(operator, "reservations/paper/extend", {"duration": duration}).json()["error"][:9] == "duration:"
    assert kube.list(MAINTENANCES) == kube.list(GPU_RESERVATIONS) == []


def test_plans_are_made_as_previewed_and_every_feed_follows_them(operator, live, team, kube):
    hub = live(machines(3))
    form = {**BOOKING, "start": "2099-10-25 02:30 +01:00"}
    stale = {**form, "gpus": 3, "shown": preview(operator, f"{RESERVE}add/", form)["digest"], "reason": "more"}
    assert "the effects have changed" in operator.post(f"{RESERVE}add/", stale).text
    assert confirm(operator, f"{RESERVE}add/", form)["Location"] == "/calendar/?show=reservation%2Fpaper"
    spec = kube.get(GPU_RESERVATIONS, "paper").spec
    assert (spec.start, spec.end) == ("2099-10-25T01:30:00Z", "2099-12-01T08:00:00Z")
    version = operator.get("/api/v1/reservations/paper").json()["version"]
    confirm(operator, f"{RESERVE}paper/change/", {**form, "start": "now", "gpus": 3, "version": version})
    until(lambda: [row.get("reserved") for row in hub.rows("map").values()] == [["default"]] * 3)
    job = team.start(activeDeadlineSeconds=3600)
    until(lambda: hub.rows("calendar")["reservation/paper"]["use"] == {"used": 1, "lent": 0, "free": 2})
    assert until(lambda: hub.rows("ends").get(f"job/{job.key}"))["endsBy"]
    spare = min({"a1", "a2", "a3"} - set(job.status.nodes))
    kube.patch(NODES, spare, {"spec": {"unschedulable": True}})
    alert = until(lambda: hub.rows("alerts").get("ReservationShort/paper"))
    assert alert["title"] == "the reservation paper is short of 1 GPU"
    kube.patch(NODES, spare, {"spec": {"unschedulable": False}})
    until(lambda: "ReservationShort/paper" not in hub.rows("alerts"))
    assert post(operator, "reservations/paper/cancel").status_code == 200
    until(lambda: not any("reserved" in row or "plans" in row for row in hub.rows("nodes").values()))

    busy = job.status.nodes[0]
    idle = min({"a1", "a2", "a3"} - {busy})
    hurried = " ".join(preview(operator, f"{MAINTAIN}add/", {**ROLL, "nodes": busy, "deadline": "+40m"})["effects"])
    assert all(each in hurried for each in ("GPU-hour", job.name)), hurried
    assert confirm(operator, f"{MAINTAIN}add/", {**ROLL, "nodes": f"{idle}, {busy}"}).status_code == 302
    until(lambda: hub.rows("calendar").get("maintenance/roll", {}).get("states") == {"Held": 1, "Waiting": 1})
    assert until(lambda: hub.rows("alerts").get(f"MaintenanceNodeHeld/{idle}"))["link"].endswith(
        "show=maintenance/roll"
    )
    until(lambda: hub.rows("map")[idle]["health"] == "Maintenance" and hub.rows("health")["status"]["inMaintenance"])
    assert hub.rows("health")["status"]["underWay"] == 0
    until(lambda: [hub.rows("summary")[key]["total"] for key in ("maintenance", "nodes")] == [1, 3])
    before = kube.get(MAINTENANCES, "roll")
    edit = {**ROLL, "deadline": before.spec.deadline, "max_failures": 2, "version": version_of(before)}
    confirm(operator, f"{MAINTAIN}roll/change/", edit)
    page = operator.post(f"{MAINTAIN}roll/change/", {**edit, "max_failures": 77, "shown": "any", "reason": "mine"})
    assert all(each in page.text for each in ("has changed the maintenance roll", 'value="77"', 'value="mine"'))
    assert post(operator, "maintenances/roll/extend", {"duration": "6h"}).status_code == 200
    after = kube.get(MAINTENANCES, "roll").spec
    assert (after.due - before.spec.due, after.max_failures) == (6 * 3600, 2)
    assert operator.get("/api/v1/maintenances").json()["items"][0]["reason"] == "as agreed"
    assert post(operator, f"maintenances/other/nodes/{idle}/hand-back").status_code == 404
    for path in (f"nodes/{busy}/skip", f"nodes/{idle}/hand-back"):
        assert post(operator, f"maintenances/roll/{path}").status_code == 200
    until(lambda: hub.rows("calendar")["maintenance/roll"]["phase"] == "Succeeded")
    assert post(operator, "maintenances/roll/delete").status_code == 200

    options = {"waitForJobs": True, "waitSeconds": 7200}
    digest = operator.get("/api/v1/previews/drain", {"target": busy, **options}).json()["digest"]
    assert post(operator, f"nodes/{busy}/drain", {"digest": digest}).status_code == 409
    drain = post(operator, f"nodes/{busy}/drain", {**options, "digest": digest}).json()["after"]["repair"]
    until(lambda: kube.get(NODE_REPAIRS, drain).status.waiting == "Jobs")
    assert team.job().status.epoch == job.status.epoch
    assert audited() == [
        *((f"{verb} reservation", "paper") for verb in ("create", "edit", "cancel")),
        *((f"{verb} maintenance", "roll") for verb in ("create", "edit", "extend")),
        ("skip node", f"roll/{busy}"),
        ("hand back node", f"roll/{idle}"),
        ("delete maintenance", "roll"),
        ("drain", busy),
    ]
