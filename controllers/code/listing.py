"""Lists what of a directory is uploaded, and refuses a directory that cannot be. It reads no file's content."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from controllers.code.ignore import GIT_IGNORE, OWN_IGNORE, IgnoreRules, literal_pattern
from controllers.sdk.gpucloud_artifacts import StoreError
from controllers.sdk.gpucloud_code import MOST_FILES, leads_outside
from controllers.util.words import count, some

LEAVE_OUT = f"{GIT_IGNORE} or {OWN_IGNORE}"


class CodeError(StoreError):
    """The directory cannot be uploaded as it is."""


class Version(NamedTuple):
    """What tells that a file has been written or replaced."""

    modified: int = 0
    inode: int = 0
    size: int = 0


class Entry(NamedTuple):
    path: str  # under the directory
    mode: int
    size: int = 0
    version: Version = Version()  # of a regular file
    target: str = ""  # of a link


def list_directory(root: Path) -> list[Entry]:
    """The entries under a resolved path, in an order that depends only on their names. Raises CodeError."""
    with reading(root):
        _check_not_home(root)
        entries = list(islice(_walk(root), MOST_FILES + 1))
    if len(entries) > MOST_FILES:
        most = largest(entries, lambda _: 1, lambda number: f"{number:,}")
        raise CodeError(
            f"{shown(root)} has more than {MOST_FILES:,} files and directories, which is the limit for a job's code. "
            f"Most of those counted are in {most}. List what the job does not need in {LEAVE_OUT}"
        )
    if all(stat.S_ISDIR(each.mode) for each in entries):
        raise CodeError(f"{shown(root)} has no files, apart from any that {LEAVE_OUT} leaves out")
    return _with_links_inside(root, entries)


def version_of(status: os.stat_result) -> Version:
    return Version(status.st_mtime_ns, status.st_ino, status.st_size)


def largest(entries: Sequence[Entry], weight: Callable[[Entry], int], in_words: Callable[[int], str]) -> str:
    """The heaviest files and directories in words. A directory gives way to an entry that is nearly all of it."""
    totals: Counter[str] = Counter()
    for entry in entries:
        path = entry.path
        while path:
            totals[path] += weight(entry)
            path = path.rpartition("/")[0]
    heaviest = []
    for top, total in Counter({path: total for path, total in totals.items() if "/" not in path}).most_common(3):
        inner = (path for path in totals if path.startswith(f"{top}/") and totals[path] > 0.9 * total)
        path = max(inner, key=len, default=top)
        heaviest.append(f"{shown(path)} ({in_words(totals[path])})")
    return some(heaviest)


def shown(path: str | Path) -> str:
    """A path for a terminal. A file's name may hold control characters, and bytes that are no text."""
    return str(path) if str(path).isprintable() else ascii(str(path))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CodeError(f"cannot read {shown(error.filename or path)}: {error.strerror}") from None


def _check_not_home(root: Path) -> None:
    """`--code .` in a new terminal would hand the user's keys and logins to everybody in the namespace."""
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 - Path's raises where there is no home
    if home.is_relative_to(root) and not (root / OWN_IGNORE).is_file():
        raise CodeError(
            f"{shown(root)} {'is' if root == home else 'holds'} your home directory, so your team could read its keys "
            f"and logins. Name the project's own directory, or list what to leave out in a {OWN_IGNORE} there"
        )


def _walk(root: Path) -> Iterator[Entry]:
    """Sockets, pipes and devices are passed over, as git passes over them."""
    directories = [("", IgnoreRules.inherited_by(root))]
    while directories:
        prefix, inherited = directories.pop()
        with os.scandir(root / prefix) as listing:
            children = sorted(listing, key=lambda each: os.fsencode(each.name))
        rules = inherited.within(root / prefix)
        for child in children:
            if rules.ignores(child.path, is_directory=child.is_dir(follow_symlinks=False)):
                continue
            try:
                status = os.lstat(child.path)  # on Windows, the listing's own has no inode
            except FileNotFoundError:  # such as an editor's temporary file
                continue
            path = prefix + child.name
            if stat.S_ISDIR(status.st_mode):
                directories.append((f"{path}/", rules))
                yield Entry(path, status.st_mode)
            elif stat.S_ISLNK(status.st_mode):
                yield Entry(path, status.st_mode, target=Path(child.path).readlink().as_posix())
            elif stat.S_ISREG(status.st_mode):
                yield Entry(path, status.st_mode, status.st_size, version_of(status))


def _with_links_inside(root: Path, entries: list[Entry]) -> list[Entry]:
    """A link that reaches its own directory from outside, as by an absolute path, is made relative."""
    links = {each.path: each.target for each in entries if each.target}
    outside = []
    for path in [each for each in links if leads_outside(each, links)]:
        end = Path(os.path.realpath(root / path))
        if end.is_relative_to(root):
            links[path] = os.path.relpath(end, (root / path).parent)
        else:
            outside.append(path)
    if outside:
        named = some([f"{shown(path)} -> {shown(links[path])}" for path in outside])
        lines = dict.fromkeys(shown(literal_pattern(_environment_of(root, path) or path)) for path in outside)
        raise CodeError(
            f"{shown(root)} has {count(len(outside), 'link')} to outside it, which a job could not follow: {named}. "
            f"Add the line{'s' * (len(lines) > 1)} {some(list(lines))} to {LEAVE_OUT} there, or copy the files in"
        )
    return [each._replace(target=links[each.path]) if each.target else each for each in entries]


def _environment_of(root: Path, path: str) -> str:
    """The Python environment that a path is in, if any. None of it is of use in another image."""
    marks = ("pyvenv.cfg", "conda-meta")
    found = (each for each in Path(path).parents[:-1] if any((root / each / mark).exists() for mark in marks))
    return str(next(found, ""))
