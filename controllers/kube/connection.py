"""HTTP to the API server, with credentials that stay fresh and a timeout on every read."""

import logging
import os
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from urllib.parse import urlencode

import msgspec
import urllib3

from controllers.kube import upstream
from controllers.kube.clock import Clock
from controllers.kube.credentials import Credentials, load_credentials
from controllers.kube.errors import ApiError, CredentialsError, Unreachable, api_error
from controllers.kube.tls import tls_context
from controllers.kube.watchdog import waiting

log = logging.getLogger(__name__)

CONNECT_TIMEOUT = 5.0
POOL_SIZE = 64
RELOAD_RETRY = 10.0

# Told of each request: its method, its path and query, its status code or None, and its seconds.
RequestObserver = Callable[[str, str, int | None, float], None]


class Connection:
    """A pool of connections to one API server. Threads may share it."""

    def __init__(
        self, kubeconfig: str | None = None, context: str | None = None, clock: Clock = time.monotonic
    ) -> None:
        self.observer: RequestObserver | None = None
        self._clock = clock
        self._lock = threading.Lock()  # guards who starts a reload; never held during one
        self._reloading: Future[None] | None = None
        self._transport: tuple[object, ...] = ()
        self._adopt(load_credentials(kubeconfig, context))

    def _adopt(self, credentials: Credentials) -> None:
        # A new pool costs every watch a TLS handshake at once, which a slow node may not get through.
        if (transport := credentials.transport()) != self._transport:
            self._pool = _pool_for(credentials)
            self._transport = transport
        self.credentials = credentials
        self._reload_at = self._clock() + credentials.reload_after

    def _reload(self, used: Credentials) -> tuple[Future[None], bool]:
        """Start a reload of the credentials unless one is under way. Returns it, and whether this call began it.

        An exec plugin can take minutes, so it runs on a thread of its own and a request waits no longer than its
        timeout.
        """
        with self._lock:
            if self._reloading and not self._reloading.done():
                return self._reloading, False
            reloading = self._reloading = Future()
        threading.Thread(target=self._load, args=(used, reloading), name="credentials", daemon=True).start()
        return reloading, True

    def _load(self, used: Credentials, reloading: Future[None]) -> None:
        try:
            if self.credentials is used:
                # By name, so that `kubectl config use-context` never moves a running process to another cluster.
                self._adopt(load_credentials(os.pathsep.join(used.files) or None, used.context or None))
        except Exception as error:
            self._reload_at = self._clock() + RELOAD_RETRY
            reloading.set_exception(error)
        else:
            reloading.set_result(None)

    def _reload_if_due(self, timeout: float) -> None:
        """Reload credentials that have grown old. Other threads go on with the old ones meanwhile."""
        used = self.credentials
        if self._clock() >= self._reload_at:
            reloading, began = self._reload(used)
            try:
                if began:
                    _await(reloading, timeout)
            except CredentialsError as error:
                log.warning("keeping the old credentials: %s", error)

    def fresh_credentials(self, timeout: float, refused: Credentials | None = None) -> Credentials:
        """The credentials to send now. They are loaded again if they have grown old, or if they were `refused`."""
        if refused:
            _await(self._reload(refused)[0], timeout)
        else:
            self._reload_if_due(timeout)
        return self.credentials

    @waiting()
    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str | int] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float,
        stream: bool = False,
        before_send: Callable[[], None] | None = None,
    ) -> urllib3.BaseHTTPResponse:
        """Send a request and return its response. Raises KubeError for anything but a success.

        A 401 is tried once more with reloaded credentials. `before_send` runs before each try, after any wait for
        credentials.
        """
        used = self.fresh_credentials(timeout)
        target = f"{path}?{urlencode(query)}" if query else path

        def send(credentials: Credentials) -> urllib3.BaseHTTPResponse:
            if before_send:
                before_send()
            sent = urllib3.HTTPHeaderDict({"User-Agent": "gpucloud", **(headers or {})})
            for name, value in credentials.headers:
                sent.add(name, value)
            with self.reading():
                began = time.monotonic()
                code = None
                try:
                    response = self._pool.urlopen(
                        method,
                        credentials.server + target,
                        body=body,
                        headers=sent,
                        timeout=urllib3.Timeout(connect=min(timeout, CONNECT_TIMEOUT), read=timeout),
                        retries=False,
                        redirect=False,
                        preload_content=not stream,
                    )
                    code = response.status
                finally:
                    if self.observer:
                        self.observer(method, target, code, time.monotonic() - began)
                if response.status >= 300:
                    raise refusal(response.status, response.data)
            return response

        try:
            return send(used)
        except ApiError as error:
            if error.code != 401:
                raise
        return send(self.fresh_credentials(timeout, refused=used))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn network failures into Unreachable."""
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            # Whatever broke this connection has probably broken the idle ones, which would each cost a timeout.
            self._pool.clear()
            raise Unreachable(f"cannot reach the API server at {self.credentials.server}: {_cause(error)}") from error


def _pool_for(credentials: Credentials) -> urllib3.PoolManager:
    credentials.configuration.connection_pool_maxsize = POOL_SIZE
    pool: urllib3.PoolManager = upstream.module("client.rest").RESTClientObject(credentials.configuration).pool_manager
    if credentials.server.startswith("https:") and not pool.proxy:  # a proxy's own TLS is checked against the files
        files = dict.fromkeys(("ca_certs", "cert_file", "key_file"))
        pool.connection_pool_kw.update(files, ssl_context=tls_context(credentials))
    return pool


def _await(reloading: Future[None], timeout: float) -> None:
    try:
        reloading.result(timeout)
    except TimeoutError:
        raise CredentialsError(
            f"the credentials, or the plugin that gives them, took over {timeout:g} s to load"
        ) from None


def refusal(code: int, body: bytes) -> ApiError:
    try:
        status = msgspec.json.decode(body, type=dict)
    except msgspec.DecodeError:
        status = {"message": body[:200].decode(errors="replace").strip()}
    return api_error(code, status)


def _cause(error: BaseException) -> str:
    if isinstance(error, urllib3.exceptions.NewConnectionError):
        return str(getattr(error.__cause__, "strerror", None) or "no connection").lower()
    if isinstance(error, urllib3.exceptions.TimeoutError):
        return "it does not answer"
    inner = error.args[0] if error.args else None
    ended = isinstance(inner, ssl.SSLEOFError | ssl.SSLZeroReturnError)  # which one depends on Python's release
    if isinstance(error, urllib3.exceptions.ProtocolError) or ended:
        return "the connection broke"
    if isinstance(inner, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({inner.verify_message})"
    return str(error)
