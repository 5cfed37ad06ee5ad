"""The alerts that gpucloud raises, and their wording. A ticket can wait for the morning, and a page cannot.

Every user can read alerts, and so can the site's webhook and its wall displays. No alert therefore quotes a job's
message, which can hold a line of the job's log.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from controllers.api.faultlog import Fault
from controllers.api.gpureservation import GpuReservation
from controllers.api.noderepair import DISRUPTED, NodeRepair, RepairPhase
from controllers.api.signal_rules import RULES
from controllers.config import Config
from controllers.health.diagnosis.blame import Blame
from controllers.health.diagnosis.faults import what_happened
from controllers.health.diagnosis.repair_limits import BlockedReason, RepairLimits, RepairQueue
from controllers.kube.clock import parse_timestamp
from controllers.util.words import count, duration, job_name, some

LINK_TICKET_SECONDS = 3600.0
RESTARTS = 3
RESTART_SECONDS = 3600.0
SLOW_DRAIN_SECONDS = 300.0
GIVEN_UP_SECONDS = 86400.0
STALE_SECONDS = 15.0  # a watch that is merely reconnecting takes less
MAX_UNGROUPED = 5
HEALTH_PAGE = "/health/"
CALENDAR_PAGE = "/calendar/"
WARNINGS_PAGE = f"{HEALTH_PAGE}?view=watch"
# The title and the page of a group of more than MAX_UNGROUPED alerts. The cap on cordons bounds the other names.
GROUP_TITLES = {
    "NodeDead": ("nodes are Dead", "/?q=Dead&colour=health"),
    "GangStalled": ("gangs have stalled", "/rings/"),
    "JobRestarting": ("jobs keep restarting", "/queue/"),
    "DrainStuck": ("drains are stuck", HEALTH_PAGE),
    "NodeUnchecked": ("nodes have not passed their checks", HEALTH_PAGE),
    "MaintenanceNodeHeld": ("nodes are ready for their maintenance", CALENDAR_PAGE),
    "MaintenanceNodeFailed": ("nodes have failed their maintenance", CALENDAR_PAGE),
    "ReservationShort": ("reservations are short of GPUs", CALENDAR_PAGE),
    "SourceStale": ("watches are stale", "/controllers/"),
}


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Literal["ticket", "page"]
    title: str  # a few words, for a wall
    summary: str
    link: str  # the console's page where one can act on it
    subject: str = ""  # a node, a domain, a job or a watch
    since: float | None = None

    @property
    def key(self) -> str:
        return f"{self.name}/{self.subject}" if self.subject else self.name


def group_alerts(found: Iterable[Alert]) -> list[Alert]:
    """Replace many alerts of one name by one with no subject. Pages sort first, and then the rarest names."""
    by_name: dict[str, list[Alert]] = {}
    for alert in sorted(found, key=lambda each: each.key):
        by_name.setdefault(alert.name, []).append(alert)
    groups = [
        [_group_alert(alike)] if len(alike) > MAX_UNGROUPED and name in GROUP_TITLES else alike
        for name, alike in by_name.items()
    ]
    groups.sort(key=lambda alike: (alike[0].severity != "page", len(alike)))
    return [alert for alike in groups for alert in alike]


def _group_alert(alike: Sequence[Alert]) -> Alert:
    first = alike[0]
    words, link = GROUP_TITLES[first.name]
    title = f"{len(alike):,} {words}"
    summary = f"{title}: {some([job_name(each.subject) for each in alike])}"
    since = min((each.since for each in alike if each.since), default=None)
    return Alert(first.name, first.severity, title, summary, link, since=since)


def truncation_alert(number: int) -> Alert:
    """The alert that stands for those that a list has no room for."""
    title = count(number, "more alert")
    return Alert("AlertsUnlisted", "ticket", title, f"{title} cannot be listed here", HEALTH_PAGE)


def dead_node(node: str, reason: str) -> Alert:
    title = f"{node} is Dead"
    return Alert("NodeDead", "ticket", title, f"{title}: {reason}", f"/nodes/{node}/", node)


def stalled_gang(job: str, message: str, since: float | None) -> Alert:
    """`message` comes from the job's Stalled condition, which is built from progress reports and quotes no log."""
    name = job_name(job)
    return Alert("GangStalled", "ticket", f"{name} has stalled", f"{name} has {message}", f"/jobs/{job}/", job, since)


