"""The gauges of the maintenances that have not ended."""

from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily

from controllers.api.maintenance import Maintenance, NodeState


def maintenance_gauges(maintenances: Iterable[Maintenance]) -> Iterator[GaugeMetricFamily]:
    nodes = GaugeMetricFamily(
        "gpucloud_maintenance_nodes", "A maintenance's nodes in each state", labels=["maintenance", "state"]
    )
    for maintenance in maintenances:
        states = Counter(each.state for each in maintenance.status.nodes)
        for state in () if maintenance.finished else NodeState:
            nodes.add_metric([maintenance.name, state.value], states[state])
    if nodes.samples:
        yield nodes
