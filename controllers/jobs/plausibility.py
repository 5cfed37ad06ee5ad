"""Finds values that are valid but cannot be meant, such as `memory: 512m`. Forms refuse them; others warn."""

import re
from collections.abc import Iterator
from contextlib import suppress

from controllers.api.gpujob import JobSpec
from controllers.kube.quantity import Quantity, parse_quantity
from controllers.util.problem import Problem
from controllers.util.units import size_in_words

LEAST_MEMORY = 10**6
LEAST_GPU_MEMORY = 10**8
LEAST_DATA = 1000
MOST_CPUS = 10_000


def implausible_values(spec: JobSpec) -> list[Problem]:
    return list(_implausible_values(spec))


def warnings(spec: JobSpec) -> tuple[str, ...]:
    return tuple(map(str, _implausible_values(spec)))


def _implausible_values(spec: JobSpec) -> Iterator[Problem]:
    sizes: dict[str, tuple[Quantity | None, int]] = {
        "gpuMemory": (spec.gpu_memory, LEAST_GPU_MEMORY),
        "memory": (spec.memory, LEAST_MEMORY),
        "sharedMemory": (spec.shared_memory, LEAST_MEMORY),
        "gradientBytes": (spec.gradient_bytes, LEAST_DATA),
    }
    for n, volume in enumerate(spec.volumes):
        if volume.empty_dir:
            sizes[f"volumes[{n}].emptyDir.sizeLimit"] = (volume.empty_dir.size_limit, LEAST_DATA)
    for field, (quantity, least) in sizes.items():
        if 0 < (size := _value(quantity)) < least:
            yield Problem(f"spec.{field}", _too_small(str(quantity), size))
    for field, quantity in (("cpu", spec.cpu), ("cpuLimit", spec.cpu_limit)):
        if (cpus := _value(quantity)) > MOST_CPUS:
            advice = "give cores, such as 4, or thousandths of one, such as 500m"
            yield Problem(f"spec.{field}", f"{quantity} means {cpus:,.0f} CPUs; {advice}")


def _value(quantity: Quantity | None) -> float:
    """The quantity as a number, or 0 if it is not one, which `validation.problems` reports."""
    with suppress(ValueError):
        return float(parse_quantity(quantity)) if quantity else 0
    return 0


def _too_small(text: str, size: float) -> str:
    figure, suffix = re.split(r"(?=[A-Za-z]|$)", text, maxsplit=1)
    if suffix == "m":
        return f"{text} means {size:g} bytes, since m is a thousandth; for mebibytes give {figure}Mi"
    if not suffix:
        return f"{text} means {text} {'byte' if size == 1 else 'bytes'}; give a unit, such as {text}GB"
    return f"{text} is only {size_in_words(size)}; check its unit"