def restarting(job: str, failures: Sequence[tuple[float, str]], now: float) -> Iterator[Alert]:
    """Alert on a job that keeps failing. `failures` has the time and reason of each failed attempt, oldest first."""
    if len(recent := [each for each in failures if now - each[0] < RESTART_SECONDS]) >= RESTARTS:
        title = f"{job_name(job)} keeps restarting"
        summary = f"{title}: {len(recent)} attempts have gone wrong within an hour, the last as {recent[-1][1]}"
        yield Alert("JobRestarting", "ticket", title, summary, f"/jobs/{job}/", job, recent[0][0])


def stuck_drain(repair: NodeRepair, now: float, config: Config) -> Iterator[Alert]:
    """Alert on a drain that is slow, or on one that a person asked for and that reached its deadline."""
    node = repair.spec.node
    status = repair.status
    began = parse_timestamp(status.drain_began) if status.drain_began else status.since
    slow = repair.phase is RepairPhase.DRAINING and now - began >= min(SLOW_DRAIN_SECONDS, config.drain_timeout / 2)
    gave_up = repair.is_plain_drain and repair.withdrawn  # which only its deadline brings about
    if (gave_up and now - status.since < GIVEN_UP_SECONDS) or (slow and not status.waiting):
        title = f"the drain of {node} {'gave up' if gave_up else 'is stuck'}"
        yield Alert("DrainStuck", "ticket", title, f"{title}: {status.message}", _repair_link(repair), node, began)


def short_reservation(reservation: GpuReservation) -> Iterator[Alert]:
    if reservation.holds and (short := reservation.status.short):
        name = reservation.name
        title = f"the reservation {name} is short of {count(short, 'GPU')}"
        link = f"{CALENDAR_PAGE}?show=reservation/{name}"
        yield Alert("ReservationShort", "ticket", title, f"{title}: it {reservation.status.message}", link, name)


def stale_source(source: str, problem: str, age: float | None, now: float) -> Iterator[Alert]:
    """Alert on a watch that has stopped delivering. `age` is None if it has never been read."""
    if age is None or age >= STALE_SECONDS:
        title = f"the watch of {source} is stale"
        since = None if age is None else round(now - age)
        yield Alert("SourceStale", "ticket", title, f"{title}: {problem}", "/controllers/", source, since)


def alerts(
    queue: RepairQueue, limits: RepairLimits, blame: Blame, frozen: bool, now: float, config: Config
) -> list[Alert]:
    """The alerts of automatic repair. `frozen` says that the liveness detector has stopped declaring nodes Dead."""
    found = [*_budget_alerts(queue, limits, now, config), *_cap_alerts(queue, limits)]
    if frozen:
        summary = "too many nodes fell silent at once; none is declared Dead"
        found.append(Alert("LivenessFrozen", "page", "liveness is frozen", summary, "/?colour=health"))
    for repair in sorted(queue.holding, key=lambda each: each.name):
        node = repair.spec.node
        status = repair.status
        cause = repair.spec.summary or repair.spec.reason
        if repair.phase is RepairPhase.QUARANTINED:
            title = f"{node} is quarantined"
            summary = f"{title}: {status.message}. It was condemned because {cause}"
            found.append(Alert("NodeQuarantined", "ticket", title, summary, _repair_link(repair), node, status.since))
        elif status.waiting == BlockedReason.MODE:
            title = f"{node} is cordoned"
            summary = f"{title} and needs a person: {cause}"
            found.append(Alert("NodeCordoned", "ticket", title, summary, _repair_link(repair), node, status.since))
        elif status.waiting == BlockedReason.PREREQUISITE:
            title = f"the repair of {node} is blocked"
            summary = f"{title}: {status.message}"
            found.append(Alert("RepairBlocked", "ticket", title, summary, _repair_link(repair), node, status.since))
    for domain, correlated in sorted(blame.links.items()):
        if (latest := correlated[-1]).last > now - LINK_TICKET_SECONDS:
            title = f"links went down in {domain}" if domain else "links went down"
            summary = f"the links of {some(sorted(latest.nodes))} went down together; look at their switch"
            found.append(Alert("LinkBlamed", "ticket", title, summary, HEALTH_PAGE, domain, latest.blamed_at))
    return [*found, *_widespread(blame, now, config)]


