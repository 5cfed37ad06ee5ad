"""Data-parallel training under torchrun, which resumes from its checkpoint after a restart.

docs/jobs/recipes.md shows how to run it. Replace the model and `batch` with your own.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from gpucloud_artifacts import NotFound, Store
from gpucloud_reporter import Reporter
from torch.nn.parallel import DistributedDataParallel

FEATURES = 32


def batch(step: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Made-up data. It depends only on the step and the rank, so a resumed run sees what an unbroken one would."""
    generator = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(64, FEATURES, generator=generator).to(device)
    return inputs, inputs.mean(dim=1, keepdim=True)


def load_checkpoint(device: torch.device) -> dict[str, Any] | None:
    path = Path(tempfile.gettempdir(), "resumed.pt")  # the ranks of a worker share one download
    try:
        Store().pull(os.environ["GPUCLOUD_CHECKPOINT"], path)
    except NotFound:
        return None
    return torch.load(path, map_location=device)


def save_checkpoint(state: dict[str, Any]) -> None:
    path = Path(tempfile.gettempdir(), "latest.pt")
    torch.save(state, path)
    Store().push(path, os.environ["GPUCLOUD_CHECKPOINT"])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--save-every", type=int, default=100)
    args = parser.parse_args()

    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    is_first = dist.get_rank() == 0

    layers = torch.nn.Linear(FEATURES, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    model = DistributedDataParallel(torch.nn.Sequential(*layers).to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    done = 0
    if saved := load_checkpoint(device):
        model.module.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
    if is_first:
        print(f"{dist.get_world_size()} ranks on {device.type}, after step {done}", flush=True)

    reporter = Reporter()
    for step in range(done + 1, args.steps + 1):
        inputs, targets = batch(step, device)
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        reporter.step(step)
        if is_first and (step % args.save_every == 0 or step == args.steps):
            with reporter.checkpoint():
                save_checkpoint({"model": model.module.state_dict(), "optimizer": optimizer.state_dict(), "step": step})
            print(f"step {step}: loss {loss.item():.5f}, saved", flush=True)
    reporter.done()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
