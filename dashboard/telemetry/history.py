"""The history of GPU readings in SQL: every round for an hour, then downsampled, and never above a set size.

A row is a blob of one moment of one shard of the fleet. So a round writes few rows, and a chart reads one shard.
"""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from django.db.models import Max, Min, Sum

from controllers.nvidia.readings import GpuReading, throttling
from dashboard.models import TelemetryFrame
from dashboard.telemetry import frames

SHARDS = 32
ROW_BYTES = 150  # what the database adds to a blob, indexes included
HOUR = 3600
DAY = 86400
KEPT = {0: HOUR, 600: DAY, 7200: 14 * DAY}  # how long each step is kept; 0 is every round
SPANS = {"15m": 900, "1h": HOUR, "1d": DAY, "14d": 14 * DAY}
GAP = 1.75  # times the usual distance between two points
# The key of each series in the answer, and the column that it comes from.
MEASURES = {
    "utilisation": "utilisation",
    "memoryUsedMiB": "memory_used",
    "powerWatts": "power",
    "temperatureCelsius": "temperature",
    "eccCorrected": "ecc_corrected",
    "eccUncorrected": "ecc_uncorrected",
}

Groups = Mapping[str, Sequence[GpuReading]]


def record(at: float, seconds: float, nodes: Groups, jobs: Groups) -> None:
    """`seconds` is how long after the round before it this one came. A job's key has a slash, and no node's does."""
    if not (nodes or jobs):
        return
    whole = frames.merge([frames.of_nodes(nodes), frames.of_jobs(jobs)])
    _write([_row(0, shard, at, seconds, frame) for shard, frame in frames.split(whole, _shard).items()])


def tidy(now: float, megabytes: float) -> None:
    """Downsample and delete old rows. It depends only on the table, so any worker can carry on from another."""
    for fine, coarse in pairwise(KEPT):
        _downsample(fine, coarse, now)
    for step, seconds in KEPT.items():
        _trim(step, now - seconds, megabytes * 1e6 / len(KEPT))


def read(key: str, span: str, now: float, since: float = 0) -> dict[str, Any]:
    """The history of a node or a job, as columns of equal length. A point of nulls marks each gap."""
    times: list[float] = []
    points: list[dict[int, frames.Values]] = []
    usual = 0.0
    for at, seconds, point in _points(key, SPANS[span], now, since):
        if times and at - times[-1] > GAP * max(seconds, usual):
            times.append(times[-1] + usual)
            points.append({})
        times.append(at)
        points.append(point)
        usual = seconds

    def series(number: int) -> dict[str, Any]:
        absent = [math.nan] * len(frames.COLUMNS)
        rows = [point[number].round(1).tolist() if number in point else absent for point in points]
        columns = {
            name: [None if math.isnan(value) else int(value) if value.is_integer() else value for value in column]
            for name, column in zip(frames.COLUMNS, zip(*rows, strict=True), strict=True)
        }
        return {
            "id": frames.JOB_SERIES[number] if "/" in key else frames.device_of(number),
            **{field: columns[name] for field, name in MEASURES.items()},
            "throttling": [throttling(None if bits is None else int(bits)) for bits in columns["throttle"]],
        }

    every = [series(number) for number in sorted({number for point in points for number in point})]
    return {"span": span, "now": round(now, 1), "at": [round(at, 1) for at in times], "series": every}


def _points(key: str, span: int, now: float, since: float) -> Iterator[tuple[float, float, dict[int, frames.Values]]]:
    """From the finest step that is kept for the whole span, and then from finer ones for what it has yet to reach."""
    coarsest = min(step for step, kept in KEPT.items() if kept >= span)
    begin = max(now - span, since)
    for step in (step for step in reversed(KEPT) if step <= coarsest):
        found = TelemetryFrame.objects.filter(step=step, shard=_shard(key), at__gte=begin - step / 2, at__lte=now)
        for at, seconds, blob in found.order_by("at").values_list("at", "seconds", "data"):
            begin = at + step
            if point := frames.decode(bytes(blob)).of(key):
                yield at + step / 2, seconds, point


def _downsample(fine: int, coarse: int, now: float) -> None:
    newest = TelemetryFrame.objects.filter(step=coarse, at__lte=now).aggregate(at=Max("at"))["at"]
    done = 0 if newest is None else newest + coarse
    finer = TelemetryFrame.objects.filter(step=fine)
    while (first := finer.filter(at__gte=done).aggregate(at=Min("at"))["at"]) is not None:
        begin = first // coarse * coarse
        if (done := begin + coarse) > now:
            return
        rows = []
        for shard in range(SHARDS):
            if blobs := finer.filter(shard=shard, at__gte=begin, at__lt=done).values_list("data", flat=True):
                rows.append(_row(coarse, shard, begin, coarse, frames.merge([frames.decode(bytes(b)) for b in blobs])))
        _write(rows)


def _trim(step: int, oldest: float, most_bytes: float) -> None:
    rows = TelemetryFrame.objects.filter(step=step)
    rows.filter(at__lt=oldest - step).delete()
    excess = (rows.aggregate(size=Sum("size"))["size"] or 0) - most_bytes
    if excess > 0:
        for at, size in list(rows.values_list("at").annotate(total=Sum("size")).order_by("at")):
            excess -= size
            if excess <= 0:
                rows.filter(at__lte=at).delete()
                return


def _row(step: int, shard: int, at: float, seconds: float, frame: frames.SeriesFrame) -> TelemetryFrame:
    data = frames.encode(frame)
    return TelemetryFrame(step=step, shard=shard, at=at, seconds=seconds, size=len(data) + ROW_BYTES, data=data)


def _write(rows: list[TelemetryFrame]) -> None:
    TelemetryFrame.objects.bulk_create(rows, ignore_conflicts=True)  # two workers may overlap in a failover


def _shard(key: str) -> int:
    return zlib.crc32(key.encode()) % SHARDS
