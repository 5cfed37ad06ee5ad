"""What only a worker can add to a plan about VMs: their dirty rates, and the link that they would move over."""

from controllers.migration.fates import Figures
from dashboard import connections


def figures() -> dict[str, Figures]:
    hub = connections.hub()
    rows = {} if hub.problem("vms") else hub.rows("vms")
    return {
        key: Figures(*(row["figures"][name] for name in ("dirtyRate", "link", "linkBasis")))
        for key, row in rows.items()
    }
