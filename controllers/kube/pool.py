"""The open connections to one API server. urllib3 makes each, with its TLS and its proxy, and we send on it."""

import re
import socket
import ssl
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import urllib3
from urllib3.util import create_urllib3_context, parse_url, wait_for_read

from controllers.kube import upstream
from controllers.kube.credentials import Credentials
from controllers.kube.errors import CredentialsError
from controllers.kube.responses import Response

CONNECT_TIMEOUT = 5.0
MOST_IDLE = 64
_UNSAFE_IN_TARGET = re.compile(r"[^\w%/?&=.~:+,*@!$'();-]+", re.ASCII)
_UNSAFE_IN_HEADER = re.compile(r"[\r\n\0]")


class Pool:
    """Threads may share it. It takes no lock, since a list's `pop` and `append` are atomic."""

    def __init__(self, credentials: Credentials) -> None:
        self._idle: list[socket.socket] = []
        weakref.finalize(self, _close_all, self._idle)
        self._credentials = credentials
        self._manager = upstream.module("client.rest").RESTClientObject(credentials.configuration).pool_manager
        url = parse_url(credentials.server)
        self._secure = url.scheme == "https"
        self._host = url.netloc
        self._prefix = url.path or ""
        self.proxied = bool(self._manager.proxy)
        if self.proxied and not self._secure:  # there is no tunnel, and the proxy needs the whole URL
            self._prefix = f"http://{self._host}{self._prefix}"

    def send(
        self, method: str, target: str, headers: Iterable[tuple[str, str]], body: bytes | None, timeout: float
    ) -> Response:
        """Send a request once, and wait for its response's head. Raises OSError, or what urllib3 does to connect."""
        lines = [f"{method} {self._prefix}{_UNSAFE_IN_TARGET.sub(_quoted, target)} HTTP/1.1", f"Host: {self._host}"]
        lines += [f"{name}: {value}" for name, value in headers]
        if body is not None or method != "GET":
            lines.append(f"Content-Length: {len(body or b'')}")
        if _UNSAFE_IN_HEADER.search("".join(lines)):
            raise CredentialsError("a header of the request holds a line break")
        request = "\r\n".join([*lines, "", ""]).encode() + (body or b"")
        connected = self._idle_socket() or self._connect(min(timeout, CONNECT_TIMEOUT))
        try:
            if connected.gettimeout() != timeout:
                connected.settimeout(timeout)
            with suppress(BrokenPipeError, ConnectionResetError):  # it may have answered before it read the whole body
                connected.sendall(request)
            return Response(connected, self._keep)
        except BaseException:
            connected.close()
            raise

    def clear(self) -> None:
        """Close the idle connections."""
        _close_all(self._idle)

    def _idle_socket(self) -> socket.socket | None:
        with suppress(IndexError):
            while wait_for_read(connected := self._idle.pop(), 0):  # the server has hung up
                connected.close()
            return connected
        return None

    def _keep(self, connected: socket.socket) -> None:
        if len(self._idle) < MOST_IDLE:
            self._idle.append(connected)
        else:
            connected.close()

    def _connect(self, timeout: float) -> socket.socket:
        options: dict[str, Any] = {}
        if self._secure and not self.proxied:  # by itself, urllib3 reads the certificates again for every connection
            files = dict.fromkeys(("ca_certs", "cert_file", "key_file"))
            options = {**files, "ssl_context": tls_context(self._credentials)}
        source = self._manager.connection_from_url(self._credentials.server, pool_kwargs=options)
        dialler: urllib3.connection.HTTPConnection = source._new_conn()
        dialler.timeout = timeout
        try:
            if self._secure and self.proxied:
                source._prepare_proxy(dialler)
            else:
                dialler.connect()
            connected: socket.socket = dialler.sock
            dialler.sock = None
            return connected
        finally:
            dialler.close()


def _close_all(sockets: list[socket.socket]) -> None:
    with suppress(IndexError):
        while True:
            sockets.pop().close()


def _quoted(found: re.Match[str]) -> str:
    return quote(found[0], safe="", errors="replace")


def tls_context(credentials: Credentials) -> ssl.SSLContext:
    given = credentials.configuration
    return _tls_context(credentials.transport(), given.verify_ssl, given.ssl_ca_cert, given.cert_file, given.key_file)


@lru_cache(maxsize=4)
def _tls_context(
    _transport: tuple[object, ...], verify: bool, authority: str | None, certificate: str | None, key: str | None
) -> ssl.SSLContext:
    """As urllib3 makes it. `_transport` holds the files' contents, so a renewed certificate gets a new context."""
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE)
    try:
        if authority:
            context.load_verify_locations(authority)
        elif verify:
            context.load_default_certs()
        if certificate:
            context.load_cert_chain(certificate, key)
    except OSError as error:
        raise CredentialsError(f"cannot load the cluster's certificates: {error}") from None
    return context
