"""Synthetic traces of one-GPU jobs that are alike, on which taking turns can only delay them all."""

import random

from controllers.scheduling.replay.trace import TraceJob
from tests.support.builders import gang

HOUR = 3600
# The hours that a job takes, the share of the GPUs that jobs ask for, and how many arrive together, for each GPU.
ALIKE = {"alike-steady": (10, 0.97, 0), "alike-bursts": (6, 0.8, 3), "alike-at-once": (24, 1.0, 25)}


def alike_jobs(gpus, hours, load, burst, *, jobs_a_gpu=25, seed=0):
    """Durations lie within a fifth of `hours`. Jobs, or bursts of them, arrive at random."""
    chance = random.Random(seed)
    together = burst * gpus or 1
    jobs, at = [], 0.0
    for number in range(jobs_a_gpu * gpus):
        if number % together == 0:
            at += chance.expovariate(load * gpus / (together * hours * HOUR))
        jobs.append(TraceJob(f"job-{number}", gang(1), round(at), round(hours * HOUR * chance.uniform(0.8, 1.2))))
    return jobs
