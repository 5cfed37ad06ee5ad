"""Directories and archives with only what a test cares about."""

import io
import tarfile
from typing import NamedTuple

from controllers.code.bundle import Bundle


class Link(NamedTuple):
    target: str


def tree(root, entries):
    """Each entry is a file's text or bytes, a Link, or None for a directory."""
    root.mkdir(exist_ok=True)
    for name, content in entries.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.mkdir()
        elif isinstance(content, Link):
            path.symlink_to(content.target)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def archive_of(directory):
    bundle = Bundle(directory)
    return bundle.read(0, bundle.size)


def member(name, kind=tarfile.REGTYPE, target="", size=0):
    """One entry of an archive, whatever it says."""
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.size = kind, target, size
    return info.tobuf(tarfile.GNU_FORMAT) + bytes(size + -size % tarfile.BLOCKSIZE)


def names_in(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
        return opened.getnames()
