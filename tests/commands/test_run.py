"""`gpuctl run` on workers that really run."""

import pytest

from controllers.cli import following
from controllers.client.logins import Login, store_login
from gpucloud import Client
from tests.cli.conftest import offline

__all__ = ["offline"]
pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def gpuctl(lab, offline, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUCLOUD_LOGIN_FILE", str(tmp_path / "login.json"))
    for name in ("GPUCLOUD_URL", "GPUCLOUD_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    store_login(Login(lab.console.url, lab.console.token, "operator"))
    return offline


def test_a_run_is_followed_across_a_suspension_and_ends_with_its_cause(gpuctl, monkeypatch):
    def write_log(text, to):
        print(text, end="", file=to)
        if "attempt 1" in text:
            client.suspend("pause")

    def say(news):
        said.append(news)
        if news.startswith("suspended"):
            client.resume("pause")

    client, said = Client(), []
    monkeypatch.setattr(following, "write_log", write_log)
    monkeypatch.setattr(following, "say", say)
    script = 'echo attempt $GPUCLOUD_EPOCH; [ $GPUCLOUD_EPOCH = 1 ] && exec sleep 600; echo "KeyError: lr"; exit 3'
    done = gpuctl("run", "pause", "--image", "x", "--max-restarts", "0", "--", "sh", "-c", script)
    assert (done.code, done.out) == (1, "attempt 1\nattempt 2\nKeyError: lr\n")
    assert any(each.startswith("default/pause: Failed") and "code 3: KeyError: lr" in each for each in said)


def test_ctrl_c_detaches_and_a_name_is_run_again_only_once_it_has_ended(gpuctl, lab, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    by_kubeconfig = ("--kubeconfig", lab.console.ready["kubeconfig"])
    waits = ("--image", "x", "--", "sh", "-c", f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.1; done")
    with monkeypatch.context() as patch:
        patch.setattr(following, "write_log", interrupt)
        detached = gpuctl("run", "loop", *waits)
    assert (detached.code, "gpuctl cancel default/loop\n" in detached.err) == (130, True)
    refused = gpuctl("run", "loop", "--code", tmp_path, *waits)
    assert (refused.code, refused.err) == (
        1,
        "gpuctl: loop has not ended; wait for it, cancel it, or choose another name\n",
    )
    assert "gpuctl login URL" in gpuctl(*by_kubeconfig, "run", "other", "--code", tmp_path, *waits).err

    (tmp_path / "go").touch()
    followed = gpuctl("follow", "loop")
    assert (followed.code, followed.out) == (0, "up\n")
    again = gpuctl(*by_kubeconfig, "run", "loop", "--workers", "2", *waits)
    assert (again.code, sorted(again.out.splitlines())) == (0, ["[0] up", "[1] up"])
    assert "default/loop-run2 is submitted" in again.err
    assert "".join(Client().logs("loop")) == "up\n"
