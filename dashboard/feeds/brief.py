"""The brief form of a feed, which a reader gets with `?brief=1`. Its size does not grow with the depth of a queue."""

import heapq
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

BRIEF_ROWS = 200  # besides those that are always sent


@dataclass(frozen=True)
class Brief:
    """How a feed is made brief. Both functions take an encoded row, which an earlier release may have recorded."""

    shorten: Callable[[bytes], bytes] = bytes
    # None for a row that is always sent. Of the others, those of the highest rank are.
    rank: Callable[[bytes], Any] = lambda _row: None


class RowSelection:
    """Follows which keys of a feed belong in its brief form."""

    def __init__(self, brief: Brief) -> None:
        self._rank = brief.rank
        self._always: set[str] = set()
        self._ranks: dict[str, tuple[Any, str]] = {}
        self._highest: set[str] = set()

    def update(self, changed: Mapping[str, bytes], gone: Collection[str]) -> set[str]:
        """Note a change to the whole feed, and return the keys that are now selected."""
        reranked = False
        for key in gone:
            self._always.discard(key)
            reranked |= self._ranks.pop(key, None) is not None
        for key, row in changed.items():
            old = self._ranks.pop(key, None)
            self._always.discard(key)
            if (rank := self._rank(row)) is None:
                self._always.add(key)
            else:
                self._ranks[key] = rank, key
            reranked |= old != self._ranks.get(key)
        if reranked:
            self._highest = {key for _, key in heapq.nlargest(BRIEF_ROWS, self._ranks.values())}
        return self._always | self._highest
