"""The lab's programs, fetched from conda-forge into a user cache on first use."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from controllers.config import LabSettings
from controllers.lab.errors import StartError

KUBERNETES = ("kubernetes-server ==1.34.3", "kubernetes-client ==1.34.3", "etcd ==3.4.16")
REDIS = ("redis-server ==8.8.0",)


def cache_directory() -> Path:
    return (LabSettings.from_environment().cache or user_cache_path("gpucloud")).absolute()


def fetch(specs: Sequence[str]) -> Path:
    """The directory that holds the programs of these packages."""
    prefix = cache_directory() / re.sub(r"[^\w.]+", "-", "-".join(specs))
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{prefix}.lock"):
                if not complete.exists():
                    from controllers.lab.controlplane.download import install  # slow to import, and seldom needed

                    asyncio.run(install(specs, prefix))
                    complete.touch()
        except OSError as error:
            raise StartError(f"Cannot write to {prefix.parent}: {error.strerror}; set GPUCLOUD_CACHE.") from None
    return prefix / "bin"
