"""The init container's program, given archives that gpuctl would never make, and a console that is away."""

import gzip
import os
import random
from contextlib import suppress
from tarfile import CHRTYPE, DIRTYPE, FIFOTYPE, GNUTYPE_SPARSE, LNKTYPE, REGTYPE, SYMTYPE

import pytest

from controllers.sdk import gpucloud_code
from controllers.sdk.gpucloud_artifacts import StoreError
from controllers.sdk.gpucloud_code import BadArchive, patiently, unpack
from tests.artifacts.support import noise
from tests.code.support import member, tree

END = bytes(1024)


def link(name, target):
    return member(name, SYMTYPE, target)


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (member("../beside"), "is outside its directory"),
        (member("a/../../beside"), "is outside its directory"),
        (link("up", "..") + member("up/beside"), "is no directory"),
        (link("a", "../beside") + member("a"), "in it twice"),
        (member("up/a") + link("up", ".."), "in it twice"),
        (link("here", ".") + link("up", "here/.."), "'up' does not lead to a place in its directory"),
        (link("a", "/"), "does not lead"),
        (link("a", ""), "does not lead"),
        (link(".", ".."), "in it twice"),
        (member("a", LNKTYPE, "../beside"), "is not a regular file"),
        (member("a", CHRTYPE), "is not a regular file"),
        (member("a", FIFOTYPE), "is not a regular file"),
        (member("a", GNUTYPE_SPARSE), "is not a regular file"),
        (member("a" * 300), "longer than a file system allows"),
        (member("a", size=5000)[:1000], "not a plain tar archive"),
        (gzip.compress(member("a") + END), "not a plain tar archive"),
        (noise(2000), "not a plain tar archive"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_archive_that_reaches_outside_or_is_none_is_refused(tmp_path, archive, cause):
    tree(tmp_path, {"beside": "untouched", "code": None})
    with pytest.raises(BadArchive, match=cause):
        unpack([archive + END], tmp_path / "code")
    assert ({each.name for each in tmp_path.iterdir()}, (tmp_path / "beside").read_text()) == (
        {"beside", "code"},
        "untouched",
    )


def test_an_absolute_name_is_refused(tmp_path):
    with pytest.raises(BadArchive, match="is outside"):
        unpack([member(f"{tmp_path}/beside") + END], tree(tmp_path / "code", {}))
    assert not (tmp_path / "beside").exists()


def test_no_mixture_of_links_and_names_writes_or_leads_outside(tmp_path):
    draw, accepted = random.Random(0), 0

    def path(parts):
        return "/".join(draw.choices(parts, k=draw.randint(1, 3)))

    for case in range(400):
        root = tree(tmp_path / str(case), {"1/2/3/4/5/6/code": None}) / "1/2/3/4/5/6/code"
        kinds = draw.choices((SYMTYPE, SYMTYPE, REGTYPE, DIRTYPE), k=3)
        archive = b"".join(member(path("abc."), kind, path(("a", "b", ".", ".."))) for kind in kinds)
        with suppress(BadArchive):
            unpack([archive + END], root)
            accepted += 1
        for directory, subdirectories, files in os.walk(tmp_path / str(case)):
            if directory.startswith(str(root)):
                paths = filter(os.path.exists, (f"{directory}/{name}" for name in subdirectories + files))
                assert all(os.path.realpath(each).startswith(str(root)) for each in paths)
            else:
                assert (len(subdirectories), files) == (1, [])
    assert 50 < accepted < 350


@pytest.mark.parametrize(
    ("chunks", "cause"),
    [
        ([member("a/b/c/d")], "more than 3 entries"),
        ([member("a", size=5000)[:512]], "its files have more than 4,000 bytes"),
        ([member("a", size=3000), member("b", size=900)], "more than 4,000 bytes"),
    ],
)
def test_nothing_is_unpacked_past_the_limits(tmp_path, monkeypatch, chunks, cause):
    monkeypatch.setattr(gpucloud_code, "MOST_FILES", 3)
    monkeypatch.setattr(gpucloud_code, "MOST_BYTES", 4000)
    with pytest.raises(BadArchive, match=cause):
        unpack(chunks, tmp_path)


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def answering(*statuses):
    left = list(statuses)

    def request():
        if left:
            raise StoreError("no", left.pop(0))
        return "the answer"

    return request


def test_a_console_that_is_away_or_busy_is_waited_for_and_a_refusal_is_not(monkeypatch):
    monkeypatch.setattr(gpucloud_code, "time", clock := Clock())
    with pytest.raises(StoreError):
        patiently(answering(404))
    assert clock.now == 0
    assert patiently(answering(0, 429, 503, 500)) == "the answer"
    clock.now = 0
    with pytest.raises(StoreError):
        patiently(answering(*[0] * 1000))
    assert 600 <= clock.now <= 615
