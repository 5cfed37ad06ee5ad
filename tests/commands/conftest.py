"""The files of this package share one `gpucloud up --run-commands`. The test that is marked `last` stops it."""

import pytest

from controllers.api.gpujob import GPU_JOBS
from tests.commands.lab import lab_running


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    state = tmp_path_factory.mktemp("commands") / "state"
    settings = {"secret_key": "the console's own", "failure_wait": "60"}
    with lab_running(state, "--fleet", "24x1", "--run-commands", **settings) as started:
        yield started


@pytest.fixture
def lab(shared):
    yield shared
    if shared.console.process.poll() is None:
        for job in shared.kube.list(GPU_JOBS):
            shared.kube.delete(GPU_JOBS, job)
