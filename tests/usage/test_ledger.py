import csv
from collections import Counter

import msgspec
import pytest
from django.test import Client
from hypothesis import given
from hypothesis import strategies as st

from controllers.usage.accounting import (
    DAY,
    AttemptOutcome,
    GpuAllocation,
    LedgerState,
    UsageAccount,
    UsageKind,
    advance,
)
from controllers.usage.counters import by_site
from dashboard.models import SiteEntry, UsageBook, UsageDay
from dashboard.usage import ledger
from tests.console.support import person

TRAIN = UsageAccount("research", "default", "train", "card")


def nothing_ends(_attempt):
    return AttemptOutcome()


def kinds(*additions):
    totals = Counter()
    for added in additions:
        for line, seconds in added.items():
            totals[line.kind.value] += seconds
    return {kind: round(seconds) for kind, seconds in totals.items() if round(seconds)}


@given(
    st.lists(st.tuples(st.integers(0, 2 * DAY), st.integers(0, DAY), st.integers(1, 8)), max_size=8),
    st.lists(st.integers(1, 3 * DAY), max_size=12),
)
def test_time_is_counted_once_wherever_the_ticks_and_restarts_fall(pods, ticks):
    book, additions = LedgerState(0, 0), []
    for now in sorted({*ticks, 4 * DAY}):
        seen = [
            GpuAllocation(str(n), TRAIN, units, start, start + ran if start + ran <= now else None)
            for n, (start, ran, units) in enumerate(pods)
            if start <= now
        ]
        additions.append(advance(book, now, seen, {}, nothing_ends))
        book = msgspec.msgpack.decode(msgspec.msgpack.encode(book), type=LedgerState)
    assert kinds(*additions).get("unmeasured", 0) == sum(ran * units for _, ran, units in pods)
    assert book.open == {}


def test_a_pod_that_is_made_again_under_its_name_is_another_holding_and_the_old_one_ends_with_its_attempt():
    book = LedgerState(0, 0)
    first = advance(book, 100, [GpuAllocation("old", TRAIN, 8, 0, attempt="1")], {}, nothing_ends)
    fates = {"1": AttemptOutcome(over=True, ended=130), "2": AttemptOutcome()}
    second = advance(book, 200, [GpuAllocation("new", TRAIN, 8, 150, attempt="2")], {}, fates.get)
    assert kinds(first, second) == {"unmeasured": 8 * (130 + 50)}


@pytest.mark.parametrize(
    ("loss", "checkpoint", "split"),
    [
        (None, 0, {"busy": 450, "idle": 150}),
        (UsageKind.FAULTS, 0, {"faults": 600}),
        (UsageKind.FAULTS, 150, {"busy": 225, "idle": 75, "faults": 300}),
        (UsageKind.PREEMPTION, 250, {"busy": 375, "idle": 125, "preemption": 100}),
        (UsageKind.PREEMPTION, 301, {"busy": 450, "idle": 150}),
    ],
)
def test_what_an_attempt_did_since_its_last_checkpoint_is_lost_with_it(loss, checkpoint, split):
    book, additions = LedgerState(0, 0), []
    for now in (100, 200, 310):
        over = now > 300
        fate = AttemptOutcome(
            checkpoint if checkpoint <= now else 0, over, 300 if over else None, loss if over else None
        )
        pod = GpuAllocation("p", TRAIN, 2, 0, 300 if over else None, "attempt")
        additions.append(advance(book, now, [pod], {"p": 0.25}, lambda _, fate=fate: fate))
    assert (kinds(*additions), book.stakes) == (split, {})


def count(keeper, *times, account=TRAIN):
    for now in times:
        keeper.count(now, [GpuAllocation("p", account, 2, 0)], {"p": 0}, nothing_ends)


def across_sites():
    return round(sum(by_site(ledger.entries())["site"].values()))


def test_workers_that_restart_or_take_turns_neither_lose_nor_double(db):
    one, other, later = (ledger.UsageLedger("site", "shelf", 10) for _ in range(3))
    count(one, 0, 10, 20)
    count(other, 15, 30, 40)
    count(one, 40, 50)
    count(later, 500, 510)
    [row] = UsageDay.objects.all()
    assert (row.busy, row.unmeasured, across_sites()) == (2 * 60, 2 * 450, 2 * 510)


def test_a_site_that_is_restored_from_an_old_backup_loses_no_counts_and_doubles_none(db):
    first = ledger.UsageLedger("site", "shelf", 10)
    count(first, 0, 10, 20)
    backup = [each for model in (UsageBook, UsageDay, SiteEntry) for each in model.objects.all()]
    count(first, 30, 40, 50)
    known_elsewhere = ledger.entries()
    for each in backup:
        each.save()
    count(ledger.UsageLedger("site", "shelf", 10), 60, 70)
    for each in known_elsewhere:
        ledger.keep(each)
    assert across_sites() == 2 * 70


def test_the_export_keeps_names_as_text_and_units_apart(db):
    accounts = [
        UsageAccount("007", "1e5", "=cmd|' /c calc'!a0", "card"),
        UsageAccount("007", "mar-1", "llama-3.1", "share"),
    ]
    holdings = [GpuAllocation(each.unit, each, 2, 0) for each in accounts]
    keeper, browser = ledger.UsageLedger("site", "shelf", 3600), Client()
    for now in (0, 1800):
        keeper.count(now, holdings, {"card": 0}, nothing_ends)
    browser.force_login(person("viewer"))
    lines = list(csv.reader(browser.get("/api/v1/usage?from=1970-01-01&by=day&format=csv").text.splitlines()))
    assert lines[0][:8] == ["day", "team", "queue", "job", "unit", "busyGpuHours", "idleGpuHours", "unmeasuredGpuHours"]
    assert lines[0][8:12] == [f"{kind}GpuHours" for kind in ("faults", "preemption", "failures", "planned")]
    assert [line[12:] for line in lines] == [
        ["name", "maintenanceGpuHours"],
        [lines[1][3], "0.0"],
        ["llama-3.1", "0.0"],
    ]
    assert [line[:8] for line in lines[1:]] == [
        ["1970-01-01", "'007", "'1e5", "'=cmd|' /c calc'!a0", "card", "1.0", "0.0", "0.0"],
        ["1970-01-01", "'007", "'mar-1", "llama-3.1", "share", "0.0", "0.0", "1.0"],
    ]
    assert [(row["team"], row["unit"]) for row in browser.get("/api/v1/usage?from=1970-01-01").json()["rows"]] == [
        ("007", "card"),
        ("007", "share"),
    ]
    assert browser.get("/api/v1/usage?from=2999-01-01").json()["error"].startswith("from: is after")


def test_a_pod_whose_gpus_come_to_be_called_by_another_unit_is_not_counted_again():
    book, total = LedgerState(0, 0), 0
    for until, unit in ((100, "unknown"), (200, "card"), (300, "card")):
        held = GpuAllocation("pod", UsageAccount("team", "", "job", unit), 1, 0)
        total += sum(advance(book, until, [held], {}, lambda _: AttemptOutcome()).values())
    assert total == 300
