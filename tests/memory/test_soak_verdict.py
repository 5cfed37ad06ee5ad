"""The soak benchmark's verdict, on two hours of noisy readings."""

import math
import random

import pytest

from tests.benchmarks.growth import growth


def verdict(megabytes_at, noise=3):
    chance = random.Random(1)
    bursts = (40 * (chance.random() < 0.05) for _ in range(240))
    return growth([megabytes_at(n / 2) + chance.gauss(0, noise) + up for n, up in enumerate(bursts)], 30).verdict


@pytest.mark.parametrize(
    ("megabytes_at", "expected"),
    [
        (lambda _: 400, "flat"),
        (lambda minute: 400 + 0.3 * minute, "a leak"),
        (lambda minute: 400 + 6 * (minute // 20), "a leak"),
        (lambda minute: 400 + 0.3 * min(minute, 60), "a warm-up"),
        (lambda minute: 450 - 50 * math.exp(-minute / 15), "a warm-up"),
        (lambda minute: 450 - 50 * math.exp(-minute / 15) + 0.3 * minute, "a leak"),
    ],
)
def test_three_megabytes_in_ten_minutes_are_a_leak_unless_they_stop(megabytes_at, expected):
    assert verdict(megabytes_at) == expected


def test_something_small_is_judged_by_its_own_size():
    assert verdict(lambda minute: 9 + 0.05 * minute, noise=0.3) == "a leak"
