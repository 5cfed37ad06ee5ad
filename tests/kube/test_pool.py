"""Our own HTTP against servers that answer as proxies and gateways may, and not only as the API server does."""

import json
import socket
import threading
from contextlib import suppress

import pytest
import yaml

from controllers.kube.client import Client
from controllers.kube.connection import Connection
from controllers.kube.errors import CredentialsError, Unreachable
from controllers.kube.responses import BrokenResponse, Response
from tests.support.proxy import Proxy

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
WHOLE = OK + b"Content-Length: 4\r\n\r\nbody"


class Wire:
    """A socket from which these bytes come, so many at a time."""

    def __init__(self, data, size):
        self.pieces = (data[at : at + size] for at in range(0, len(data), size))
        self.closed = False

    def recv(self, _):
        return next(self.pieces, b"")

    def close(self):
        self.closed = True


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("answer", "body", "reusable"),
    [
        (WHOLE, b"body", True),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE, b"body", True),
        (OK + b"content-length:0\r\n\r\n", b"", True),
        (b"HTTP/1.1 204 No Content\r\n\r\n", b"", True),
        (OK + b"X-Content-Length: 1\r\nConnection: Close\r\nContent-Length: 4\r\n\r\nbody", b"body", False),
        (b"HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\nbody", b"body", False),
        (OK + b"\r\nbody", b"body", False),
        (CHUNKED + b"2\r\nbo\r\n2;x=y\r\ndy\r\n0\r\nTrailer: 1\r\n\r\n", b"body", False),
    ],
)
def test_a_body_is_read_however_it_is_framed_and_split(answer, body, reusable, size):
    wire, kept = Wire(answer, size), []
    assert Response(wire, kept.append).read_all() == body
    assert (kept, wire.closed) == (([wire], False) if reusable else ([], True))


@pytest.mark.parametrize(("size", "reusable"), [(1000, True), (1, False)])
def test_a_socket_is_reused_only_if_nothing_of_a_chunked_body_is_left_on_it(size, reusable):
    kept = []
    assert Response(Wire(CHUNKED + b"4\r\nbody\r\n0\r\n\r\n", size), kept.append).read_all() == b"body"
    assert bool(kept) is reusable


@pytest.mark.parametrize(
    "answer",
    [
        *(b"", OK, b"SSH-2.0\r\n\r\n", OK + b"x" * 100_000, WHOLE[:-1], OK + b"Content-Length: -1\r\n\r\n"),
        *(CHUNKED + b"4\r\nbody\r\n", CHUNKED + b"four\r\nbody\r\n0\r\n\r\n"),
    ],
    ids=range(8),
)
def test_an_answer_that_is_cut_short_or_garbled_never_passes_for_a_whole_one(answer):
    with pytest.raises(BrokenResponse):
        Response(Wire(answer, 1000), pytest.fail).read_all()


@pytest.fixture
def server():
    """Answers every request with WHOLE, and notes its head with the number of its connection."""
    heads = []

    def serve():
        with suppress(OSError):
            for number in range(100):
                with listener.accept()[0] as peer:
                    while (head := peer.recv(10_000)) and not heads.append((number, head.decode())):
                        peer.sendall(WHOLE)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", heads
        listener.shutdown(socket.SHUT_RDWR)


def connect(directory, user=None, **cluster):
    config = {
        "current-context": "one",
        "contexts": [{"name": "one", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user or {"token": "t"}}],
    }
    (directory / "config").write_text(json.dumps(config))
    return Client(Connection(str(directory / "config")), timeout=10)


def test_requests_share_a_connection_keep_the_servers_path_and_quote_what_would_end_their_line(server, tmp_path):
    address, heads = server
    client = connect(tmp_path, server=f"http://{address}/clusters/a")
    assert [client.read("/version"), client.read("/a b\r\nX: é#", {"q": "1 2"})] == [b"body", b"body"]
    assert [(number, head.split("\r\n")[:2]) for number, head in heads] == [
        (0, ["GET /clusters/a/version HTTP/1.1", f"Host: {address}"]),
        (0, ["GET /clusters/a/a%20b%0D%0AX:%20%C3%A9%23?q=1+2 HTTP/1.1", f"Host: {address}"]),
    ]


def test_a_line_break_in_a_header_is_refused_and_nothing_is_sent(server, tmp_path):
    address, heads = server
    with pytest.raises(CredentialsError, match="line break"):
        connect(tmp_path, {"token": "t", "as": "a\r\nX: y"}, server=f"http://{address}").read("/version")
    assert heads == []


def test_a_proxy_is_given_the_whole_url_of_a_plain_server(server, tmp_path, monkeypatch):
    address, heads = server
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert connect(tmp_path, server=f"http://{address}", **{"proxy-url": f"http://{address}"}).read("/x") == b"body"
    assert heads[0][1].startswith(f"GET http://{address}/x HTTP/1.1")


class Tunnel(Proxy):
    def _relay(self, near, far):
        assert near.recv(10_000).startswith(b"CONNECT 127.0.0.1:")
        near.sendall(OK + b"\r\n")
        super()._relay(near, far)


def test_tls_goes_through_a_tunnel_and_a_closed_connection_is_not_reused(plane, tmp_path, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    config = yaml.safe_load(plane.kubeconfig.read_text())
    with Tunnel(plane.ports["api"]) as tunnel:
        cluster = config["clusters"][0]["cluster"] | {"proxy-url": f"http://127.0.0.1:{tunnel.port}"}
        client = connect(tmp_path, config["users"][0]["user"], **cluster)
        assert (client.server_version(), tunnel.connections) == (client.server_version(), 1)
        tunnel.drop()
        assert (client.server_version().startswith("v1."), tunnel.connections) == (True, 2)
    with pytest.raises(Unreachable, match="through its proxy: connection refused"):
        client.server_version()
