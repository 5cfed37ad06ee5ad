"""Prices, and that a month's chart, its statement and the report by days agree."""

import csv
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
from django.test import Client

from controllers.cli.main import main
from controllers.client.transport import Transport
from controllers.usage.accounting import GpuAllocation, UsageAccount, UsageKind
from controllers.usage.periods import start_of
from dashboard.models import AuditEntry, Price, UsageDay
from dashboard.usage import coverage
from dashboard.usage.ledger import UsageLedger
from tests.console.support import person
from tests.usage.test_ledger import nothing_ends

pytestmark = pytest.mark.django_db

ZONE = "Europe/Berlin"
MARCH, APRIL = start_of(date(2026, 3, 1), ZONE), start_of(date(2026, 4, 1), ZONE)
HOUR, DAY = 3600, 86400
H100, A100, A10 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB", "NVIDIA-A10"


@pytest.fixture
def operator(monkeypatch):
    """On 10 April 2026."""
    monkeypatch.setattr(coverage, "timezone", SimpleNamespace(now=lambda: datetime(2026, 4, 10, tzinfo=UTC)))
    browser = Client()
    browser.force_login(person("operator"))
    return browser


def pod(name, units, start, hours, *, team="research", person="ada", model=H100, unit="card", fraction=1.0):
    account = UsageAccount(team, team, name, unit, person, model, fraction)
    return GpuAllocation(name, account, units, start, start + hours * HOUR)


def count(*pods, until=APRIL + 2 * HOUR):
    ledger = UsageLedger("site", "site", 30, ZONE)
    ledger.count(MARCH - DAY, [], {}, nothing_ends)
    ledger.count(until, list(pods), {}, nothing_ends)
    return ledger


def set_price(browser, price, since="2026-03-01", restate=True, **more):
    body = {"price": price, "from": since, "currency": "USD", "restate": restate, **more}
    return browser.post("/api/v1/prices", body, "application/json")


def statement(browser, **query):
    return browser.get("/api/v1/usage/statement", {"month": "2026-03", **query}).json()


def test_a_month_ends_at_its_zones_midnight_and_is_provisional_until_late_pods_have_been_counted(operator):
    always = GpuAllocation("always", UsageAccount("research", "", "always", "card"), 1, MARCH - HOUR)
    ledger = count(always, until=APRIL + 60)
    assert (statement(operator)["provisional"], statement(operator)["timeZone"]) == (True, ZONE)
    ledger.count(APRIL + 2 * HOUR, [always], {}, nothing_ends)
    months = [statement(operator, month=month) for month in ("2026-02", "2026-03", "")]
    assert [(each["month"], each["total"]["gpuHours"], each["provisional"]) for each in months] == [
        ("2026-02", "1.0000", False),
        ("2026-03", "743.0000", False),
        ("2026-04", "2.0000", True),
    ]
    [march] = operator.get("/api/v1/usage/month?month=2026-03").json()["series"]
    assert march["gpuHours"][27:30] == ["24.0000", "23.0000", "24.0000"]
    [april] = operator.get("/api/v1/usage/month").json()["series"]
    assert april["gpuHours"][:2] == ["2.0000", None]


def test_a_month_that_was_not_counted_is_unknown_and_one_without_work_is_zero(operator):
    count()
    for route in ("month", "statement"):
        answers = (operator.get(f"/api/v1/usage/{route}?month=2026-{number}").json() for number in (1, 3, 5))
        assert [each["total"]["gpuHours"] for each in answers] == [None, "0.0000", None]


