"""Exact numbers of GPUs. They are whole, except where parts of cards are added to cards."""

from fractions import Fraction
from typing import NamedTuple, Self, TypeVar

from controllers.util.words import count

K = TypeVar("K")
GpuCount = int | Fraction


class Tally(dict[K, GpuCount]):
    """Like a Counter, of GpuCount."""

    def __missing__(self, _key: K) -> GpuCount:
        return 0

    def copy(self) -> Self:
        return type(self)(self)

    def total(self) -> GpuCount:
        return sum(self.values())


class Holding(NamedTuple):
    cards: GpuCount = 0  # with parts of cards
    whole: int = 0  # without them


def figure(cards: GpuCount) -> str:
    """As `12`, `3/7` or `2 3/7`."""
    whole, part = divmod(cards, 1)
    return f"{whole:,}" if not part else f"{whole:,} {part}" if whole else str(part)


def in_gpus(cards: GpuCount) -> str:
    """As `1 GPU`, `3/7 of a GPU` or `2 3/7 GPUs`."""
    if cards.denominator == 1:
        return count(int(cards), "GPU")
    return f"{cards} of a GPU" if cards < 1 else f"{figure(cards)} GPUs"
