"""The websockets under /ws/v1/. A socket is open only for as long as its session or token is good."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from channels.consumer import get_handler_name
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer

from controllers.actions.outcome import Refused
from dashboard.auth.access import Rights
from dashboard.core import connections
from dashboard.feeds.hub import HEARTBEAT_SECONDS
from dashboard.feeds.mirror import Subscription
from dashboard.feeds.registry import all_feeds
from dashboard.feeds.sockets import FAILED, SocketCredentials, SocketRequest, headers_of, permitted, socket_manager
from dashboard.rewind.playback import Playback, parse_speed, parse_time

log = logging.getLogger(__name__)

# Close codes.
NOT_UNDERSTOOD = 4400
TOO_MANY = 4429

PLAYBACK_SECONDS = 0.25


class _Ack(msgspec.Struct):
    ack: int


class FeedConsumer(AsyncWebsocketConsumer):  # type: ignore[misc]
    rights = Rights()  # the SocketManager keeps them up to date
    subscription: Subscription | None = None
    playing: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        feed = self.scope["path"].removeprefix("/ws/v1/").removesuffix("/")
        query = dict(parse_qsl(self.scope["query_string"].decode("latin-1")))
        credentials = SocketCredentials.of(headers_of(self.scope), only=query.get("as", ""))
        request = SocketRequest(credentials, feed, "at" in query)
        key = query.get("key", "")
        brief = query.get("brief", "").lower() in ("1", "true")
        try:
            past = (parse_time(query["at"]), parse_speed(query.get("speed", "0"))) if request.past else None
        except Refused:
            feed = past = None
        if feed not in all_feeds() or not (allowed := await database_sync_to_async(permitted)([request])):
            await self.close()
            return
        self.rights = allowed[request]
        await self.accept()
        if not socket_manager().join(self, request):
            await self.close(TOO_MANY, "too many sockets")
        elif past:
            self.playing = asyncio.create_task(self._play(feed, key, brief, *past))
        else:
            send = partial(socket_manager().post, self)
            self.subscription = connections.hub().subscribe(feed, key, send, self._reads_logs, brief)

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        try:
            seq = msgspec.json.decode(text_data or bytes_data or "", type=_Ack).ack
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            await self.end(NOT_UNDERSTOOD, 'a client sends only {"ack": SEQ}')
            return
        if self.subscription and self.playing:
            self.subscription.acknowledge(seq)
        elif self.subscription:
            connections.hub().acknowledge(self.subscription, seq)

    async def dispatch(self, message: dict[str, Any]) -> None:
        """Channels's own version switches to the database's thread for every message, which acks do not need."""
        await getattr(self, get_handler_name(message))(message)

    async def __call__(self, *args: Any) -> None:
        try:
            await super().__call__(*args)
        finally:  # `disconnect` is not called when the server cancels us
            self._leave()

    def update_rights(self, rights: Rights) -> None:
        self.rights = rights

    async def deliver(self, text: str) -> None:
        await self.send(text_data=text)

    async def end(self, code: int, reason: str) -> None:
        with suppress(Exception):  # it may have gone meanwhile
            await self.close(code, reason)
        self._leave()

    def _reads_logs(self, namespace: str) -> bool:
        return self.rights.reads_logs_in(namespace)

    def _leave(self) -> None:
        socket_manager().leave(self)
        subscription = self.subscription
        self.subscription = None
        if self.playing:
            self.playing.cancel()
        elif subscription:
            connections.hub().unsubscribe(subscription)

    async def _play(self, feed: str, key: str, brief: bool, at: float, speed: float) -> None:
        """Send the feed as it was recorded from `at` onwards, at `speed` recorded seconds a second."""
        playback = Playback(feed)
        read = database_sync_to_async(playback.read)
        began = heartbeat_at = time.monotonic()
        try:
            playback.show(await read(at))
            send = partial(socket_manager().post, self)
            self.subscription = Subscription(playback.mirror.view(key, brief), send, self._reads_logs)
            while True:
                await asyncio.sleep(PLAYBACK_SECONDS if speed else HEARTBEAT_SECONDS)
                now = time.monotonic()
                if playback.show(await read(at + speed * (now - began))) or now - heartbeat_at >= HEARTBEAT_SECONDS:
                    heartbeat_at = now
                    playback.mirror.send_heartbeat()
        except Exception as error:
            log.warning("cannot play %s: %s", feed, error)
            await self.end(FAILED, "cannot read the record")


sockets = FeedConsumer.as_asgi()