def node_warnings(current: Mapping[str, Iterable[Fault]]) -> Iterator[Alert]:
    """One ticket for each rule that warns, however many nodes it warns of. `current` has each node's warnings."""
    by_rule: dict[str, list[tuple[str, Fault]]] = {}
    for node, warnings in current.items():
        for warning in warnings:
            by_rule.setdefault(warning.rule or warning.kind.value, []).append((node, warning))
    for rule, found in sorted(by_rule.items()):
        nodes = sorted({node for node, _ in found})
        title = f"{rule} on {nodes[0] if len(nodes) == 1 else count(len(nodes), 'node')}"
        summary = f"on {some(nodes)}, {what_happened(found[0][1])}; this is a warning, and drains nothing"
        yield Alert("NodeWarning", "ticket", title, summary, WARNINGS_PAGE, rule, min(each.at for _, each in found))


def _widespread(blame: Blame, now: float, config: Config) -> Iterator[Alert]:
    for key, correlated in sorted(blame.rules.items()):
        if recent := [each for each in correlated if each.last > now - config.fault_window]:
            rule = RULES[key.partition("/")[0]]
            nodes = sorted({node for each in recent for node in each.nodes})
            title = f"{key.removeprefix(f'{rule.name}/')} on {count(len(nodes), 'node')} at once"
            summary = f"on {some(nodes)} together, {rule.words}; none is condemned for it, so look at {rule.suspect}"
            yield Alert("FaultWidespread", "ticket", title, summary, HEALTH_PAGE, key, recent[0].blamed_at)


def _repair_link(repair: NodeRepair) -> str:
    return f"{HEALTH_PAGE}?repair={repair.name}"


def _budget_alerts(queue: RepairQueue, limits: RepairLimits, now: float, config: Config) -> list[Alert]:
    """Page when the disruption budget has been spent for long: by the same nodes, or by a series of them."""
    waiting = [each for each in queue.holding if each.status.waiting == BlockedReason.BUDGET]
    taken = sorted(_slot_taken_at(each) for each in queue.holding if each.spends_budget)
    began = [each.status.since for each in waiting]
    if 0 < limits.budget <= len(taken):
        began.append(taken[limits.budget - 1])
    if not began or now - min(began) < config.page_after:
        return []
    summary = (
        f"the repair budget of {count(limits.budget, 'node')} has been spent for over {duration(config.page_after)}, "
        f"with {len(waiting):,} waiting"
    )
    return [Alert("RepairBudgetSpent", "page", "the repair budget is spent", summary, HEALTH_PAGE, since=min(began))]


def _slot_taken_at(repair: NodeRepair) -> float:
    """A repair can give its slot back and take one again, so only its last run of disrupted phases counts."""
    moves = list(takewhile(lambda move: move.phase in DISRUPTED, reversed(repair.status.history)))
    return parse_timestamp(moves[-1].at) if moves else 0.0


def _cap_alerts(queue: RepairQueue, limits: RepairLimits) -> list[Alert]:
    if not (refused := [each for each in queue.pending if each.status.waiting == BlockedReason.CAP]):
        return []
    summary = (
        f"the cap of {count(limits.cap, 'automatic cordon')} is reached, and {count(len(refused), 'more node')} "
        "reported faults; suspect a driver or a rollout"
    )
    since = min(each.status.since for each in refused)
    return [Alert("CordonCapReached", "page", "the cap on cordons is reached", summary, HEALTH_PAGE, since=since)]
