"""Who may hold a websocket, and what a process's sockets share: one send queue and one periodic check of logins."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from channels.db import database_sync_to_async
from django.conf import settings
from django.contrib import auth
from django.contrib.auth.models import User
from django.http import HttpRequest, parse_cookie
from django.http.request import split_domain_port, validate_host

from dashboard.auth import displays
from dashboard.auth.access import Rights, find_token, rights_of
from dashboard.models import Display, Token, digest

log = logging.getLogger(__name__)

RECHECK_SECONDS = 3.0
MOST_PLAYBACKS = 64
SENDS_A_TURN = 200  # then the event loop gets a turn
# Close codes.
SIGNED_OUT = 4401
FAILED = 4500

LOG_IN_AGAIN = "the login has expired or has been revoked; log in again"


class Login(NamedTuple):
    user: User
    token: Token | None  # None for a browser
    rights: Rights


def headers_of(scope: Mapping[str, Any]) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


class SocketCredentials(NamedTuple):
    authorization: str = ""
    session: str = ""
    display: str = ""  # its token's digest

    @classmethod
    def of(cls, headers: Mapping[str, str], only: str = "") -> "SocketCredentials":
        """`only` is the query's `as`, which chooses between a user's cookie and a display's."""
        authorization = headers.get("authorization")
        cookies = parse_cookie(headers.get("cookie", ""))
        # Any site can open a socket with our cookies; the browser tells us which site it was.
        host = headers.get("host", "")
        known = validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
        if authorization is None and not (known and headers.get("origin") in (f"http://{host}", f"https://{host}")):
            return cls()
        if only in (displays.AS_USER, displays.AS_DISPLAY):
            cookies.pop(displays.COOKIE if only == displays.AS_USER else settings.SESSION_COOKIE_NAME, None)
        secret = displays.secret_in(authorization, cookies)
        session = cookies.get(settings.SESSION_COOKIE_NAME, "") if authorization is None else ""
        return cls("" if secret else authorization or "", session, digest(secret) if secret else "")

    def login(self) -> Login | None:
        """The user whom these credentials identify, or None if they identify no user."""
        if not self.session:
            token = find_token(self.authorization) if self.authorization else None
            return Login(token.user, token, rights_of(token.user)) if token else None
        request = HttpRequest()
        request.session = import_module(settings.SESSION_ENGINE).SessionStore(self.session)
        user = auth.get_user(request)
        return Login(user, None, rights_of(user)) if isinstance(user, User) else None


class SocketRequest(NamedTuple):
    credentials: SocketCredentials
    feed: str = ""  # none for exec and port-forward
    past: bool = False  # whether it asks for a playback


def permitted(requests: Collection[SocketRequest]) -> dict[SocketRequest, Rights]:
    """The requests that are allowed, with their rights. Each login is looked up once, and all displays in one query."""
    logins = {request.credentials for request in requests}
    user_rights = {login: found.rights for login in logins if (found := login.login())}
    digests = {login.display for login in logins} - {""}
    by_digest = {display.digest: display for display in Display.objects.filter(digest__in=digests)}
    allowed = {}
    for request in requests:
        display = by_digest.get(request.credentials.display)
        if request.credentials in user_rights:
            allowed[request] = user_rights[request.credentials]
        elif display and request.feed and not request.past and display.reads(request.feed):
            allowed[request] = Rights()
    return allowed


class Socket(Protocol):
    def update_rights(self, rights: Rights) -> None: ...

    async def deliver(self, text: str) -> None: ...

    async def end(self, code: int, reason: str) -> None: ...


class SocketManager:
    """The open sockets of one event loop. Only `post` may be called from another thread."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.sockets: dict[Socket, SocketRequest] = {}
        self._counts: Counter[object] = Counter()
        self._send_queue: deque[tuple[Socket, str]] = deque()
        self._wake = asyncio.Event()
        self._woken = False
        self._tasks = (asyncio.create_task(self._deliver()), asyncio.create_task(self._recheck_logins()))

    def join(self, socket: Socket, request: SocketRequest) -> bool:
        """Add a socket, unless that would pass a limit. One login may hold half, so that it cannot shut others out."""
        most = settings.MOST_SOCKETS
        counts = self._counts
        if (
            len(self.sockets) >= most
            or counts[request.credentials] >= most / 2
            or (request.past and counts["past"] >= MOST_PLAYBACKS)
        ):
            return False
        self.sockets[socket] = request
        counts.update({request.credentials: 1, "past": request.past})
        return True

    def leave(self, socket: Socket) -> None:
        if request := self.sockets.pop(socket, None):
            self._counts.subtract({request.credentials: 1, "past": request.past})
            if not self._counts[request.credentials]:
                del self._counts[request.credentials]

    def post(self, socket: Socket, text: str) -> None:
        self._send_queue.append((socket, text))
        if not self._woken:
            self._woken = True
            self.loop.call_soon_threadsafe(self._wake.set)

    async def _deliver(self) -> None:
        """Daphne's `send` never waits for a client, so one that has stalled holds up no other."""
        while await self._wake.wait():
            self._wake.clear()
            self._woken = False
            sent = 0
            while self._send_queue:
                socket, text = self._send_queue.popleft()
                try:
                    if socket in self.sockets:
                        await socket.deliver(text)
                except Exception as error:  # left open, the socket would look like a quiet cluster
                    log.warning("cannot send on a socket: %s", error)
                    await socket.end(FAILED, "cannot send")
                sent += 1
                if sent % SENDS_A_TURN == 0:
                    await asyncio.sleep(0)

    async def _recheck_logins(self) -> None:
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            if sockets := dict(self.sockets):
                ending = (SIGNED_OUT, LOG_IN_AGAIN)
                try:
                    allowed = await database_sync_to_async(permitted)(set(sockets.values()))
                except Exception:  # a check that cannot be made has not passed
                    allowed = {}
                    ending = (FAILED, "cannot check the login")
                for socket, request in sockets.items():
                    if request in allowed:
                        socket.update_rights(allowed[request])
                    else:
                        await socket.end(*ending)


_current: list[SocketManager] = []


def socket_manager() -> SocketManager:
    if not (_current and _current[0].loop is asyncio.get_running_loop()):
        _current[:] = [SocketManager()]
    return _current[0]


def open_sockets() -> int:
    return sum(len(each.sockets) for each in _current)
