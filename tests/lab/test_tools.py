import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from rich.console import Console

from controllers.lab.controlplane import download, tools
from controllers.lab.errors import StartError

EMPTY_CHANNEL = {"packages": {}, "packages.conda": {}}


@pytest.fixture
def channel(monkeypatch, tmp_path):
    """A conda channel on loopback and an empty cache. `channel[FILE] = BYTES` serves a file in every subdirectory."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(self.path.rpartition("/")[2])
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body or b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("GPUCLOUD_CONDA_CHANNEL", f"http://127.0.0.1:{server.server_port}/{tmp_path.name}")
        monkeypatch.setenv("GPUCLOUD_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield files
        server.shutdown()


def listing(archive=b""):
    record = {"name": "tool", "version": "1", "build": "0", "build_number": 0, "depends": [], "size": len(archive)}
    return json.dumps({**EMPTY_CHANNEL, "packages": {"tool-1-0.tar.bz2": record}}).encode()


def package():
    index = {"name": "tool", "version": "1", "build": "0", "build_number": 0}
    paths = {"paths_version": 1, "paths": [{"_path": "bin/tool", "path_type": "hardlink", "size_in_bytes": 2}]}
    members = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps(paths), "bin/tool": "ok"}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:bz2") as tar:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()


def failure(specs=("tool ==1",)):
    with pytest.raises(StartError) as error:
        tools.fetch(specs)
    sentence = str(error.value)
    assert "\n" not in sentence
    assert ". " not in sentence
    return sentence


def test_a_channel_that_is_not_there_gives_one_sentence(channel):
    assert failure().startswith("Could not download tool from http://127.0.0.1:")


def test_a_system_without_the_packages_is_pointed_to_kind(channel):
    channel["repodata.json"] = json.dumps(EMPTY_CHANNEL).encode()
    assert "make a cluster with kind and pass it with --kubeconfig" in failure()


def test_a_failed_download_is_tried_again_and_a_complete_one_needs_no_network(channel):
    channel["repodata.json"] = listing(package())
    assert failure().endswith("check the network and try again.")
    channel["tool-1-0.tar.bz2"] = package()
    assert (tools.fetch(["tool ==1"]) / "tool").read_text() == "ok"
    channel.clear()
    assert (tools.fetch(["tool ==1"]) / "tool").read_text() == "ok"


def test_a_cache_that_cannot_be_written_names_the_setting(channel, tmp_path):
    (tmp_path / "cache").touch()
    assert failure().endswith("set GPUCLOUD_CACHE.")


def test_the_progress_bar_is_one_whole_line_of_80_columns():
    console = Console(file=io.StringIO(), width=80)
    with download.progress_bar(tools.KUBERNETES, console) as bar:
        bar.expect(179_000_000)
        bar.on_transaction_complete()
    (line,) = console.file.getvalue().splitlines()
    assert line.startswith("Fetching kubernetes ")
    assert "179.0/179.0 MB" in line
