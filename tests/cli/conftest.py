import json
from dataclasses import dataclass

import pytest

from controllers.cli.main import main
from tests.jobs.fixtures import cluster, team

__all__ = ["cluster", "team"]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert (self.code, self.err) == (0, "")
        return json.loads(self.out)

    @property
    def table(self):
        assert (self.code, self.err) == (0, "")
        return [line.split() for line in self.out.splitlines()]


@pytest.fixture
def offline(capsys, monkeypatch, tmp_path):
    """gpuctl with no cluster to find."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def run(*argv):
        capsys.readouterr()
        try:
            code = main([str(each) for each in argv])
        except SystemExit as stop:
            code = stop.code
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def gpuctl(offline, plane, team, monkeypatch):
    """gpuctl on the shared cluster, in the test's namespace."""
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    return lambda *argv: offline("-n", team.namespace, *argv)
