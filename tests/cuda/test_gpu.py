"""The programs on this machine's GPUs, if it has any."""

import functools
import os

import pytest

from tests.cuda.programs import run

pytestmark = pytest.mark.integration

# The cards may be someone else's too, so only the benchmark, which must be asked for, takes all of their memory.
BURN = "gpu_burn --seconds 3 --memory-mib 512"


@pytest.fixture(scope="module")
def gpu(request, has_driver):
    if not has_driver:
        pytest.skip("there is no NVIDIA driver")
    compiled = request.getfixturevalue("compiled")
    found = run(compiled, "gpu_info")
    if found.last_line.startswith("No GPU"):
        pytest.skip(found.last_line)
    return functools.partial(run, compiled)


@pytest.mark.parametrize("command", ["gpu_check", "gpu_info", "gpu_load", BURN, f"{BURN} --bandwidth"])
def test_healthy_cards_pass(gpu, command):
    result = gpu(command)
    assert result.code == 0, result.last_line


@pytest.mark.parametrize(("plant", "phase"), [("memory", "memory"), ("product", "products")])
def test_each_card_catches_exactly_the_planted_error(gpu, plant, phase):
    result = gpu(f"{BURN} --plant-error {plant}")
    assert result.code == 1
    assert {card[phase]["wrong"] for card in result.gpus} == {1}


def test_expecting_one_card_too_many_fails(gpu):
    result = gpu(f"{BURN} --expect-gpus {len(gpu('gpu_info').gpus) + 1}")
    assert result.code == 1
    assert result.last_line.startswith("A GPU is missing")


def test_the_burn_keeps_95_percent_of_the_speed_of_a_copy_and_of_cublas(gpu):
    if not os.environ.get("GPUCLOUD_GPU_BENCHMARK"):
        pytest.skip("GPUCLOUD_GPU_BENCHMARK is not set")
    result = gpu("gpu_burn --seconds 30 --compare")
    assert result.code == 0, result.last_line
    assert min(card[phase]["ratio"] for card in result.gpus for phase in ("memory", "products")) >= 0.95, result.report
