import random

import msgspec
import pytest
from django.db import DatabaseError
from django.db.models import Sum

from controllers.nodes.inventory.dra import ResourceSlice
from controllers.nvidia.readings import GpuReading
from controllers.telemetry.settings import TelemetrySettings
from dashboard.models import TelemetryFrame
from dashboard.telemetry import history
from dashboard.telemetry.history import DAY, HOUR
from dashboard.telemetry.scraper import TelemetryScraper
from tests.nodes.inventory import gpus
from tests.support.builders import NOW
from tests.telemetry.support import busy, cached, exporters, gpu_node, gpu_pod

pytestmark = pytest.mark.django_db


def record(seconds, **values):
    history.record(NOW + seconds, 30, {"n1": [GpuReading(0, **values)]}, {})


def line(key, span, seconds, field="utilisation", **options):
    answer = history.read(key, span, NOW + seconds, **options)
    return [
        (at - NOW, value) for each in answer["series"][:1] for at, value in zip(answer["at"], each[field], strict=True)
    ]


def test_a_reading_comes_back_and_what_it_lacked_is_null():
    card = GpuReading(7, None, "", "", "", 4, 81920, 0, 68.2, -5, 0x24, 3, 0)
    history.record(NOW, 30, {"n1": [card, GpuReading(7, 0, utilisation=0)], "n2": [GpuReading(0)]}, {})
    whole, part = history.read("n1", "15m", NOW)["series"]
    assert whole == {
        "id": "7",
        "utilisation": [4],
        "memoryUsedMiB": [81920],
        "powerWatts": [68.2],
        "temperatureCelsius": [-5],
        "throttling": [["power cap", "heat"]],
        "eccCorrected": [3],
        "eccUncorrected": [0],
    }
    assert part == {**{field: [None] for field in whole}, "id": "7/0", "utilisation": [0]}


def test_keys_that_share_a_shard_keep_their_own_readings():
    history.record(NOW, 30, {}, {})
    nodes = {f"n{number}": [GpuReading(0, utilisation=number), GpuReading(1)] for number in range(100)}
    history.record(NOW, 30, nodes, {"team/job": nodes["n7"]})
    assert [line(key, "1h", 0) for key in (*nodes, "team/job")] == [[(0, value)] for value in (*range(100), 7)]


def test_a_missed_round_is_a_gap():
    for seconds in (0, 30, 90):
        record(seconds, utilisation=50)
    assert line("n1", "15m", 100) == [(0, 50), (30, 50), (60, None), (90, 50)]


def test_a_job_has_its_mean_lowest_and_highest_gpu_and_none_of_its_namesakes():
    gpus = [GpuReading(0, utilisation=10, temperature=30), GpuReading(0, utilisation=90, temperature=50), GpuReading(1)]
    history.record(NOW, 30, {}, {"team/big": gpus, "team/small": gpus[:1]})
    got = {key: history.read(key, "1h", NOW)["series"] for key in ("team/big", "team/small")}
    assert [(each["id"], *each["utilisation"], *each["temperatureCelsius"]) for each in got["team/big"]] == [
        ("mean", 50, 40),
        ("lowest", 10, 30),
        ("highest", 90, 50),
    ]
    assert [each["id"] for each in got["team/small"]] == ["mean"]
    assert line("team/big", "1h", 10, since=NOW + 5) == []


def test_thinning_keeps_the_mean_of_what_was_read_and_the_worst_of_heat_and_throttling():
    record(0, utilisation=10, temperature=90, throttle=0x20)
    record(30, temperature=40, throttle=0x4)
    record(60, utilisation=30, temperature=40)
    record(630, utilisation=77)
    for _ in range(2):
        history.tidy(NOW + 630, 512)
    assert line("n1", "1d", 630) == [(300, 20), (630, 77)]
    assert line("n1", "1d", 630, "temperatureCelsius")[0] == (300, 90)
    assert line("n1", "1d", 630, "throttling") == [(300, ["power cap", "heat"]), (630, None)]

    history.tidy(NOW + 2 * DAY, 512)
    assert (line("n1", "1d", 2 * DAY), line("n1", "14d", 2 * DAY)) == ([], [(HOUR, 48.5)])
    history.tidy(NOW + 15 * DAY, 512)
    assert not TelemetryFrame.objects.exists()


def test_the_oldest_goes_to_keep_within_the_size():
    chance = random.Random(1)
    for seconds in range(0, 1500, 30):
        history.record(NOW + seconds, 30, {"n1": [GpuReading(n, power=chance.uniform(0, 700)) for n in range(200)]}, {})
        history.tidy(NOW + seconds, 0.03)
    assert 5_000 < TelemetryFrame.objects.aggregate(size=Sum("size"))["size"] <= 30_000
    kept = [at for at, _ in line("n1", "1h", 1470)]
    assert kept[0] > 900
    assert kept[-1] == 1470


def test_a_new_worker_carries_on_and_a_failed_read_or_database_loses_only_its_own_part(monkeypatch):
    cluster, now = cached([gpu_node("n1", 1)], [gpu_pod("team/train", "n1", job="train")]), NOW
    with exporters({}) as site:
        settings = TelemetrySettings(dcgm_url=f"{site.url}/{{node}}", telemetry_timeout=60)
        first, second = (TelemetryScraper(None, cluster, settings, lambda: now) for _ in range(2))
        for worker, site.pages["n1"] in [(first, busy(1)), (first, 500), (second, busy(3))]:
            worker.run()
            now += 30
        assert line("n1", "15m", 90) == line("team/train", "15m", 90) == [(0, 1), (30, None), (60, 3)]

        def fail(*_):
            raise DatabaseError("disk full")

        monkeypatch.setattr(history, "record", fail)
        site.pages["n1"] = busy(4)
        second.run()
    assert second.cache.by_node_and_job(["n1"])[0]["n1"][0].utilisation == 4


def test_a_node_whose_vgpus_only_dra_lists_is_read_and_one_with_none_is_not():
    cluster = cached([gpus.machine("n1"), gpus.machine("plain")])
    [slices] = (each for each in cluster.devices.informers if each.name == "resourceslices")
    slices.store.put(msgspec.convert(gpus.listing("n1", gpus.cards(1, brand="NvidiaVCS")), ResourceSlice))
    with exporters({"n1": busy(7)}) as site:
        TelemetryScraper(
            None, cluster, TelemetrySettings(dcgm_url=f"{site.url}/{{node}}", telemetry_timeout=60), lambda: NOW
        ).run()
    assert (line("n1", "15m", 0), len(site.asked)) == ([(0, 7)], 1)
