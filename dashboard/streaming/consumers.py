"""The websockets /ws/v1/jobs/NAMESPACE/NAME/exec and /port-forward. Each is one session.

It is plain ASGI, since a session is one coroutine from start to end. Its messages are always taken from Daphne's queue
at once, because that queue has no limit. The multiplexer's windows bound what is kept of them.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import msgspec
from autobahn.exception import Disconnected
from channels.db import database_sync_to_async
from django.conf import settings

from controllers.actions.outcome import Refused
from controllers.api.gpujob import GpuJob
from controllers.kube.websocket import in_thread
from controllers.streaming.channels import race
from controllers.streaming.messages import EXEC, SOCKET_PATH, End, ExecRequest, ForwardRequest, Ready
from controllers.streaming.multiplexer import broken
from controllers.streaming.pod_streams import Worker
from dashboard.auth import displays
from dashboard.auth.access import Rights
from dashboard.auth.throttling import rate_limiter
from dashboard.core import database
from dashboard.core.actions import kube_client
from dashboard.core.audit import Actor
from dashboard.core.worker_calls import NO_ANSWER
from dashboard.feeds.sockets import SIGNED_OUT, Login, SocketCredentials, SocketRequest, headers_of, socket_manager
from dashboard.streaming import access
from dashboard.streaming.audit import SessionAudit
from dashboard.streaming.limits import TOO_MANY, session_slot
from dashboard.streaming.relay import Relay

log = logging.getLogger(__name__)

Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Coroutine[Any, Any, None]]

REQUEST_SECONDS = 10.0
# Daphne drops a connection a second after it closes it, with whatever is still unsent. So the client closes first.
FAREWELL_SECONDS = 30.0
TURNED_AWAY_SECONDS = 1.0  # no limit counts such a socket, so it may not linger
MOST_CAUSE_LENGTH = 2000
OK = 200


async def serve(scope: Event, receive: Receive, send: Send) -> None:
    await receive()
    credentials = SocketCredentials.of(headers_of(scope), only=displays.AS_USER)
    login = await database_sync_to_async(credentials.login)()
    if not (login and (path := SOCKET_PATH.fullmatch(scope["path"]))):
        await send({"type": "websocket.close"})
        return
    await send({"type": "websocket.accept"})
    session = StreamingSession(login, path["action"], path["key"], send)
    try:
        await session.run(credentials, receive)
    finally:
        socket_manager().leave(session)


class StreamingSession:
    def __init__(self, login: Login, action: str, key: str, send: Send) -> None:
        self._login = login
        self._action = action
        self._key = key
        self._send = send
        self._relay = Relay(self._transmit)
        self._request: asyncio.Future[str] = asyncio.Future()
        self._endings: asyncio.Queue[Refused] = asyncio.Queue(1)  # the first reason to stop
        self._stopping = False
        self._audit: SessionAudit | None = None
        self._job: GpuJob | None = None

    async def run(self, credentials: SocketCredentials, receive: Receive) -> None:
        reader = asyncio.create_task(self._read(receive))
        try:
            ending = await self._audited(credentials)
            said = End(str(ending)[:MOST_CAUSE_LENGTH], ending.code) if ending.code != OK else End()
            patience = FAREWELL_SECONDS if self in socket_manager().sockets else TURNED_AWAY_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._say(said)
                    await reader
            await race(self._send({"type": "websocket.close"}), asyncio.sleep(1))  # a send waits for a stalled client
        finally:
            reader.cancel()

    # What the SocketManager calls.

    def update_rights(self, rights: Rights) -> None:
        self._login = self._login._replace(rights=rights)
        try:
            if self._job:
                access.require_rights(self._login.user, rights, self._job)
        except Refused as refused:
            self._stop(refused)

    async def deliver(self, text: str) -> None:
        await self._send_event({"text": text})

    async def end(self, code: int, reason: str) -> None:
        self._stop(Refused(reason, 401) if code == SIGNED_OUT else Refused(f"the console {reason}", NO_ANSWER))

    async def _audited(self, credentials: SocketCredentials) -> Refused:
        """Hold the session. Every ending is a Refused, with the code 200 if nothing went wrong."""
        ending = Refused("the console has stopped", NO_ANSWER)
        try:
            await race(self._raise_when_stopped(), self._hold(credentials))
        except Refused as refused:
            ending = refused
        except database.FAILURES as error:
            ending = Refused(await database_sync_to_async(database.explain)(error), NO_ANSWER)
        except Exception:
            log.exception("%s of %s failed", self._action, self._key)
            ending = Refused("the console failed; its log says why", 500)
        finally:
            self._stopping = True
            try:
                if self._audit:
                    await self._audit.ended(ending, dict(self._relay.figures))
            except database.FAILURES:
                log.exception("cannot audit the end of %s of %s", self._action, self._key)
        return ending

    async def _hold(self, credentials: SocketCredentials) -> None:
        user, token, _ = self._login
        if not rate_limiter.allows(f"user {user.pk}", settings.REQUESTS_A_SECOND):
            raise Refused(f"more than {settings.REQUESTS_A_SECOND:g} requests a second", TOO_MANY)
        if not socket_manager().join(self, SocketRequest(credentials)):
            raise Refused("too many sockets", TOO_MANY)
        request = await self._await_request()
        self._audit = audit = SessionAudit(Actor.of(user.username, token), self._action, self._key, request)
        await audit.begin()
        with session_slot(user.pk):
            worker = await in_thread(lambda: access.permitted_worker(self._login, self._key, request.rank))
            self._job = worker.job
            if isinstance(request, ExecRequest):
                await self._execute(worker, request, audit)
            else:
                self._relay.allow(request.ports)
                await self._ready(worker, audit)
                await self._relay.forward(worker, user.pk)

    async def _await_request(self) -> ExecRequest | ForwardRequest:
        try:
            text = await asyncio.wait_for(self._request, REQUEST_SECONDS)
            if self._action == EXEC:
                return msgspec.json.decode(text, type=ExecRequest)
            return msgspec.json.decode(text, type=ForwardRequest)
        except TimeoutError:
            raise Refused(f"no request came within {REQUEST_SECONDS:g} s") from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise Refused(f"the request is not valid: {error}") from None

    async def _execute(self, worker: Worker, request: ExecRequest, audit: SessionAudit) -> None:
        with kube_client():
            pod = await worker.execute(request)
        try:
            await self._ready(worker, audit)
            self._stop(Refused(f"the command exited with {await self._relay.run_command(pod)}", OK))
            await asyncio.Future()  # until the stop cancels us; the client leaves now, and that is not the cause
        finally:
            await pod.close()

    async def _ready(self, worker: Worker, audit: SessionAudit) -> None:
        await audit.opened(worker)
        await self._say(Ready(worker.pod.key))

    async def _read(self, receive: Receive) -> None:
        while (event := await receive())["type"] == "websocket.receive":
            if self._stopping:
                continue
            try:
                if event.get("bytes") is not None:
                    self._relay.take(event["bytes"])
                elif self._request.done():
                    raise broken("a session takes one request")
                else:
                    self._request.set_result(event["text"])
            except Refused as refused:
                self._stop(refused)
        self._stop(Refused("the client has left", OK))

    def _stop(self, ending: Refused) -> None:
        if not self._stopping:
            self._stopping = True
            self._endings.put_nowait(ending)

    async def _raise_when_stopped(self) -> None:
        raise await self._endings.get()

    async def _say(self, message: Ready | End) -> None:
        await self.deliver(msgspec.json.encode(message).decode())

    async def _transmit(self, message: bytes) -> None:
        await self._send_event({"bytes": message})

    async def _send_event(self, content: Event) -> None:
        with suppress(Disconnected):  # it has begun to close, and the reader is about to hear of it
            await self._send({"type": "websocket.send", **content})
