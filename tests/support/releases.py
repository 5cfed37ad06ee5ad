"""The code of released commits, taken out of git. A shallow clone needs `git fetch --unshallow` first."""

import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def unpack(commit, directory):
    archive = directory.with_suffix(".tar")
    subprocess.run(["git", "archive", "--output", archive, commit], cwd=CHECKOUT, check=True)
    shutil.unpack_archive(archive, directory)
    return directory


def python_in(code):
    """The command line of a Python that imports the project from this directory, as its children then do."""
    return shutil.which("env"), f"PYTHONPATH={code}", sys.executable


def gpucloud_in(code):
    return *python_in(code), str(code / "manage.py")
