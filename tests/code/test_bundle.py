"""A directory as an archive, and that archive in chunks."""

import os
import random
import socket
import subprocess
from contextlib import chdir

import pytest

from controllers.code import bundle, chunking, listing
from controllers.code.bundle import Bundle, FileChanged
from controllers.code.listing import CodeError
from controllers.sdk.gpucloud_code import unpack
from tests.artifacts.support import noise
from tests.code.support import Link, archive_of, names_in, tree

PROJECT = {
    "train.py": "print('hello')\n",
    "run.sh": "#!/bin/sh\n",
    "empty": "",
    "logs": None,
    "block": noise(512),
    f"{'long' * 50}/{'name' * 50}": noise(70_000),
    "new\nline \x1b[2J": "odd",
    os.fsdecode(b"latin-\xe9"): "no text",
    "conf/now": Link("../train.py"),
    "conf/dangling": Link("later"),
    "conf/loop": Link("loop"),
}


def refusal(directory):
    with pytest.raises(CodeError) as raised:
        Bundle(directory)
    return str(raised.value).replace(str(directory), "DIR")


@pytest.mark.parametrize("held", [0, 64])
def test_tar_and_our_own_unpacking_both_give_the_directory_back(tmp_path, monkeypatch, held):
    monkeypatch.setattr(bundle, "HELD_FILES", held)
    source = tree(tmp_path / "source", PROJECT)
    (source / "run.sh").chmod(0o700)
    archive = archive_of(source)
    by_tar, by_us = tree(tmp_path / "tar", {}), tree(tmp_path / "us", {})
    assert subprocess.run(["tar", "-x", "-C", by_tar], input=archive, capture_output=True, check=True).stderr == b""
    unpack((archive[at : at + 1000] for at in range(0, len(archive), 1000)), by_us)
    for copy in (by_tar, by_us):
        subprocess.run(["diff", "-r", "--no-dereference", source, copy], check=True)
    modes = [(by_us / name).stat().st_mode & 0o7777 for name in ("run.sh", "train.py", "logs")]
    assert modes == [0o777, 0o666, 0o777]  # whichever user the image has


def test_the_same_files_give_the_same_bytes_whatever_their_times_order_and_place(tmp_path):
    one, other = tree(tmp_path / "one", PROJECT), tree(tmp_path / "other", dict(reversed(PROJECT.items())))
    os.utime(other / "train.py", (0, 0))
    (other / "train.py").chmod(0o600)
    assert archive_of(one) == archive_of(other)


def test_any_range_can_be_read_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "HELD_BYTES", 600)
    made, draw = Bundle(tree(tmp_path, PROJECT)), random.Random(0)
    whole = made.read(0, made.size)
    for offset in range(0, made.size, 128):
        size = draw.choice((1, 128, 511, 512, 3000))
        assert made.read(offset, size) == whole[offset : offset + size]


def test_sockets_and_pipes_are_passed_over(tmp_path):
    os.mkfifo(tree(tmp_path, {"a": ""}) / "pipe")
    with socket.socket(socket.AF_UNIX) as server, chdir(tmp_path):
        server.bind("socket")
    assert names_in(archive_of(tmp_path)) == ["a"]


def test_a_link_into_the_directory_by_way_of_outside_is_made_relative(tmp_path):
    links = {"sub/absolute": Link(f"{tmp_path}/code/a"), "around": Link("../code/a"), "chained": Link("around")}
    unpack([archive_of(tree(tmp_path / "code", {"a": "inside", **links}))], copy := tree(tmp_path / "copy", {}))
    assert {(copy / name).resolve() for name in links} == {copy / "a"}


def test_links_to_outside_are_refused_with_the_lines_that_leave_them_out(tmp_path):
    environment = {".venv/pyvenv.cfg": "", ".venv/bin/python": Link("/usr/bin/python3")}
    tree(tmp_path, {"a": "", "data[1]": Link("/mnt/data"), **environment})
    assert refusal(tmp_path) == (
        "DIR has 2 links to outside it, which a job could not follow: data[1] -> /mnt/data and .venv/bin/python -> "
        "/usr/bin/python3. Add the lines /data\\[1] and /.venv to .gitignore or .gpucloudignore there, "
        "or copy the files in"
    )
    assert names_in(archive_of(tree(tmp_path, {".gitignore": "/data\\[1]\n/.venv"}))) == [".gitignore", "a"]


