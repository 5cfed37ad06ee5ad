"""Websockets to the API server, with the credentials, trust and proxy of the usual connection."""

import asyncio
import os
import ssl
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlencode

from websockets import InvalidStatus, Subprotocol, WebSocketException
from websockets.asyncio.client import ClientConnection, connect

from controllers.kube import upstream
from controllers.kube.connection import Connection, refusal
from controllers.kube.credentials import Credentials
from controllers.kube.errors import ApiError, Unreachable
from controllers.kube.tls import tls_context

T = TypeVar("T")

OPEN_SECONDS = 30.0
CLOSE_SECONDS = 5.0
QUEUED_MESSAGES = 4  # then the socket is no longer read, which holds the sender back

# The event loop's own pool also resolves names, and an API server that hangs would fill it.
_requests = ThreadPoolExecutor(8, "streaming")


async def in_thread(request: Callable[[], T]) -> T:
    """Make requests of the usual client, which blocks, from an event loop."""
    return await asyncio.get_running_loop().run_in_executor(_requests, request)


class Dial(connect):
    """Opens a websocket to exactly this http or https URL. It raises what `DIAL_ERRORS` lists."""

    def __init__(self, url: str, headers: Iterable[tuple[str, str]], **options: Any) -> None:
        super().__init__(
            "ws" + url.removeprefix("http"),
            additional_headers=list(headers),
            user_agent_header="gpucloud",
            compression=None,
            open_timeout=OPEN_SECONDS,
            close_timeout=CLOSE_SECONDS,
            max_queue=QUEUED_MESSAGES,
            **options,
        )

    def process_redirect(self, exc: Exception) -> Exception:
        return exc


DIAL_ERRORS = (OSError, WebSocketException, ImportError)  # the last for a SOCKS proxy, which needs python-socks


def dial_failure(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error) or "the connection broke"


async def open_websocket(
    connection: Connection, path: str, query: Sequence[tuple[str, str]], subprotocol: str
) -> ClientConnection:
    """Raises KubeError as any request does, and likewise tries a 401 once more. The socket sends no pings itself."""
    target = f"{path}?{urlencode(query)}"
    used = await in_thread(lambda: connection.fresh_credentials(OPEN_SECONDS))
    try:
        return await _open(used, target, subprotocol)
    except ApiError as error:
        if error.code != 401:
            raise
    renewed = await in_thread(lambda: connection.fresh_credentials(OPEN_SECONDS, refused=used))
    return await _open(renewed, target, subprotocol)


async def _open(credentials: Credentials, target: str, subprotocol: str) -> ClientConnection:
    given = credentials.configuration
    direct = not given.proxy or upstream.module("client.rest").should_bypass_proxies(given.host, given.no_proxy or "")
    options: dict[str, Any] = {"proxy": None if direct else given.proxy}
    if credentials.server.startswith("https:"):
        options["ssl"] = await in_thread(lambda: tls_context(credentials))
        options |= {"server_hostname": given.tls_server_name} if given.tls_server_name else {}
    url = credentials.server + target
    try:
        return await Dial(
            url, credentials.headers, subprotocols=[Subprotocol(subprotocol)], ping_interval=None, **options
        )
    except InvalidStatus as error:
        raise refusal(error.response.status_code, bytes(error.response.body)) from None
    except DIAL_ERRORS as error:
        raise Unreachable(f"cannot reach the API server at {credentials.server}: {dial_failure(error)}") from error
