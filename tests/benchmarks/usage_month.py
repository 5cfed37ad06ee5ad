"""How long a large fleet's month takes to read: `python -m tests.benchmarks.usage_month [--jobs N]`.

A month is written to SQLite through the ledger's own functions: each day has N jobs of 500 people in 40 teams, on four
models, and every person waits each day. The routes are then asked in turn through Django's test client, and each time
is the median of its seconds of CPU. It is compared with the report by days for the same month, which has the database
add up the same rows once and does nothing more.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time

import django
from django.core.management import call_command
from django.db import transaction
from django.test import Client

from controllers.usage.accounting import DAY, HeldSpan, UsageAccount, UsageKey, UsageKind
from controllers.usage.periods import EPOCH, UTC, Month
from tests.benchmarks.targets import Targets

MONTH = Month(2026, 3)
PEOPLE, TEAMS = 500, 40
MODELS = ("NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB", "NVIDIA-L40S", "NVIDIA-B200")
BASELINE = f"?by=team&from={MONTH.first}&to={MONTH.last}"
REPORTS = ("month?by=team", "month?by=person", "statement?format=csv", "statement?format=csv&team=team-7")
ROUTES = (BASELINE, *(f"/{report}&month={MONTH}" for report in REPORTS))
ROUNDS = 3
MOST_RATIO = 5  # a guard against a regression, set a little above what was measured


def account_of(person, job, model):
    team = f"team-{person % TEAMS}"
    return UsageAccount(team, team, job, "card", f"person-{person}", model, 1.0)


def write_month(jobs):
    from dashboard.usage import tables

    chance = random.Random(1)
    for day in ((each - EPOCH).days for each in MONTH.days):
        accounts = (account_of(chance.randrange(PEOPLE), f"job-{n}", chance.choice(MODELS)) for n in range(jobs))
        added = {UsageKey(day, each, kind): chance.uniform(0, 9000) for each in accounts for kind in UsageKind}
        waits = (HeldSpan(account_of(person, "", ""), 8, day * DAY, day * DAY + 600) for person in range(PEOPLE))
        with transaction.atomic():
            tables.add_to_days(added, {})
            tables.add_to_waits(waits, UTC)
            tables.note_days(day * DAY, (day + 1) * DAY, UTC, simulated=True)


def measure(browser, route):
    began = time.process_time()
    answer = browser.get(f"/api/v1/usage{route}")
    assert answer.status_code == 200, answer.content
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000, help="each day")
    args = parser.parse_args()
    targets = Targets()
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {"GPUCLOUD_STATE": directory, "DJANGO_SETTINGS_MODULE": "dashboard.settings"}
        django.setup()
        call_command("migrate", verbosity=0)
        from dashboard.models import Price
        from tests.console.support import person

        write_month(args.jobs)
        Price.objects.create(since=MONTH.first, amount="2.50", currency="USD")
        browser = Client(headers={"Host": "localhost"})
        browser.force_login(person("viewer"))
        rounds = [[measure(browser, route) for route in ROUTES] for _ in range(ROUNDS)]
    baseline, *medians = map(statistics.median, zip(*rounds, strict=True))
    print(f"the report by days: {baseline:.2f} s")
    for report, seconds in zip(REPORTS, medians, strict=True):
        targets.at_most(f"{report}, {seconds:.2f} s, against that", seconds / baseline, MOST_RATIO)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
