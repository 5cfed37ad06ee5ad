"""A researcher's computer: gpuctl as a process with no kubeconfig, and a browser's session beside it."""

import re
import subprocess
import sys
from contextlib import contextmanager

import requests

from tests.support.running import environment

GPUCTL = (sys.executable, "-c", "import sys; from controllers.cli.main import main; sys.exit(main())")


@contextmanager
def started(argv, variables=None, **files):
    with subprocess.Popen(argv, env=environment() | (variables or {}), **files) as process:
        try:
            yield process
        finally:
            process.kill()


class Laptop:
    def __init__(self, home, patience):
        self._patience = patience
        own = {"HOME": home, "KUBECONFIG": home / "none", "GPUCLOUD_LOGIN_FILE": home / "login.json"}
        self._variables = {name: str(value) for name, value in own.items()}

    def log_in(self, url, login_link):
        """`gpuctl login`, with its code confirmed by whoever the link logs in."""
        with requests.Session() as browser, self.started("login", url) as login:
            browser.trust_env = False
            browser.get(login_link, timeout=self._patience).raise_for_status()
            page = next(line.strip() for line in login.stderr if "?code=" in line)
            form = browser.get(page, timeout=self._patience).text
            hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form))
            browser.post(page, {**hidden, "answer": "confirm"}, timeout=self._patience).raise_for_status()
            said, errors = login.communicate(timeout=self._patience)
            assert login.returncode == 0, errors
            return said

    def started(self, *arguments, cwd=None):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return started([*GPUCTL, *map(str, arguments)], self._variables, cwd=cwd, **pipes)

    def gpuctl(self, *arguments, cwd=None, status=0):
        """What it printed on its output and on its errors."""
        with self.started(*arguments, cwd=cwd) as process:
            output, errors = process.communicate(timeout=self._patience)
        assert process.returncode == status, output + errors
        return output, errors
