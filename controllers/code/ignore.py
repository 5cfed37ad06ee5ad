"""Which files of a directory are left out: the rules of gitignore(5). git need not be installed."""

import codecs
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

GIT = ".git"
GIT_IGNORE = ".gitignore"
OWN_IGNORE = ".gpucloudignore"

# One piece of a pattern: `**` between slashes, other stars, a bracket expression, or a character with its escape.
_PIECE = re.compile(
    rb"(?<![^/])\*\*+(?:/|\Z)|\*+|\[[!^]?+(?P<members>\]?+(?:\[:[a-z]*:\]|\\.|[^]\\])*+)\]|\\.|.", re.DOTALL
)
_MEMBER = re.compile(rb"\[:([a-z]*):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_TRAILING_SPACES = re.compile(rb"((?:\\.|[^\\])*?) *", re.DOTALL)
_CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}
_NOTHING = rb"(?!)"  # what a malformed pattern matches


class Pattern(NamedTuple):
    expression: re.Pattern[bytes]
    base: int | None  # where it starts to match in an absolute path, or None if it is for a name at any depth
    negated: bool
    directories_only: bool


@dataclass(frozen=True)
class IgnoreRules:
    """The patterns in force in one directory, with the one that takes precedence first.

    As in git, a pattern is tried on an entry's own path only. What is under an ignored directory is never looked at.
    """

    own: tuple[Pattern, ...] = ()
    git: tuple[Pattern, ...] = ()

    @classmethod
    def inherited_by(cls, directory: Path) -> "IgnoreRules":
        """The rules that a directory has from its parents, up to the root of its repository. Raises OSError."""
        chain = [directory, *directory.parents]
        top = next((depth for depth, each in enumerate(chain) if (each / GIT).exists()), 0)
        rules = cls()
        for depth in range(top, 0, -1):
            rules = rules.within(chain[depth])
            if rules.ignores(chain[depth - 1], is_directory=True):
                return cls()  # it was asked for by name, so the repository has nothing to say about it
        return rules

    def within(self, directory: Path) -> "IgnoreRules":
        """These rules with those of a directory's own files. Raises OSError."""
        rules = self
        if (directory / GIT).exists():  # a repository, or a submodule, to which no outer .gitignore applies
            excluded = _read(_common_directory(directory / GIT) / "info/exclude", directory)
            rules = replace(rules, git=excluded + _read(_global_file(directory), directory))
        own = _read(directory / OWN_IGNORE, directory)
        return IgnoreRules(own + rules.own, _read(directory / GIT_IGNORE, directory) + rules.git)

    def ignores(self, path: str | Path, *, is_directory: bool) -> bool:
        """`path` is absolute. A link to a directory is not a directory."""
        whole = _with_slashes(path)
        name = whole.rfind(b"/") + 1
        if whole[name:] == GIT.encode():
            return True
        for expression, base, negated, directories_only in self.own + self.git:
            if (is_directory or not directories_only) and expression.fullmatch(whole, name if base is None else base):
                return not negated
        return False


def literal_pattern(path: str) -> str:
    """The line of an ignore file that matches just this path under its directory."""
    return "/" + re.sub(r"[\\*?\[]| $", r"\\\g<0>", path)


def _with_slashes(path: str | Path) -> bytes:
    """Patterns have slashes on Windows too."""
    return os.fsencode(os.fspath(path).replace(os.sep, "/"))


def _global_file(repository: Path) -> Path:
    """The user's own ignore file, for all their repositories."""
    named = b""
    with suppress(FileNotFoundError):  # git is not installed
        asked = ("git", "config", "--path", "--null", "core.excludesFile")
        named = subprocess.run(asked, cwd=repository, capture_output=True, check=False).stdout
    if named:
        return repository / os.fsdecode(named.rstrip(b"\0"))
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/ignore")  # noqa: PTH111


def _common_directory(git: Path) -> Path:
    """A submodule's or a worktree's .git is a file that names a directory, and a worktree's names one more."""
    if git.is_file():
        git = git.parent / os.fsdecode(git.read_bytes().removeprefix(b"gitdir:").strip().replace(b"\0", b""))
    pointer = git / "commondir"
    return git / os.fsdecode(pointer.read_bytes().strip()) if pointer.is_file() else git


def _read(file: Path, directory: Path) -> tuple[Pattern, ...]:
    if not file.is_file():
        return ()
    text = file.read_bytes()
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as Windows PowerShell's `>` writes
        text = text.decode("utf-16", "replace").encode()
    base = len(_with_slashes(directory).rstrip(b"/")) + 1
    return tuple(_patterns(text.removeprefix(codecs.BOM_UTF8), base))[::-1]


def _patterns(text: bytes, base: int) -> Iterator[Pattern]:
    for line in text.splitlines():
        trimmed = _TRAILING_SPACES.fullmatch(line)
        if line.startswith(b"#") or not trimmed or not trimmed[1]:
            continue
        glob = trimmed[1].removeprefix(b"!").removesuffix(b"/")
        expression = re.compile(b"".join(map(_translate, _PIECE.finditer(glob.removeprefix(b"/")))), re.DOTALL)
        yield Pattern(expression, base if b"/" in glob else None, line.startswith(b"!"), trimmed[1].endswith(b"/"))


def _translate(piece: re.Match[bytes]) -> bytes:
    text = piece[0]
    if text.startswith(b"*"):
        if text.endswith(b"/"):
            return rb"(?:.*/)?"
        everything = len(text) > 1 and piece.end() == len(piece.string) and piece.string[: piece.start()][-1:] in b"/"
        return rb".*" if everything else rb"[^/]*"
    if piece["members"] is not None:
        return _bracket_expression(piece["members"], negated=text[1:2] in b"!^")
    return {b"?": rb"[^/]", b"[": _NOTHING, b"\\": _NOTHING}.get(text) or re.escape(text[-1:])


def _bracket_expression(members: bytes, *, negated: bool) -> bytes:
    choices = []
    for member in _MEMBER.finditer(members):
        name, first, last = member.groups()
        if name is None:
            choices.append(b"\\x%02x-\\x%02x" % (first[0], max(first, last or first)[0]))
        elif name in _CLASSES:
            choices.append(_CLASSES[name])
        else:
            return _NOTHING
    return b"(?!/)[" + b"^" * negated + b"".join(choices) + b"]"
