import pytest


@pytest.fixture(autouse=True)
def git_home(monkeypatch, tmp_path_factory):
    """In place of the developer's own git configuration and global ignore file."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    return home
