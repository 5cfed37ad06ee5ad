"""Websockets to an API server that knows us, refuses us, or fails."""

import asyncio
import base64
import select
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from websockets.asyncio.server import serve

from controllers.actions.outcome import Refused
from controllers.kube import upstream, websocket
from controllers.kube.connection import Connection
from controllers.kube.errors import ApiError, NotFound, Unreachable
from controllers.kube.websocket import Dial, open_websocket
from controllers.lab.controlplane.pki import CertificateAuthority
from controllers.streaming import pod_streams
from controllers.streaming.pod_streams import PodStream
from tests.kube.support import FakeClock, token_of, write_kubeconfig
from tests.support.proxy import Proxy


def open_exec(connection):
    path = "/api/v1/namespaces/default/pods/none/exec"
    asyncio.run(open_websocket(connection, path, [("command", "true"), ("stdout", "true")], "v5.channel.k8s.io"))


def test_a_websocket_has_the_credentials_and_the_trust_of_any_request(plane, kube, namespace, tmp_path):
    def connection(user, **cluster):
        return Connection(write_kubeconfig(plane, tmp_path / "config", user, **cluster), clock=FakeClock())

    certificate, key = plane.authority.issue("streaming-admin", "system:masters")
    admin = {"client-certificate": str(certificate), "client-key": str(key)}
    with pytest.raises(NotFound, match='pods "none" not found'):
        open_exec(connection(admin))
    with pytest.raises(ApiError, match='User "mia" cannot get resource "pods/exec"'):
        open_exec(connection({**admin, "as": "mia"}))

    (tmp_path / "token").write_text("expired")
    rotated = connection({"tokenFile": "token"})
    with pytest.raises(ApiError, match="401 Unauthorized"):
        open_exec(rotated)
    (tmp_path / "token").write_text(token_of(kube, namespace, "renewed"))
    with pytest.raises(ApiError, match=':renewed" cannot get'):
        open_exec(rotated)

    other = base64.b64encode(CertificateAuthority(tmp_path / "other").certificate.read_bytes()).decode()
    for distrust in ({"tls-server-name": "elsewhere.invalid"}, {"certificate-authority-data": other}):
        with pytest.raises(Unreachable, match="its certificate is not trusted"):
            open_exec(connection(admin, **distrust))
    with pytest.raises(NotFound):
        open_exec(connection(admin, **{"tls-server-name": "elsewhere.invalid", "insecure-skip-tls-verify": True}))


def test_a_websocket_goes_through_the_connections_proxy(plane):
    asked = []

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            with socket.create_connection(("127.0.0.1", plane.ports["api"])) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                peers = {far: self.connection, self.connection: far}
                while data := (source := select.select(peers, [], [])[0][0]).recv(65536):
                    peers[source].sendall(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as tunnel:
        Thread(target=tunnel.handle_request, daemon=True).start()
        connection = Connection(str(plane.kubeconfig), clock=FakeClock())
        connection.credentials.configuration.proxy = f"http://127.0.0.1:{tunnel.server_port}"
        with pytest.MonkeyPatch.context() as patch, pytest.raises(NotFound):  # noqa: PT012
            # Whatever this machine's NO_PROXY is.
            patch.setattr(upstream.module("client.rest"), "should_bypass_proxies", lambda *_: False)
            open_exec(connection)
    assert asked == [f"127.0.0.1:{plane.ports['api']}"]


def test_a_server_that_hangs_in_the_handshake_is_given_up(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(websocket, "OPEN_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        server = f"https://127.0.0.1:{mute.getsockname()[1]}"
        with pytest.raises(Unreachable, match="it does not answer"):
            open_exec(Connection(write_kubeconfig(plane, tmp_path / "config", {}, server=server), clock=FakeClock()))


@pytest.mark.parametrize(("failure", "cause"), [("hang", "has stopped answering"), ("drop", "broke")])
def test_a_stream_whose_server_fails_ends_with_the_cause(failure, cause, monkeypatch):
    async def greet(peer):
        for message in (b"\0P\0", b"\1P\0", b"\0P\0 is data now"):
            await peer.send(message)
        await peer.wait_closed()

    async def run():
        async with serve(greet, "127.0.0.1", 0) as server:
            with Proxy(server.sockets[0].getsockname()[1]) as proxy:
                peer = await Dial(f"http://127.0.0.1:{proxy.port}", [], proxy=None)
                stream = PodStream(peer, greeting_bytes=2)
                assert await stream.receive() == (0, b"P\0 is data now")
                getattr(proxy, failure)()
                if failure == "hang":
                    monkeypatch.setattr(pod_streams, "PING_SECONDS", 0.01)
                with pytest.raises(Refused, match=cause):
                    await stream.receive()
                peer.transport.abort()

    asyncio.run(run())
