"""Checks a job against the other jobs that it names or would collide with.

Somebody with a kubeconfig may lack the right to read those. The controllers then say the same in the job's status.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from controllers.api import names
from controllers.api.arrays import copy_name
from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.workload import HoldReason
from controllers.arrays.progress import Progress
from controllers.jobs import dependencies
from controllers.jobs.dependencies import FindJob
from controllers.kube.client import Client
from controllers.kube.errors import ApiError
from controllers.util.problem import Problem
from controllers.util.words import some


def dependency_problems(client: Client, job: GpuJob) -> tuple[list[Problem], list[Problem]]:
    """What refuses a new job's `after`, and what only deserves a warning.

    A name that no job has is most likely misspelt. A job that has failed can still be run again.
    """
    with if_readable():
        find = _jobs_beside(client, job)
        found = dependencies.obstacle(job, find)
        if found and found.reason is HoldReason.CYCLE:
            return [Problem("spec.after", dependencies.describe(job, found))], []
        if missing := [name for name in job.unmet if find(name) is None]:
            lacks = f"{job.metadata.namespace} has no job called"
            gone = "one that has been deleted does not count, even if it succeeded"
            return [Problem("spec.after", f"{lacks} {name}; {gone}") for name in missing], []
        if found:
            return [], [Problem("spec.after", f"{dependencies.describe(job, found)}; {dependencies.remedy(found)}")]
    return [], []


def name_problems(client: Client, job: GpuJob) -> list[Problem]:
    """Whether a new array's copies would need the names of other jobs, or a new job that of a copy to come."""
    with if_readable():
        if job.spec.array:
            others = {each.name: each for each in client.list(GPU_JOBS, job.metadata.namespace)}
            wanted = (copy_name(job.name, index) for index in range(job.spec.array.count))
            if taken := [name for name in wanted if name in others and others[name].array_name != job.name]:
                return [Problem("metadata.name", f"its copies need names that other jobs have: {some(taken)}")]
        stem, _, index = job.name.rpartition("-")
        array = _jobs_beside(client, job)(stem) if names.is_object_name(stem) and index.isdecimal() else None
        unmade = array and not array.over and int(index) in Progress.of(array).unmade
        if unmade and job.name == copy_name(stem, int(index)):
            return [Problem("metadata.name", f"is needed for a copy of the array {stem}")]
    return []


def _jobs_beside(client: Client, job: GpuJob) -> FindJob:
    return cache(lambda name: client.find(GPU_JOBS, f"{job.metadata.namespace}/{name}"))


@contextmanager
def if_readable() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code != 403:
            raise
