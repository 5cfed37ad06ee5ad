"""The websockets under /ws/v1/. A socket is open only for as long as its session or token is good."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import parse_qs

import msgspec
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest, parse_cookie
from django.http.request import split_domain_port, validate_host

from dashboard import connections
from dashboard.access import find_token
from dashboard.feeds.bus import FEEDS
from dashboard.feeds.mirror import Subscription

log = logging.getLogger(__name__)

RECHECK_SECONDS = 3.0
NOT_UNDERSTOOD, SIGNED_OUT, FAILED = 4400, 4401, 4500


class _Ack(msgspec.Struct):
    ack: int


def is_signed_in(headers: dict[str, str]) -> bool:
    if "authorization" in headers:
        return find_token(headers["authorization"]) is not None
    # Any site can open a socket with our cookies; the browser tells us which site it was.
    host = headers.get("host", "")
    if not validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS):
        return False
    if headers.get("origin") not in (f"http://{host}", f"https://{host}"):
        return False
    request = HttpRequest()
    session_key = parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME)
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(session_key)
    return auth.get_user(request).is_authenticated


class FeedConsumer(AsyncWebsocketConsumer):  # type: ignore[misc]
    subscription: Subscription | None = None
    tasks: tuple[asyncio.Task[None], ...] = ()

    async def connect(self) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in self.scope["headers"]}
        allowed = partial(database_sync_to_async(is_signed_in), headers)
        feed = self.scope["path"].removeprefix("/ws/v1/").removesuffix("/")
        query = parse_qs(self.scope["query_string"].decode("latin-1"))
        if feed not in FEEDS or "at" in query or not await allowed():
            await self.close()
            return
        await self.accept()
        outbox: asyncio.Queue[str] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def post(text: str) -> None:
            loop.call_soon_threadsafe(outbox.put_nowait, text)

        self.subscription = connections.hub().subscribe(feed, query.get("key", [""])[0], post)
        self.tasks = (asyncio.create_task(self._deliver(outbox)), asyncio.create_task(self._guard(allowed)))

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        try:
            seq = msgspec.json.decode(text_data or bytes_data or "", type=_Ack).ack
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            await self.close(NOT_UNDERSTOOD, 'a client sends only {"ack": SEQ}')
            return
        if self.subscription:
            connections.hub().acknowledge(self.subscription, seq)

    async def __call__(self, *args: Any) -> None:
        try:
            await super().__call__(*args)
        finally:  # `disconnect` is not called when the server cancels us
            self._leave()

    def _leave(self) -> None:
        if subscription := self.subscription:
            self.subscription = None
            connections.hub().unsubscribe(subscription)
        for task in self.tasks:
            task.cancel()

    async def _deliver(self, outbox: asyncio.Queue[str]) -> None:
        try:
            while True:
                await self.send(text_data=await outbox.get())
        except Exception as error:  # left open, the socket would look like a quiet cluster
            log.warning("cannot send on %s: %s", self.scope["path"], error)
            await self.close(FAILED, "cannot send")
            self._leave()

    async def _guard(self, allowed: Callable[[], Any]) -> None:
        try:
            while True:
                await asyncio.sleep(RECHECK_SECONDS)
                if not await allowed():
                    await self.close(SIGNED_OUT, "signed out")
                    break
        except Exception:  # a check that cannot be made has not passed
            await self.close(FAILED, "cannot check the login")
        self._leave()


sockets = FeedConsumer.as_asgi()
