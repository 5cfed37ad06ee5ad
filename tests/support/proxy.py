"""A TCP proxy on loopback that fails in the ways a network does."""

import select
import socket
import threading
from contextlib import suppress

import yaml

LOOPBACK = "127.0.0.1"


class Proxy:
    """Each failure is in force by the time its method returns, and `hang` and `refuse` last until `heal`."""

    def __init__(self, target_port, address=LOOPBACK):
        self._target = (LOOPBACK, target_port)
        self._listener = socket.create_server((address, 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        self._changed = threading.Condition()
        self._sockets = set()
        self._hung = self._refusing = False
        self.answered = 0  # bytes
        self.relayed = 0  # bytes, in both directions
        self.connections = 0
        self._acceptor = threading.Thread(target=self._accept, name="proxy", daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self.refuse()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()

    def move(self, target_port):
        """As a name does that is given to another server: the current connections stay where they are."""
        self._target = (LOOPBACK, target_port)

    def drop(self):
        """Close the current connections."""
        with self._changed:
            for each in self._sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
            self._sockets.clear()
            self._changed.notify_all()

    def hang(self):
        """Keep every socket open and forward nothing. What was held back arrives after `heal`."""
        with self._changed:
            self._hung, self._refusing = True, False

    def refuse(self):
        """Close the current connections, and each new one at once."""
        with self._changed:
            self._hung, self._refusing = False, True
            self.drop()

    def heal(self):
        with self._changed:
            self._hung = self._refusing = False
            self._changed.notify_all()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), name="proxy", daemon=True).start()

    def _serve(self, near):
        self.connections += 1
        with suppress(OSError), near, socket.socket() as far:
            with self._changed:
                if self._refusing:
                    return
                far.connect(self._target)
                self._sockets |= {near, far}
            try:
                self._relay(near, far)
            finally:
                with self._changed:
                    self._sockets -= {near, far}

    def _relay(self, near, far):
        peers = {near: far, far: near}
        poller, sources = select.poll(), {each.fileno(): each for each in peers}
        for each in peers:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poller.register(each, select.POLLIN)
        while True:
            for descriptor, _ in poller.poll():
                source = sources[descriptor]
                data = source.recv(1 << 16)
                with self._changed:
                    while self._hung and source in self._sockets:
                        self._changed.wait()
                    self.answered += len(data) * (source is far)
                    self.relayed += len(data)
                if not data:
                    return
                peers[source].sendall(data)


def kubeconfig_through(proxy, plane, path, original=None):
    config = yaml.safe_load((original or plane.kubeconfig).read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://{LOOPBACK}:{proxy.port}"
    path.write_text(yaml.safe_dump(config))
    return path