def test_each_hour_has_the_price_of_its_model_and_day_and_a_part_of_a_card_costs_its_fraction(operator):
    count(
        pod("long", 1, MARCH + 8 * DAY, 48),
        pod("slice", 1, MARCH + 9 * DAY, 7, model=A100, unit="slice", fraction=round(3 / 7, 9)),
        pod("small", 2, MARCH + 3 * DAY, 48, model=A10, unit="share", fraction=0.25),
    )
    assert statement(operator)["total"]["amount"] is None
    prices = [("2", "03-01", "h100"), ("3", "03-10", "NVIDIA H100"), ("9", "03-01", "A100")]
    for price, since, model in [*prices, ("1.5", "02-01", "a100-80gb"), ("0.125", "03-05", "default")]:
        assert set_price(operator, price, f"2026-{since}", model=model).status_code == 200
    found = statement(operator)
    assert [
        tuple(line[key] for key in ("model", "from", "gpuHours", "price", "amount")) for line in found["lines"]
    ] == [
        (A10, "2026-03-04", "12.0000", None, None),
        (A10, "2026-03-05", "12.0000", "0.125", "1.50"),
        (A100, "2026-03-10", "3.0000", "1.50", "4.50"),
        (H100, "2026-03-09", "24.0000", "2.00", "48.00"),
        (H100, "2026-03-10", "24.0000", "3.00", "72.00"),
    ]
    assert found["total"] == {
        "gpuHours": "75.0000",
        "amount": "126.00",
        "unpricedGpuHours": "12.0000",
        "unsizedHours": {},
    }


def test_the_chart_the_statements_and_the_report_by_days_agree_in_a_few_queries(
    operator, django_assert_max_num_queries
):
    chance, teams = random.Random(6), ("research", "speech", "vision")
    count(
        *(
            pod(
                f"job-{number}",
                chance.randint(1, 8),
                MARCH + chance.uniform(-DAY, 31 * DAY),
                chance.uniform(0, 90),
                team=chance.choice(teams),
                person=chance.choice(["ada", "bo", ""]),
                model=chance.choice([H100, A100, ""]),
            )
            for number in range(120)
        )
    )
    set_price(operator, 0.333333, "2026-03-04")
    set_price(operator, "2.675", "2026-03-17", model="H100")
    fleet = statement(operator)
    total = {key: Decimal(fleet["total"][key]) for key in ("gpuHours", "amount")}

    for key, wanted in total.items():
        assert sum(Decimal(line[key] or 0) for line in fleet["lines"]) == wanted
        assert sum(Decimal(statement(operator, team=team)["total"][key]) for team in teams) == wanted
    lines = csv.DictReader(operator.get("/api/v1/usage/statement?month=2026-03&format=csv").text.splitlines())
    assert sum(Decimal(line["amount"] or 0) for line in lines) == total["amount"]
    for by in ("team", "queue", "person", "model"):
        with django_assert_max_num_queries(10):
            chart = operator.get("/api/v1/usage/month", {"month": "2026-03", "by": by}).json()
        assert {key: sum(Decimal(day or 0) for each in chart["series"] for day in each[key]) for key in total} == total
    only = {"team": "speech", "person": "(none)"}
    chosen = operator.get("/api/v1/usage/month", {"month": "2026-03", **only}).json()["total"]
    assert chosen["amount"] == statement(operator, **only)["total"]["amount"] != "0.00"
    rows = operator.get("/api/v1/usage?from=2026-03-01&to=2026-03-31").json()["rows"]
    reported = sum(row[f"{kind}Seconds"] for row in rows for kind in UsageKind) / HOUR
    assert reported == pytest.approx(float(total["gpuHours"]), abs=0.00005 * len(fleet["lines"]))


