"""The fleet's totals of nodes and GPUs, updated one row of the map at a time."""

from collections import Counter, defaultdict

from controllers.nodes.liveness.heartbeat import Liveness
from dashboard.nodes.rows import IN_MAINTENANCE, GpuTotals, MapRow


class FleetTotals:
    def __init__(self) -> None:
        self.nodes = dict.fromkeys(("total", "cordoned", *(state.value for state in Liveness)), 0)
        self.maintenance = dict(self.nodes)  # those of them that are out for a maintenance
        self._gpus: dict[str, Counter[str]] = defaultdict(Counter)  # by unit

    def add(self, row: MapRow) -> None:
        self._count(row, 1)

    def remove(self, row: MapRow) -> None:
        self._count(row, -1)

    def gpus(self) -> dict[str, GpuTotals]:
        """By unit."""
        return {
            unit: GpuTotals(
                total=counts["total"],
                held=None if counts["unknown"] else counts["held"],
                free=None if counts["unknown"] else counts["free"],
            )
            for unit, counts in self._gpus.items()
            if counts["total"]
        }

    def _count(self, row: MapRow, sign: int) -> None:
        for nodes in (self.nodes, self.maintenance) if row.health == IN_MAINTENANCE else (self.nodes,):
            nodes["total"] += sign
            nodes["cordoned"] += sign * row.cordoned
            nodes[row.liveness] += sign
        for gpus in row.gpus:
            counts = self._gpus[gpus.unit]
            counts["total"] += sign * gpus.total
            counts["unknown"] += sign * (gpus.free is None)
            counts["held"] += sign * sum(units for _, _, units in gpus.held)
            counts["free"] += sign * (gpus.free or 0)
