"""Kubernetes quantities as integers: CPU in thousandths of a core, everything else in whole units."""

import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import lru_cache

from controllers.kube import upstream

Quantity = str | int | float
Amounts = dict[str, int]

parse_quantity: Callable[[Quantity], Decimal] = upstream.module("utils.quantity").parse_quantity

_LARGEST = Decimal(2**63 - 1)
# The package's parser also takes what Kubernetes refuses: `1K`, `1_000`, `inf`, spaces.
_GRAMMAR = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?", re.ASCII)


def is_quantity(text: str) -> bool:
    return bool(_GRAMMAR.fullmatch(text))


@lru_cache(maxsize=4096, typed=True)
def amount(resource: str, quantity: Quantity) -> int:
    """Round up and saturate, as kube-scheduler does. Raises ValueError on what is no quantity."""
    text = str(quantity)  # as a binary fraction, 0.1 cores would round up to 101 thousandths
    if not is_quantity(text):
        raise ValueError(f"{quantity} is not a quantity")
    value = max(-_LARGEST, min(parse_quantity(text), _LARGEST))
    return math.ceil(value * 1000 if resource == "cpu" else value)


def amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {resource: amount(resource, quantity) for resource, quantity in quantities.items()}


def add(total: Amounts, more: Mapping[str, int], times: int = 1) -> None:
    for resource, units in more.items():
        total[resource] = total.get(resource, 0) + units * times
