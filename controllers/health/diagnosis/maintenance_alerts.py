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
    if maintenance.phase is MaintenancePhase.STOPPED:
        title = f"the maintenance {name} has stopped itself"
        yield Alert("MaintenanceStopped", "ticket", title, f"{title}: {status.message}", link, name)
    if status.blocked:
        title = f"the maintenance {name} is blocked"
        yield Alert("MaintenanceBlocked", "ticket", title, f"{title}: {status.blocked}", link, name)
    if status.late:
        title = f"the maintenance {name} is late"
        summary = f"{title}: its deadline is {time_in_words(maintenance.spec.due)}"
        yield Alert("MaintenanceLate", "ticket", title, summary, link, name)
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
