"""Many series at one moment, as arrays in memory and as a compact blob. NaN is no reading."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import msgspec
import numpy as np
from numpy.typing import NDArray

from controllers.nvidia.readings import GpuReading, device_id

Values = NDArray[np.float64]  # a row for each series, and a column for each of COLUMNS
Numbers = NDArray[np.int64]

COLUMNS = ("utilisation", "memory_used", "power", "temperature", "throttle", "ecc_corrected", "ecc_uncorrected")
AVERAGED = 3  # the first three columns are downsampled to their mean, and the others to their worst
THROTTLE = 4  # the index of that column
STEP = np.array([0.5, 16, 0.1, 1, 1, 1, 1])
ZERO = np.array([0, 0, 0, -100, 0, 0, 0])
MISSING = 0xFFFF
JOB_SERIES = ("mean", "lowest", "highest")

_columns = attrgetter(*COLUMNS)


@dataclass(frozen=True)
class SeriesFrame:
    keys: list[str]  # nodes and jobs
    owners: Numbers  # for each row, its place in `keys`; ascending
    series: Numbers  # for each row, a device of the node or one of JOB_SERIES
    values: Values

    def of(self, key: str) -> dict[int, Values]:
        rows = np.flatnonzero(self.owners == self.keys.index(key)) if key in self.keys else ()
        return {int(self.series[row]): self.values[row] for row in rows}


def of_nodes(nodes: Mapping[str, Sequence[GpuReading]]) -> SeriesFrame:
    numbers = [
        each.gpu << 8 | (0 if each.instance is None else each.instance + 1) for n in nodes.values() for each in n
    ]
    owners, values = _to_arrays(nodes)
    return SeriesFrame(list(nodes), owners, np.array(numbers, np.int64), values)


def device_of(series: int) -> str:
    return device_id(series >> 8, (series & 0xFF) - 1 if series & 0xFF else None)


def of_jobs(jobs: Mapping[str, Sequence[GpuReading]]) -> SeriesFrame:
    """Each job's mean GPU; and if it has several, the lowest and the highest of each measure."""
    owners, values = _to_arrays(jobs)
    if not jobs:
        return SeriesFrame([], owners, owners, values)
    starts, sizes = np.unique(owners, return_index=True, return_counts=True)[1:]
    mean = _downsampled(values, starts)
    highest = np.fmax.reduceat(values, starts)
    mean[:, AVERAGED] = _mean(values, starts)[:, AVERAGED]
    highest[:, THROTTLE] = mean[:, THROTTLE]
    rows = np.stack([mean, np.fmin.reduceat(values, starts), highest], axis=1).reshape(-1, len(COLUMNS))
    owners, series = np.divmod(np.arange(len(rows)), len(JOB_SERIES))
    kept = (series == 0) | (sizes[owners] > 1)
    return SeriesFrame(list(jobs), owners[kept], series[kept], rows[kept])


def merge(frames: Sequence[SeriesFrame]) -> SeriesFrame:
    """One row for each series that any of them has."""
    places: dict[str, int] = {}
    owners = [np.array([places.setdefault(key, len(places)) for key in f.keys], np.int64)[f.owners] for f in frames]
    both = np.concatenate(owners) << 16 | np.concatenate([frame.series for frame in frames])
    order = np.argsort(both, kind="stable")
    distinct, starts = np.unique(both[order], return_index=True)
    values = _downsampled(np.concatenate([frame.values for frame in frames])[order], starts)
    return SeriesFrame(list(places), distinct >> 16, distinct & 0xFFFF, values)


def split(frame: SeriesFrame, part_of: Callable[[str], int]) -> dict[int, SeriesFrame]:
    """The frame's keys in parts, each with its rows."""
    places: dict[int, list[int]] = {}
    for place, key in enumerate(frame.keys):
        places.setdefault(part_of(key), []).append(place)
    part_by_place, new_place = np.zeros((2, len(frame.keys)), np.int64)
    for part, own in places.items():
        part_by_place[own] = part
        new_place[own] = range(len(own))
    part_by_row, owners = part_by_place[frame.owners], new_place[frame.owners]
    parts = {}
    for part, own in places.items():
        rows = part_by_row == part
        keys = [frame.keys[each] for each in own]
        parts[part] = SeriesFrame(keys, owners[rows], frame.series[rows], frame.values[rows])
    return parts


def encode(frame: SeriesFrame) -> bytes:
    steps = np.clip(np.rint((frame.values - ZERO) / STEP), 0, MISSING - 1)
    # Column by column, since like values compress well.
    columns = np.empty((len(COLUMNS) + 1, len(steps)), "<u2")
    columns[0], columns[1:] = frame.series, np.fmin(steps, MISSING).T  # which takes the place of NaN
    sizes = np.bincount(frame.owners, minlength=len(frame.keys)).tolist()
    return zlib.compress(msgspec.msgpack.encode((frame.keys, sizes, columns.tobytes())))


def decode(blob: bytes) -> SeriesFrame:
    keys, sizes, data = msgspec.msgpack.decode(zlib.decompress(blob), type=tuple[list[str], list[int], bytes])
    columns = np.frombuffer(data, "<u2").reshape(len(COLUMNS) + 1, -1)
    values = np.where(columns[1:].T == MISSING, np.nan, columns[1:].T * STEP + ZERO)
    return SeriesFrame(keys, np.repeat(np.arange(len(keys)), sizes), columns[0].astype(np.int64), values)


def _to_arrays(groups: Mapping[str, Sequence[GpuReading]]) -> tuple[Numbers, Values]:
    rows = [_columns(each) for group in groups.values() for each in group]
    sizes = np.array([len(group) for group in groups.values()], np.int64)
    return np.repeat(np.arange(len(groups)), sizes), np.array(rows, np.float64).reshape(-1, len(COLUMNS))


def _mean(values: Values, starts: NDArray[np.intp]) -> Values:
    counts = np.add.reduceat(~np.isnan(values), starts, dtype=np.int64)
    mean: Values = np.add.reduceat(np.nan_to_num(values), starts) / np.where(counts, counts, np.nan)
    return mean


def _downsampled(values: Values, starts: NDArray[np.intp]) -> Values:
    result: Values = np.fmax.reduceat(values, starts)
    result[:, :AVERAGED] = _mean(values[:, :AVERAGED], starts)
    reasons = np.bitwise_or.reduceat(np.nan_to_num(values[:, THROTTLE]).astype(np.int64), starts)
    result[:, THROTTLE] = np.where(np.isnan(result[:, THROTTLE]), np.nan, reasons)
    return result
