"""`gpucloud up` as a user runs it: a process of its own, reached over HTTP."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import urllib3
from websockets.sync.client import connect

from tests.support.waiting import until

GPUCLOUD = (sys.executable, str(Path(__file__).parents[2] / "manage.py"))


def environment(**settings):
    """Nothing of the caller's clusters or consoles gets through."""
    kept = ("GPUCLOUD_CACHE", "GPUCLOUD_CONDA_CHANNEL", "GPUCLOUD_LOGIN_FILE")
    theirs = ("GPUCLOUD_", "KUBE", "DJANGO_")
    clean = {name: value for name, value in os.environ.items() if name in kept or not name.startswith(theirs)}
    return {**clean, **{f"GPUCLOUD_{name.upper()}": str(value) for name, value in settings.items()}}


class Console:
    """`with Console(state, "--fleet", "home", log_level="debug") as console:` runs until the block ends."""

    postgres = None  # a server, under `pytest --postgres`

    def __init__(self, state, *arguments, program=GPUCLOUD, cwd=None, **settings):
        if self.postgres and program == GPUCLOUD:
            settings.setdefault("database_url", self.postgres.database(state))
        self.state, self._program, self._cwd = state, program, cwd
        self._arguments = [*map(str, arguments), *(() if "--port" in arguments else ("--port", "0"))]
        self._environment = environment(**settings)
        self._output = state.with_name(f"{state.name}.out")

    def __enter__(self):
        ready = self.state / "ready.json"
        ready.unlink(missing_ok=True)
        with self._output.open("w") as output:
            argv = [*self._program, "up", "--state", str(self.state), *self._arguments]
            self.process = subprocess.Popen(argv, env=self._environment, cwd=self._cwd, stdout=output, stderr=output)
        try:
            until(lambda: ready.exists() or self.process.poll() is not None, 200)
            assert self.process.poll() is None, self.output
        except BaseException:
            self.stop()
            raise
        self.ready = json.loads(ready.read_text())
        self.url, self.token = self.ready["url"], self.ready["token"]
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def output(self):
        return self._output.read_text()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(60)
        self.process.kill()
        raise AssertionError("`up` did not stop")

    def pid(self, service):
        return json.loads((self.state / "processes.json").read_text())[service][0]

    def manage(self, *arguments):
        argv = [*self._program, *arguments, "--state", str(self.state)]
        return subprocess.check_output(argv, env=self._environment, cwd=self._cwd, text=True).strip()

    def request(self, method, path, body=None, **headers):
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        sent = {name: value for name, value in headers.items() if value}
        return urllib3.request(method, self.url + path, json=body, headers=sent, redirect=False, timeout=60)

    def feed(self, name):
        return self.request("GET", f"/api/v1/feeds/{name}").json()

    def socket(self, path, **headers):
        """With no headers, as the operator's token."""
        url = f"{self.url.replace('http', 'ws')}/ws/v1/{path}"
        headers = headers or {"Authorization": f"Bearer {self.token}"}
        return connect(url, additional_headers=headers, max_size=None, proxy=None, open_timeout=30)
