"""Uploading a directory to the web process."""

from contextlib import suppress

import pytest

from controllers.code import bundle
from controllers.code.bundle import FileChanged
from controllers.code.upload import upload_code
from tests.artifacts.support import noise
from tests.code.support import archive_of, tree


@pytest.fixture
def store(web):
    yield web.store
    for tag in web.store.tags("team/code:"):
        web.store.remove(tag["name"])


def test_an_interrupted_upload_resumes_and_an_edit_sends_little(store, tmp_path):
    source = tree(tmp_path / "source", {"a.py": "one line\n", "weights": noise(8 * 10**6)})

    def interrupt(stage, done, total):
        if stage == "sending" and done > total / 2:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        upload_code(store, source, "team", interrupt)
    assert store.tags("team/code:") == []
    first = upload_code(store, source, "team")
    assert first.sent < first.size / 2
    assert upload_code(store, source, "team") == first._replace(sent=0)
    second = upload_code(store, tree(source, {"a.py": "another line\n" * 100}), "team")
    assert 0 < second.sent < second.size / 8
    store.pull(second.digest, tmp_path / "code.tar")
    assert (tmp_path / "code.tar").read_bytes() == b"".join(store.stream(second.digest)) == archive_of(source)


def test_a_file_that_is_saved_during_the_upload_is_read_again_unless_it_keeps_changing(store, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "HELD_FILES", 0)
    saves = [b"second"]

    def save(stage, done, _total):
        if stage == "sending" and not done and saves:
            tree(tmp_path, {"a.py": saves.pop()})

    done = upload_code(store, tree(tmp_path, {"a.py": "first"}), "team", save)
    assert b"second" in b"".join(store.stream(done.digest))
    saves += [b"x" * length for length in range(10, 20)]
    with pytest.raises(FileChanged, match=r"a\.py changed"):
        upload_code(store, tree(tmp_path, {"a.py": "third"}), "team", save)
