"""The training script of the torchrun benchmark: DistributedDataParallel, with one fault at one step of one rank.

It makes no call to gpucloud. Only in a run without a fault does it look at the reporter, to time it.
"""

import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

KIND, BAD_RANK, BAD_STEP, SECONDS = sys.argv[1], *map(int, sys.argv[2:5])
BATCH, WIDTH = 32, 256


def fault(kind, step):
    return (kind, int(os.environ["RANK"]), step) == (KIND, BAD_RANK, BAD_STEP)


class Samples(Dataset):
    def __len__(self):
        return BATCH * 10**6

    def __getitem__(self, index):
        if fault("sleep", index // BATCH):
            time.sleep(3600)
        return torch.randn(WIDTH)


class Meter:
    """The reporter's cost: the CPU time of its thread, and that of its hook in each step."""

    def __init__(self):
        [thread] = [each for each in threading.enumerate() if each.name == "gpucloud-reporter"]
        self._clock = time.pthread_getcpuclockid(thread.ident)
        hooks = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks
        [(key, self._hook)] = hooks.items()
        hooks[key] = self._timed
        self._in_hook = 0
        self._began = self._clocks()

    def _timed(self, *arguments):
        began = time.thread_time()
        self._hook(*arguments)
        self._in_hook += time.thread_time() - began  # with the cost of reading this clock, so it errs high

    def _clocks(self):
        return time.clock_gettime(self._clock), self._in_hook, time.process_time(), time.monotonic()

    def read(self):
        return [now - then for now, then in zip(self._clocks(), self._began, strict=True)]


def main():
    torch.set_num_threads(1)
    layers = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, 1))
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.001)
    dist.init_process_group("gloo")
    model = DistributedDataParallel(layers)
    meter = Meter() if KIND == "none" else None
    for step, batch in enumerate(DataLoader(Samples(), BATCH, num_workers=int(KIND == "sleep" and BAD_STEP % 2))):
        if fault("exception", step):
            raise ValueError("this batch is malformed")
        if fault("kill", step):
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        if not fault("skip-barrier", step):
            dist.barrier()
        totals = torch.tensor([loss.item(), float(bool(meter) and meter.read()[-1] > SECONDS)])
        if not fault("skip-all-reduce", step):
            dist.all_reduce(totals)
        if totals[1]:
            print("measured", step + 1, *meter.read(), flush=True)
            break
    # If the model outlived the group, PyTorch 2.13 would join gloo's threads while holding the GIL, and could deadlock.
    del model
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
