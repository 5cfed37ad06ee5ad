"""The rendezvous of examples/ring.py. tests/commands/test_processes.py runs the whole example."""

import runpy
import socket
from pathlib import Path

from controllers import sdk


def test_a_stranger_that_connects_first_is_not_taken_for_the_neighbour(monkeypatch):
    monkeypatch.syspath_prepend(Path(sdk.__file__).parent)
    ring = runpy.run_path(str(Path(__file__).parents[2] / "examples/ring.py"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        socket.create_connection(address).close()
        with socket.create_connection(address) as stranger, socket.create_connection(address) as neighbour:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
            neighbour.sendall(ring["GREETING"] + b"gradients")
            with ring["accept_neighbour"](listener) as accepted:
                assert accepted.recv(100) == b"gradients"