def test_a_final_statement_changes_only_for_somebody_who_agrees_to_it_and_every_change_is_audited(operator):
    count(pod("train", 1, MARCH, 10))
    refused = set_price(operator, "2", restate=False)
    assert (refused.status_code, Price.objects.count()) == (409, 0)
    assert refused.json()["error"] == "restate: is needed, because this would change 1 final statement, of 2026-03"
    first = set_price(operator, "2").json()
    assert set_price(operator, "5", since="", restate=False).json()["after"]["from"] == "2026-04-10"
    unused = set_price(operator, "7", model="H200", restate=False).json()
    assert unused["warnings"] == [f"no GPU that was used this month or last is a H200; they are {H100}"]
    deletion = f"/api/v1/prices/{first['after']['id']}/delete"
    assert set_price(operator, "3", restate=False).status_code == 409
    assert operator.post(deletion, {}, "application/json").status_code == 409
    assert statement(operator)["total"]["amount"] == "20.00"

    typed = {"price": "$3", "since": "2026-03-01", "reason": "a typing error"}
    assert "1 final statement, of 2026-03" in operator.post("/admin/dashboard/price/add/", typed).text
    assert operator.post("/admin/dashboard/price/add/", {**typed, "restate": "on"}).status_code == 302
    assert statement(operator)["total"]["amount"] == "30.00"
    assert "Replaced" in operator.get("/admin/dashboard/price/").text
    assert operator.post(f"/admin/dashboard/price/{first['after']['id']}/delete/", {"restate": "on"}).status_code == 302
    entries = AuditEntry.objects.filter(target="the default from 2026-03-01").order_by("pk")
    assert [(each.action, (each.before or {}).get("price"), (each.after or {}).get("price")) for each in entries] == [
        ("set price", None, "2.00"),
        ("set price", "2.00", "3.00"),
        ("delete price", "3.00", None),
    ]


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"price": "two"}, "price: 'two' is not the price"),
        ({"price": True}, "price: "),
        ({"currency": "EUR"}, "currency: the other prices are in USD"),
        ({"currency": "dollars"}, "currency: 'dollars' is not a currency"),
        ({"price": "€2"}, "currency: is USD, but the price is in EUR"),
        ({"price": "¥2", "currency": ""}, "currency: is needed, as three letters such as JPY or CNY"),
        ({"from": "03/04/2026"}, "from: '03/04/2026' is not a day"),
        ({"from": "2026-02-29"}, "from: '2026-02-29' is not a day"),
        ({"model": "H100|A100"}, "model: 'H100|A100' is not a model"),
    ],
)
def test_a_bad_price_is_refused_by_name_and_nothing_is_written(operator, body, error):
    set_price(operator, "1", "2026-01")
    assert set_price(operator, **{"price": "2", **body}).json()["error"].startswith(error)
    assert [each["price"] for each in operator.get("/api/v1/prices").json()["prices"]] == ["1.00"]


def test_the_csv_keeps_names_as_text_and_says_what_is_provisional_and_unpriced(operator):
    count(pod("a", 1, MARCH, 2, team="007", person="=cmd|' /c calc'!a0", model=""), until=APRIL - DAY)
    answer = operator.get("/api/v1/usage/statement?month=2026-03&team=007&format=csv")
    assert answer["Content-Disposition"] == 'attachment; filename="statement-2026-03-007-provisional.csv"'
    [line] = csv.DictReader(answer.text.splitlines())
    assert [line[key] for key in ("month", "status", "team", "person", "model", "amount", "note")] == [
        *("'2026-03", "provisional", "'007", "'=cmd|' /c calc'!a0", "(unknown)", "", "unpriced")
    ]
    assert operator.get("/api/v1/usage/month?month=2026-13").json()["error"].startswith("month: '2026-13' is not")


def test_gpuctl_shows_a_teams_statement_and_writes_the_same_file_as_the_page(operator, monkeypatch, capsys, tmp_path):
    def send(_transport, _method, path, _body, _headers):
        answer = operator.get(path)
        return answer.status_code, answer.content

    count(pod("a", 2, MARCH, 3), pod("b", 1, MARCH, 1, model=A10), pod("c", 1, MARCH, 1, team="vision"))
    UsageDay.objects.create(day="2026-03-02", team="research", queue="", job="old", unit="share", busy=HOUR)
    set_price(operator, "2.50", model="H100")
    monkeypatch.setenv("GPUCLOUD_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("GPUCLOUD_TOKEN", "gpuc_test")
    monkeypatch.setattr(Transport, "_send", send)
    assert main(["statement", "2026-03", "-n", "research"]) == 0
    said = capsys.readouterr()
    assert said.out.splitlines()[-1].split() == ["TOTAL", "7.0000", "15.00", "USD"]
    assert all(
        words in said.err for words in ("is final", ZONE, "1.0000 GPU-hours have no price", "1.0000 share-hours")
    )
    assert main(["statement", "2026-03", "--csv", str(tmp_path / "march.csv")]) == 0
    assert (tmp_path / "march.csv").read_bytes() == operator.get(
        "/api/v1/usage/statement?month=2026-03&format=csv"
    ).content
