"""Real torchrun, with no flag and no variable but those that a GpuJob's pods are given."""

import os
import shutil

import pytest

from controllers.api.workload import WorkloadPhase
from tests.commands.lab import lab_running

TORCHRUN = shutil.which(os.environ.get("GPUCLOUD_TORCHRUN", ""))
SCRIPT = """
import torch
import torch.distributed as dist
from gpucloud_reporter import Reporter

dist.init_process_group("gloo")
reporter, total = Reporter(), torch.tensor([10 ** dist.get_rank()])
with reporter.waiting():
    dist.all_reduce(total)
reporter.step()
print(f"rank {dist.get_rank()} of {dist.get_world_size()} has {total.item()}\\n", end="")
reporter.done()
dist.destroy_process_group()
"""


@pytest.mark.skipif(not TORCHRUN, reason="GPUCLOUD_TORCHRUN does not name a torchrun")
@pytest.mark.timeout(400)
@pytest.mark.integration
def test_torchrun_completes_an_all_reduce_over_two_workers_of_two_ranks(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    with lab_running(tmp_path / "state", "--fleet", "2x2", "--run-commands") as lab:
        lab.submit("torch", [os.path.abspath(TORCHRUN), str(tmp_path / "train.py")], workers=2, gpus=2)  # noqa: PTH100
        for rank in range(4):
            log = lab.logs(lab.pod("torch", rank // 2), f"rank {rank} of 4 has 1111\n")
            assert "cannot report" not in log
        assert lab.finished("torch").status.phase is WorkloadPhase.SUCCEEDED
