"""Sets of an array's indexes, and the text that stands for one in a status."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

MAX_COPIES = 10_000
MAX_TEXT = len("0x") + MAX_COPIES // 4  # the length of the longest bitmap

_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_BITMAP = re.compile(r"0x[0-9a-f]+")


@dataclass(frozen=True, slots=True)
class IndexSet:
    """A set of indexes. It iterates from the lowest.

    Its text is ranges, such as `0-4,7`, as in a batch Job's `completedIndexes`. Ranges longer than MAX_TEXT give way to
    a hexadecimal number, such as `0x9f`, whose bit N is set for index N.
    """

    bits: int = 0

    @classmethod
    def of(cls, indexes: Iterable[int]) -> "IndexSet":
        return cls(sum(1 << index for index in set(indexes)))

    @classmethod
    def below(cls, count: int) -> "IndexSet":
        return cls((1 << max(0, min(count, MAX_COPIES))) - 1)

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(text: str) -> "IndexSet":
        """The set that the text stands for. A part that is not a range is skipped, so any stored status can be read."""
        bits = int(text, 16) if _BITMAP.fullmatch(text) else 0
        for found in filter(None, map(_RANGE.fullmatch, text.split(","))):
            bits |= IndexSet.below(int(found[2] or found[1]) + 1).bits & ~IndexSet.below(int(found[1])).bits
        return IndexSet(bits & IndexSet.below(MAX_COPIES).bits)

    def ranges(self) -> list[str]:
        """Each run of neighbours, such as `0-4` or `7`."""
        runs = (found.span() for found in re.finditer("1+", self._digits()))
        return [str(first) if end - first == 1 else f"{first}-{end - 1}" for first, end in runs]

    def __str__(self) -> str:
        text = ",".join(self.ranges())
        return text if len(text) <= MAX_TEXT else hex(self.bits)

    def __iter__(self) -> Iterator[int]:
        return (found.start() for found in re.finditer("1", self._digits()))

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __contains__(self, index: int | None) -> bool:
        return index is not None and 0 <= index < MAX_COPIES and bool(self.bits >> index & 1)

    def __or__(self, other: "IndexSet") -> "IndexSet":
        return IndexSet(self.bits | other.bits)

    def __and__(self, other: "IndexSet") -> "IndexSet":
        return IndexSet(self.bits & other.bits)

    def __sub__(self, other: "IndexSet") -> "IndexSet":
        return IndexSet(self.bits & ~other.bits)

    def _digits(self) -> str:
        return f"{self.bits:b}"[::-1]