def test_a_home_directory_is_refused_until_it_says_what_to_leave_out(tmp_path, monkeypatch):
    home = tree(tmp_path / "ada", {".ssh/id": "key", "project/a": ""})
    monkeypatch.setenv("HOME", str(home))
    assert refusal(home).startswith("DIR is your home directory")
    assert refusal(tmp_path).startswith("DIR holds your home directory")
    assert names_in(archive_of(home / "project")) == ["a"]
    assert names_in(archive_of(tree(home, {".gpucloudignore": ".*"}))) == ["project", "project/a"]


def test_a_directory_past_the_limit_is_refused_unread_with_its_largest_entries(tmp_path):
    sizes = {"data/raw/images.bin": 900 * 10**9, "runs/a.pt": 10**9, "runs/b.pt": 10**9, "train.py": 100, "x": 1}
    tree(tmp_path, dict.fromkeys(sizes, ""))
    for name, size in sizes.items():
        os.truncate(tmp_path / name, size)
    assert refusal(tmp_path).startswith(
        "DIR comes to 902 GB, and the limit for a job's code is 1 GiB. "
        "Its largest entries are data/raw/images.bin (900 GB), runs (2 GB) and train.py (100 B)."
    )


def test_the_limits_are_exact_and_too_many_files_are_named_by_their_directory(tmp_path, monkeypatch):
    tree(tmp_path, {"a": "", **{f"wandb/{number}": "" for number in range(18)}})
    monkeypatch.setattr(listing, "MOST_FILES", 20)
    monkeypatch.setattr(bundle, "MOST_BYTES", 22 * 512)
    assert Bundle(tmp_path).files == 19
    assert "comes to" in refusal(tree(tmp_path, {"a": "x"}))
    assert "Most of those counted are in wandb (20) and a (1)" in refusal(tree(tmp_path, {"wandb/more": ""}))


def test_what_is_no_directory_of_files_is_refused(tmp_path):
    tree(tmp_path, {"file": "", "hollow/.gitignore": "*", "hollow/a": ""})
    assert refusal(tmp_path / "absent") == "cannot read DIR: No such file or directory"
    assert refusal(tmp_path / "file") == "cannot read DIR: Not a directory"
    assert refusal(tmp_path / "hollow").startswith("DIR has no files")


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads everything")
def test_an_unreadable_file_is_named(tmp_path):
    (tree(tmp_path, {"key\n": "secret"}) / "key\n").chmod(0)
    with pytest.raises(CodeError, match=r"cannot read '.*/key\\n': Permission denied"):
        archive_of(tmp_path)


@pytest.mark.parametrize("change", [lambda path: path.write_text("longer"), lambda path: path.unlink()])
def test_a_file_that_changes_after_it_was_listed_is_named_unless_it_is_of_the_newest(tmp_path, monkeypatch, change):
    monkeypatch.setattr(bundle, "HELD_FILES", 1)
    os.utime(tree(tmp_path, {"old.py": "short", "run.log": "short"}) / "old.py", (0, 0))
    before, made = archive_of(tmp_path), Bundle(tmp_path)
    change(tmp_path / "run.log")
    assert made.read(0, made.size) == before
    change(tmp_path / "old.py")
    with pytest.raises(FileChanged, match=r"old\.py changed while"):
        made.read(0, made.size)


def chunks(data):
    return list(chunking.cut(lambda offset, size: data[offset : offset + size], len(data)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: noise(12 * 10**6),
        lambda: b"".join(b"step %d loss 0.25\n" % step for step in range(600_000)),
        lambda: noise(1001) * 12_000,
        lambda: bytes(12 * 10**6),
    ],
    ids=["noise", "text", "repeating", "zeros"],
)
def test_bytes_that_are_inserted_change_only_the_chunks_around_them(make):
    data = make()
    before, after = chunks(data), chunks(data[:100] + b"one more line\n" + data[100:])
    assert b"".join(before) == data
    assert all(chunking.LEAST_BYTES <= len(each) <= chunking.MOST_BYTES for each in before[:-1])
    assert len(set(after) - set(before)) <= 2


def test_the_cuts_are_the_same_in_every_release():
    assert [len(each) for each in chunks(noise(2 * 10**6))] == [514475, 200584, 482452, 305250, 420891, 76348]
