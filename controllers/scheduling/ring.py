"""How long one all-reduce takes on a placement: 2(N-1)/N times the gradient, over the ring's slowest link."""

from collections.abc import Sequence
from contextlib import suppress

from controllers.jobs.types import Ring
from controllers.policies import LevelSpec
from controllers.scheduling.layout import Layout
from controllers.units import parse_rate

GB = 10**9
# Bytes a second where no GpuTopology says: NVLink in a node, 200 Gb/s in the narrowest domain, 100 Gb/s beyond.
ASSUMED_NODE, ASSUMED_NARROWEST, ASSUMED_WIDER = 300.0 * GB, 25.0 * GB, 12.5 * GB


def ring(layout: Layout, nodes: Sequence[str], gradient_bytes: int = 0) -> Ring | None:
    """None for a lone worker, which exchanges nothing."""
    workers, gradient = len(nodes), gradient_bytes or GB
    if workers < 2:
        return None
    pairs = dict.fromkeys(zip(nodes, [*nodes[1:], nodes[0]], strict=True))
    links = [_link(layout, layout.index[a], layout.index[b]) for a, b in pairs]
    rate, _, name = min(links)
    return Ring(
        float(f"{2 * (workers - 1) / workers * gradient / rate:.4g}"),
        gradient,
        name,
        rate,
        any(each[1] for each in links),
    )


def _link(layout: Layout, a: int, b: int) -> tuple[float, bool, str]:
    """Its bandwidth, whether that is assumed, and its name."""
    spec, levels = layout.topology, layout.levels()
    height, level = next((n, each) for n, each in enumerate(levels) if each.domain_of[a] == each.domain_of[b])
    domain, name = level.names[level.domain_of[a]], f"within {level.names[level.domain_of[a]]}"
    if height == 0:
        given, assumed = spec.node_bandwidth, ASSUMED_NODE
    elif level.label:
        own = next((each for each in spec.levels if each.label == level.label), LevelSpec())
        given, assumed = own.domains.get(domain, own.bandwidth), ASSUMED_NARROWEST if height == 1 else ASSUMED_WIDER
    else:
        given, assumed = spec.bandwidth, ASSUMED_WIDER
    if height > 1:
        below = levels[height - 1]
        name = "between " + " and ".join(sorted(below.names[below.domain_of[node]] for node in (a, b)))
    with suppress(ValueError):
        return parse_rate(given), False, name
    return assumed, True, name
