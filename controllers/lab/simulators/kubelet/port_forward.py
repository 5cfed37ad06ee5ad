"""The kubelet's portForward route, over a websocket or over SPDY. See pkg/cri/streaming/portforward in its repository.

Lab pods share the machine's network, so a port is reached only if one of the pod's own processes listens on it.
"""

import base64
import hashlib
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import psutil

from controllers.lab.controlplane.ports import LOOPBACK
from controllers.lab.simulators.kubelet.hijacked import HijackedConnection, in_background
from controllers.lab.simulators.kubelet.spdy import Opened, SpdyConnection

READ_BYTES = 32 * 1024
LAST_WORDS_SECONDS = 1.0  # containerd gives one direction this long after the other has ended
_LOOPBACK_OF = {"0.0.0.0": LOOPBACK, LOOPBACK: LOOPBACK, "::": "::1", "::1": "::1"}
_WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_BINARY, _CLOSE, _PING, _PONG = 2, 8, 9, 10
_DATA, _ERROR = b"\0", b"\1"

Dial = Callable[[int], socket.socket]


def dial_own_port(processes: Iterable[psutil.Process], port: int) -> socket.socket:
    for process in processes:
        with suppress(psutil.Error):
            for each in process.net_connections("tcp"):
                if each.status == psutil.CONN_LISTEN and each.laddr.port == port and each.laddr.ip in _LOOPBACK_OF:
                    return socket.create_connection((_LOOPBACK_OF[each.laddr.ip], port))
    raise ConnectionRefusedError(f"dial tcp4 {LOOPBACK}:{port}: connect: connection refused")


def serve_websocket(connection: ssl.SSLSocket, key: str, pod: str, port: int, dial: Dial) -> None:
    """One connection to one port, with a channel for data and one for an error. Both begin with the port's number."""
    accept = base64.b64encode(hashlib.sha1(f"{key}{_WEBSOCKET_GUID}".encode()).digest()).decode()
    headers = ("Upgrade: websocket", f"Sec-WebSocket-Accept: {accept}", "Sec-WebSocket-Protocol: v4.channel.k8s.io")
    peer = HijackedConnection(connection, *headers)
    for channel in (_DATA, _ERROR):
        _send_frame(peer, _BINARY, channel + struct.pack("<H", port))
    close = partial(_send_frame, peer, _CLOSE, struct.pack("!H", 1000))
    try:
        target = dial(port)
    except OSError as error:
        _send_frame(peer, _BINARY, _ERROR + _failure(pod, port, error))
        close()
        return
    with target:
        in_background(partial(_copy, target, lambda data: _send_frame(peer, _BINARY, _DATA + data), close))
        try:
            while (frame := _read_frame(peer))[0] != _CLOSE:
                if frame[0] == _PING:
                    _send_frame(peer, _PONG, frame[1])
                elif frame[0] == _BINARY and frame[1].startswith(_DATA):
                    with suppress(OSError):
                        target.sendall(frame[1][1:])
        finally:
            _hang_up(target)


def serve_spdy(connection: ssl.SSLSocket, pod: str, dial: Dial) -> None:
    """Any number of connections, as kubectl makes them. Each is an error stream and then a data stream."""
    spdy = SpdyConnection(connection, "portforward.k8s.io")
    errors: dict[str, int] = {}  # by request
    targets: dict[int, socket.socket] = {}  # by data stream

    def finish(data: int, error: int) -> None:
        if target := targets.pop(data, None):
            target.close()
        spdy.finish(data)
        spdy.finish(error)

    try:
        for event in spdy.events():
            if not isinstance(event, Opened):
                if (target := targets.get(event.stream)) and event.data:
                    with suppress(OSError):
                        target.sendall(event.data)
                elif target:
                    threading.Timer(LAST_WORDS_SECONDS, _hang_up, [target]).start()
            elif event.headers["streamtype"] == "error":
                errors[event.headers["requestid"]] = event.stream
            else:
                port, error = int(event.headers["port"]), errors.pop(event.headers["requestid"])
                try:
                    target = targets[event.stream] = dial(port)
                except OSError as failure:
                    spdy.send(error, _failure(pod, port, failure))
                    finish(event.stream, error)
                else:
                    done = partial(finish, event.stream, error)
                    in_background(partial(_copy, target, partial(spdy.send, event.stream), done))
    finally:
        for target in list(targets.values()):
            _hang_up(target)


def _copy(target: socket.socket, send: Callable[[bytes], None], done: Callable[[], None]) -> None:
    with suppress(OSError):
        while data := target.recv(READ_BYTES):
            send(data)
    done()


def _hang_up(target: socket.socket) -> None:
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _failure(pod: str, port: int, error: OSError) -> bytes:
    return f"error forwarding port {port} to pod {pod}: {error}".encode()


def _send_frame(peer: HijackedConnection, opcode: int, payload: bytes) -> None:
    length = bytes([len(payload)]) if len(payload) < 126 else struct.pack("!BH", 126, len(payload))
    peer.write(bytes([0x80 | opcode]) + length + payload)


def _read_frame(peer: HijackedConnection) -> tuple[int, bytes]:
    """A client's frame, which is masked. As in golang.org/x/net/websocket, every frame is a whole message."""
    first, second = peer.read(2)
    length = second & 0x7F
    if length >= 126:
        length = int.from_bytes(peer.read(2 if length == 126 else 8))
    mask = (peer.read(4) * (length // 4 + 1))[:length]
    return first & 0x0F, (int.from_bytes(peer.read(length)) ^ int.from_bytes(mask)).to_bytes(length)
