"""Installs packages from a conda channel, with a progress bar."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import rattler
from rattler.exceptions import SolverError
from rattler.install import InstallerReporter
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from controllers.config import LabSettings
from controllers.lab.errors import StartError


async def install(specs: Sequence[str], prefix: Path) -> None:
    what = ", ".join(spec.split()[0] for spec in specs)
    channel = LabSettings.from_environment().conda_channel
    with progress_bar(specs, Console(stderr=True)) as bar:
        try:
            records = await rattler.solve([channel], specs, virtual_packages=rattler.VirtualPackage.detect())
            bar.expect(sum(record.size or 0 for record in records))
            await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", reporter=bar)
        except SolverError:
            raise StartError(
                f"{channel} has no {what} for this system; make a cluster with kind and pass it with --kubeconfig, "
                "and name a Redis server in GPUCLOUD_REDIS_URL."
            ) from None
        except Exception as error:  # rattler's errors share no base class
            cause = str(error).strip().rpartition("\n")[2].strip().rstrip(".") or type(error).__name__
            raise StartError(
                f"Could not download {what} from {channel} ({cause}); check the network and try again."
            ) from None


@contextmanager
def progress_bar(specs: Sequence[str], console: Console) -> Iterator["_DownloadBar"]:
    """A download's progress bar, named after the first package alone so that it fits 80 columns."""
    with Progress(*Progress.get_default_columns(), DownloadColumn(), console=console) as progress:
        bar = _DownloadBar(progress, specs[0].split()[0].removesuffix("-server"))  # type: ignore[abstract]  # hooks are optional
        try:
            yield bar
        finally:
            bar.finish()


class _DownloadBar(InstallerReporter):
    def __init__(self, progress: Progress, what: str) -> None:
        self._progress = progress
        self._task = progress.add_task(f"Fetching {what}", total=None)
        self._received: list[int] = []
        self._total = 0
        self._done = False

    def expect(self, total: int) -> None:
        self._total = total
        self._progress.update(self._task, total=total)

    def finish(self) -> None:
        self._progress.update(self._task, completed=self._total, visible=self._done)

    def on_download_start(self, cache_entry: int) -> int:
        self._received.append(0)
        return len(self._received) - 1

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.update(self._task, completed=sum(self._received))

    def on_transaction_complete(self) -> None:
        self._done = True
