"""The rows of the `usage` feed. Times are GPU-seconds."""

from collections.abc import Iterable

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

from controllers.actions.objects import version_of
from controllers.api.sharedquota import SharedQuota, SharedQuotaSpec
from controllers.kube.clock import format_timestamp
from controllers.usage import counters, shares
from controllers.usage.counters import CounterEntry
from dashboard.feeds.registry import Row


class UsageSeconds(Row):
    """One field for each kind of usage that the ledger counts."""

    busy: int
    idle: int
    unmeasured: int
    faults: int
    preemption: int
    failures: int
    planned: int
    maintenance: int


class JobUsage(UsageSeconds):
    team: str
    queue: str
    job: str
    name: str  # what the other pages call the job
    unit: str


class UsageStatusRow(Row):
    site: str
    until: str  # how far the ledger has counted


class SiteRow(Row):
    here: bool = False
    until: str | None = None
    teams: dict[str, dict[str, dict[str, int]]] = {}  # by team, unit and kind of usage
    version: str | None = None  # None if there is no Site object of this name
    problem: str = ""
    secret: str | UnsetType = UNSET  # only the name of the Site's Secret


class QuotaShare(Row):
    share: int
    in_use: int
    lacks: int
    heard_at: str | None


class QuotaRow(SharedQuotaSpec, frozen=True, kw_only=True, omit_defaults=False):
    """Every field of a SharedQuota's spec, and how the quota is divided."""

    version: str
    confirmed: bool
    limit: int
    sites: dict[str, QuotaShare]


TeamRow = dict[str, dict[str, UsageSeconds]]  # by the period's length in days, and by unit
WastefulJobsRow = dict[str, list[JobUsage]]  # by the period's length in days
# Under the keys `status`, `jobs`, `team/NAME`, `site/NAME` and `quota/NAME`.
UsageRow = UsageStatusRow | WastefulJobsRow | TeamRow | SiteRow | QuotaRow


def site_rows(entries: Iterable[CounterEntry], own_site_id: str) -> dict[str, SiteRow]:
    """Each site's counters, by the name that it last gave. A second site with the same name gets its id added."""
    oldest_first = sorted(entries, key=lambda entry: entry.until)
    newest = {entry.site: entry for entry in oldest_first}
    rows: dict[str, SiteRow] = {}
    for site_id, totals in counters.by_site(oldest_first).items():
        row = SiteRow(here=site_id == own_site_id, until=format_timestamp(newest[site_id].until))
        for counter, seconds in totals.items():
            team, unit, kind = counter.split("/")
            row.teams.setdefault(team, {}).setdefault(unit, {})[kind] = max(0, round(seconds))
        name = newest[site_id].name
        rows[f"{name} ({site_id[:6]})" if name in rows else name] = row
    return rows


def quota_row(quota: SharedQuota, own_site_name: str) -> QuotaRow:
    status = quota.status
    sites = {
        name: QuotaShare(peer.share, peer.in_use, peer.wish.gpus, format_timestamp(peer.heard_at))
        for name, peer in status.peers.items()
    }
    sites[own_site_name] = QuotaShare(shares.share(quota), status.in_use, status.wish.gpus, heard_at=None)
    return QuotaRow(
        **asdict(quota.spec),
        version=version_of(quota),
        confirmed=status.confirmed,
        limit=quota.spec.contribution + sum(peer.contribution for peer in status.peers.values()),
        sites=sites,
    )
