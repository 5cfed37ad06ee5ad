"""The lost seconds of each kind and unit, as each part of the API gives them."""

import csv
from collections import Counter

from controllers.usage.accounting import LOSSES

CSV_SECONDS = 0.00005 * 3600  # what rounding may cost a cell


def totals(get, incidents, period):
    """`get` reads a path under /api/v1/. Incidents have only what is charged to them, so the rest is added."""
    found = {source: Counter() for source in ("ledger", "csv", "losses", "losses csv", "incidents")}
    for row in get(f"usage?{period}").json()["rows"]:
        found["ledger"].update({(kind.value, row["unit"]): row[f"{kind}Seconds"] for kind in LOSSES})
    for row in (lines := _csv(get(f"usage?{period}&by=day&format=csv"))):
        found["csv"].update({(kind.value, row["unit"]): 3600 * float(row[f"{kind}GpuHours"]) for kind in LOSSES})
    for row in (losses := _csv(get(f"usage/losses?{period}&format=csv"))):
        found["losses csv"][row["kind"], row["unit"]] += 3600 * float(row["lostGpuHours"])
    cards = Counter()
    for row in get(f"usage/losses?{period}").json()["rows"]:
        found["losses"][row["kind"], row["unit"]] += row["lostSeconds"]
        found["incidents"][row["kind"], row["unit"]] += 0 if row["incident"] else row["lostSeconds"]
        cards["ledger"] += row["cardSeconds"] if row["incident"] else 0
    for name in incidents:
        story = get(f"incidents/{name}").json()
        kind = "planned" if story["planned"] else "faults"
        found["incidents"].update({(kind, unit): seconds for unit, seconds in story["lostSeconds"].items()})
        cards["incidents"] += 3600 * story["gpuHours"]["workLost"]
    rounding = CSV_SECONDS * max(len(lines), len(losses))
    return (
        {source: {key: each for key, each in sums.items() if each > 1e-6} for source, sums in found.items()},
        cards,
        rounding,
    )


def _csv(answer):
    body = answer.content if hasattr(answer, "content") else answer.data
    return list(csv.DictReader(body.decode().splitlines()))
