"""The alerts of planned maintenance: each thing for which one waits on a person."""

from collections.abc import Iterator

from controllers.api.maintenance import Maintenance, MaintenancePhase, NodeState
from controllers.health.diagnosis.alerts import CALENDAR_PAGE, Alert
from controllers.kube.clock import parse_timestamp
from controllers.util.times import time_in_words


def maintenance_alerts(maintenance: Maintenance) -> Iterator[Alert]:
    if maintenance.finished or maintenance.leaving:
        return
    name = maintenance.name
    status = maintenance.status
    link = f"{CALENDAR_PAGE}?show=maintenance/{name}"

    def about_it(alert: str, words: str, why: str) -> Alert:
        title = f"the maintenance {name} {words}"
        return Alert(alert, "ticket", title, f"{title}: {why}", link, name)

    if maintenance.phase is MaintenancePhase.STOPPED:
        yield about_it("MaintenanceStopped", "has stopped itself", status.message)
    if status.blocked:
        yield about_it("MaintenanceBlocked", "is blocked", status.blocked)
    if status.late:
        yield about_it("MaintenanceLate", "is late", f"its deadline is {time_in_words(maintenance.spec.due)}")
    for node in status.nodes:
        since = parse_timestamp(node.out_at) if node.out_at else None
        if node.state is NodeState.FAILED:
            title = f"{node.name} has failed its maintenance"
            summary = f"{title} {name}, and stays out until it is retried or released: {node.message}"
            yield Alert("MaintenanceNodeFailed", "ticket", title, summary, link, node.name, since)
        elif node.state is NodeState.HELD:
            title = f"{node.name} is ready for its maintenance"
            summary = f"{title} {name}; uncordon it when the work is done"
            yield Alert("MaintenanceNodeHeld", "ticket", title, summary, link, node.name, since)
