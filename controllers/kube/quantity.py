"""Kubernetes quantities as integers: CPU in thousandths of a core, everything else in whole units."""

import math
from collections.abc import Mapping
from functools import lru_cache

from kubernetes.utils import parse_quantity

Quantity = str | int | float
Amounts = dict[str, int]

_LARGEST = 2**63 - 1


@lru_cache(maxsize=4096)
def amount(resource: str, quantity: Quantity) -> int:
    """Round up and saturate, as kube-scheduler does. Raises ValueError on what is no quantity."""
    value = parse_quantity(quantity)
    if not value.is_finite():
        raise ValueError(f"{quantity} is not a quantity")
    value = max(-_LARGEST, min(value, _LARGEST))
    return int(math.ceil(value * 1000 if resource == "cpu" else value))


def amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {resource: amount(resource, quantity) for resource, quantity in quantities.items()}


def add(total: Amounts, more: Mapping[str, int], times: int = 1) -> None:
    for resource, units in more.items():
        total[resource] = total.get(resource, 0) + units * times
