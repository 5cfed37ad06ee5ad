"""What the scheduler's benchmarks share: the traces, and figures printed beside their targets."""

import os
from pathlib import Path


def traces():
    if not os.environ.get("GPUCLOUD_SAMPLES"):
        raise SystemExit("Set GPUCLOUD_SAMPLES to a directory that holds traces/openb and traces/microsoft-itp.")
    return Path(os.environ["GPUCLOUD_SAMPLES"]) / "traces"


class Targets:
    def __init__(self):
        self.exit_code = 0

    def at_least(self, what, figure, bound, unit="x"):
        self._judge(what, figure, f"at least {bound:g}", unit, figure >= bound)

    def at_most(self, what, figure, bound, unit="x"):
        self._judge(what, figure, f"at most {bound:g}", unit, figure <= bound)

    def _judge(self, what, figure, target, unit, met):
        print(f"{what}: {figure:.4g}{unit} (target: {target}{unit}){'' if met else ' MISSED'}", flush=True)
        self.exit_code |= not met
