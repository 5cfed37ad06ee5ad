"""The `usage` feed. Its builder also runs the usage meter, so that only the publishing worker writes the ledger."""

import math
import time
from collections import defaultdict
from datetime import date

import msgspec
from msgspec.structs import replace

from controllers.actions.objects import version_of
from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob
from controllers.kube.clock import format_timestamp
from controllers.kube.controller import Ticker
from dashboard.core import database
from dashboard.feeds.builders import FeedBuilder, FeedSet
from dashboard.feeds.registry import Feed
from dashboard.nodes.feed import nodes_and_pods
from dashboard.telemetry.feed import TelemetryFeedBuilder
from dashboard.usage import coverage, ledger, reports
from dashboard.usage.meter import UsageMeter
from dashboard.usage.rows import (
    JobUsage,
    SiteRow,
    TeamRow,
    UsageRow,
    UsageSeconds,
    UsageStatusRow,
    WastefulJobsRow,
    quota_row,
    site_rows,
)

PERIOD_DAYS = (1, 7, 30)
JOBS_SHOWN = 15
STANDBY_SECONDS = 60.0


class UsageFeedBuilder(FeedBuilder):
    interval = 0.5

    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self._table = feeds.table(USAGE)
        self._meter = UsageMeter(
            self.cluster, feeds.builder(TelemetryFeedBuilder).cache.idle_shares, self._claimed_gpus
        )
        self._counted_at = -math.inf
        self._count_seconds = 0.0  # how long the last count took
        # These come from SQL, and change only with a count.
        self._totals: dict[str, UsageRow] = {}
        self._sites: dict[str, SiteRow] = {}
        self._standby = Ticker("usage-standby", STANDBY_SECONDS, self._stand_by)

    def start(self) -> None:
        self._standby.start()

    def stop(self) -> None:
        self._standby.stop()

    def refresh(self) -> None:
        cluster = self.cluster
        if cluster.fresh and time.monotonic() >= self._counted_at + self._meter.pause(self._count_seconds):
            self._count()
        if not self._totals:
            return
        rows = dict(self._totals)
        rows |= {f"site/{name}": row for name, row in self._sites.items()}
        for site in self.manager.capacity.sites.store.values():
            counted = self._sites.get(site.name, SiteRow())
            rows[f"site/{site.name}"] = replace(
                counted, version=version_of(site), problem=site.status.message, secret=site.spec.secret
            )
        for quota in cluster.quotas.store.values():
            rows[f"quota/{quota.name}"] = quota_row(quota, cluster.config.site)
        self._table.replace(rows)

    def _stand_by(self) -> None:
        if not self.feeds.publishing:
            with database.released():
                self._meter.stand_by()

    def _claimed_gpus(self, workload: Workload) -> int:
        classes = self.manager.scheduler_cache.device_classes
        sets = () if isinstance(workload, GpuJob) else workload.spec.sets
        claims = ((each.count, classes.gpus_claimed(workload.metadata.namespace, each)) for each in sets)
        return sum(pods * claim.count for pods, claim in claims if claim)

    def _count(self) -> None:
        self._counted_at = time.monotonic()
        status = UsageStatusRow(site=self.cluster.config.site, until=format_timestamp(self._meter.count()))
        self._sites = site_rows(ledger.entries(), self._meter.site)
        today = coverage.today()
        self._totals = {**_team_rows(today), "jobs": _wasteful_jobs(today), "status": status}
        self._count_seconds = time.monotonic() - self._counted_at


def _team_rows(today: date) -> dict[str, TeamRow]:
    rows: dict[str, TeamRow] = defaultdict(lambda: {str(days): {} for days in PERIOD_DAYS})
    for days in PERIOD_DAYS:
        for total in reports.totals(*reports.last_days(days, today), ("team",)):
            rows[f"team/{total['team']}"][str(days)][total["unit"]] = UsageSeconds(**reports.split(total))
    return rows


def _wasteful_jobs(today: date) -> WastefulJobsRow:
    return {
        str(days): [
            msgspec.convert({name: total[name] for name in (*reports.ACCOUNT, "name")} | reports.split(total), JobUsage)
            for total in reports.most_wasteful(*reports.last_days(days, today), JOBS_SHOWN)
        ]
        for days in PERIOD_DAYS
    }


USAGE = Feed[UsageRow](name="usage", informers=nodes_and_pods, builder=UsageFeedBuilder)
