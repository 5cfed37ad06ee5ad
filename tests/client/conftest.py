import pytest

from tests.cli.conftest import offline

__all__ = ["offline"]


@pytest.fixture(autouse=True)
def login_file(monkeypatch, tmp_path):
    for name in ("GPUCLOUD_URL", "GPUCLOUD_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GPUCLOUD_LOGIN_FILE", str(path := tmp_path / "config" / "login.json"))
    return path
