"""The database as the release before losses were told apart left it."""

import zlib

import msgspec
import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.test import Client

from controllers.jobs.status import EndReason
from controllers.kube.clock import format_timestamp
from dashboard.models import Incident
from tests.console.support import person
from tests.support.builders import NOW
from tests.usage.world import World

RELEASED = ("dashboard", "0010_displays_and_record")
ACCOUNT = ["team", "", "train", "card"]
SETBACK = {
    "job": "team/gone",
    "epoch": 1,
    "gpus": 4,
    "stoppedAt": format_timestamp(NOW - 90),
    "why": "lost",
    "lostSeconds": 9.0,
}


def story(name, phase, over):
    event = {"at": format_timestamp(NOW - 100), "kind": "verdict", "what": "why", "detail": "", "job": None}
    hours = {"outOfService": 1.0, "workLost": 0.01, "waiting": 0.0}
    told = {"name": name, "node": name[0], "phase": phase, "summary": "why", "startedAt": event["at"]}
    return {**told, "over": over, "events": [event], "gpuHours": hours}


@pytest.mark.django_db(transaction=True)
def test_its_days_its_book_and_its_incidents_open_whole_and_are_carried_on(monkeypatch):
    executor = MigrationExecutor(connection)
    executor.migrate([RELEASED])
    try:
        old = executor.loader.project_state(RELEASED).apps.get_model
        names = dict(zip(("team", "queue", "job", "unit"), ACCOUNT, strict=True))
        old("dashboard", "UsageDay").objects.create(day="2027-01-15", **names, busy=800, faults=7)
        old("dashboard", "UsageDay").objects.create(day="2026-12-30", **names, busy=7200)
        old("dashboard", "UsageDay").objects.create(day="2026-12-30", **{**names, "unit": "share"}, idle=3600)
        attempt, mark = "team/train uid-train 1", NOW - 3
        book = {
            "began": NOW - 1000,
            "mark": mark,
            "open": {"train-0-1/card": ["train-0-1", ACCOUNT, 8, mark - 100, None, attempt]},
            "closed": {},
            "stakes": {attempt: {"since": 0.0, "lines": [[[int(NOW // 86400), ACCOUNT, "busy"], 800.0]]}},
        }
        old("dashboard", "UsageBook").objects.create(pk=1, data=zlib.compress(msgspec.msgpack.encode(book)))
        stories = {"a-1": ("Draining", False), "x-1": ("Healthy", True), "y-1": ("Cordoned", False)}
        for name, how in stories.items():
            row = {"name": name, "at": NOW - 100, "story": story(name, *how), "setbacks": [SETBACK]}
            old("dashboard", "Incident").objects.create(uid=f"uid-{name}", **row)
    finally:
        call_command("migrate", verbosity=0)
    old("dashboard", "UsageDay").objects.create(day="2027-01-14", **names, busy=1)  # without the later columns
    assert list(Incident.objects.filter(over=True).values_list("name", flat=True)) == ["x-1"]

    world = World(monkeypatch, NOW - 103)
    world.add("a")
    world.run("train", "a")
    world.now = NOW + 7
    assert world.condemn("a") == "a-1"
    world.end("train", EndReason.NODE_LOST)
    world.wait(60)

    browser = Client()
    browser.force_login(person("operator"))
    [row] = browser.get("/api/v1/usage?to=2027-01-15&days=2").json()["rows"]
    assert [row[f"{kind}Seconds"] for kind in ("busy", "faults", "failures", "planned")] == [1, 7 + 880, 0, 0]
    assert world.work_lost("a-1") == 4 * 9 + 880
    assert browser.get("/api/v1/incidents/x-1").json() == story("x-1", "Healthy", True)
    deleted = browser.get("/api/v1/incidents/y-1").json()
    assert (deleted["over"], deleted["phase"], deleted["gpuHours"]["workLost"]) == (True, "Cancelled", 0.01)

    december, january = (
        browser.get(f"/api/v1/usage/month?month={each}&by=model").json() for each in ("2026-12", "2027-01")
    )
    [unknown] = december["series"]
    assert (unknown["name"], unknown["gpuHours"][28:]) == (None, [None, "2.0000", "0.0000"])
    assert (december["total"]["unsizedHours"], december["waitedTotal"]) == ({"share": "1.0000"}, None)
    assert [round(3600 * float(each["total"]["gpuHours"])) for each in january["series"]] == [1 + 7 + 800, 80]
    assert january["waitedSince"] == format_timestamp(mark)
