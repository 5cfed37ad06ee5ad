"""Content-defined chunking: a chunk ends where the last 64 bytes hash to a rare value.

A cut therefore moves with its content, and bytes that are inserted or removed change only the chunks around them.
Changing a constant here changes every digest, and makes everybody's next upload a whole one.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

LEAST_BYTES = 2**17
MOST_BYTES = 2**21
WINDOW = 64
_RARE = 2**64 - 2**64 // 2**18  # one position in 2**18 has a hash above this
_STEP = 2**14  # positions that are hashed at once, which then fit the processor's cache
_ODD = [np.uint64(each) for each in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93)]


def cut(read: Callable[[int, int], bytes], size: int) -> Iterator[bytes]:
    """The chunks of `size` bytes that are read by offset and length. Each byte is read once."""
    held = b""
    offset = 0
    while held or offset < size:
        if len(held) < MOST_BYTES and offset < size:
            held += read(offset, MOST_BYTES)
            offset += MOST_BYTES
        length = _first_cut(held)
        yield held[:length]
        held = held[length:]


def _first_cut(data: bytes) -> int:
    """Where no hash is rare, as in a text that repeats itself, the cut is at the highest, which also moves with it."""
    best = (0, 0)
    for start in range(LEAST_BYTES, min(len(data), MOST_BYTES), _STEP):
        hashes = _hashes(data, start, min(start + _STEP, len(data)))
        highest = int(hashes.argmax())
        if hashes[highest] >= _RARE:
            return start + int((hashes >= _RARE).argmax())
        best = max(best, (int(hashes[highest]), start + highest))
    return best[1] if len(data) >= MOST_BYTES else len(data)


def _hashes(data: bytes, start: int, end: int) -> NDArray[np.uint64]:
    """For each position, a polynomial of the eight words before it. Each pass doubles the words that it covers."""
    hashes: NDArray[np.uint64] = np.ndarray((end - start + WINDOW - 8,), "<u8", data, start - WINDOW, (1,)).copy()
    for span, factor in zip((8, 16, 32), _ODD, strict=False):
        hashes = hashes[:-span] * factor + hashes[span:]
    return hashes * _ODD[-1]
