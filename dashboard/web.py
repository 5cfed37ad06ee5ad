"""Daphne, with our limits and with compressed sockets: `python -m dashboard.web DAPHNE'S ARGUMENTS`.

By itself Daphne spools a body of any size to disk, and then copies all of it into memory in 8 KiB messages.
`--bind=*` listens on every address of both IP families.
"""

import asyncio
import json
import sys
import zlib
from functools import lru_cache
from io import BytesIO
from typing import Any
from urllib.parse import unquote

from autobahn.websocket.compress import PerMessageDeflateOffer, PerMessageDeflateOfferAccept
from daphne.cli import CommandLineInterface
from daphne.http_protocol import WebRequest
from daphne.server import Server
from daphne.ws_protocol import WebSocketProtocol

from controllers.sdk.gpucloud_artifacts import MOST_CHUNK_BYTES
from controllers.streaming.messages import MOST_MESSAGE_BYTES, SOCKET_PATH
from dashboard.core.addresses import ALL_INTERFACES, bind_address
from dashboard.core.errors import too_large

SOCKET_BYTES = 2**20  # read or written at a time; Twisted's own sizes cost a turn of the loop for every 64 KiB
# Daphne holds our own messages to the first limit too, and at its default of 1 MiB drops a large fleet's snapshot.
# The second binds only the clients of feeds, which send nothing but acknowledgements.
MESSAGE_BYTES = 64 * 2**20
FRAME_BYTES = 4096
DEFAULTS = (
    "--verbosity=0",  # an access log would hold login links
    "--websocket_timeout=-1",  # by default every socket is closed after a day
    "--websocket_connect_timeout=30",  # a handshake checks the login, and may wait for the database
    f"--websocket-max-message-size={MESSAGE_BYTES}",
    f"--websocket-max-frame-size={FRAME_BYTES}",
)


class BoundedRequest(WebRequest):  # type: ignore[misc]
    arrived = 0

    def gotLength(self, length: int | None) -> None:
        self.content = BytesIO()
        self.transport.bufferSize = self.transport.SEND_LIMIT = SOCKET_BYTES

    def handleContentChunk(self, data: bytes) -> None:
        # The rest is read and dropped, because a client that is still sending would not see a refusal.
        self.arrived += len(data)
        if self.arrived <= MOST_CHUNK_BYTES:
            self.content.write(data)

    def process(self) -> None:
        if self.arrived <= MOST_CHUNK_BYTES:
            super().process()
            return
        self.setResponseCode(413)
        self.setHeader("Content-Type", "application/json")
        self.write(json.dumps({"error": too_large(MOST_CHUNK_BYTES)}).encode())
        self.finish()


class Backpressure:
    """A Twisted producer, which notes whether its transport's buffer has room. Daphne would fill it without end."""

    def __init__(self) -> None:
        self.room = asyncio.Event()
        self.room.set()
        self.pauseProducing = self.room.clear
        self.resumeProducing = self.stopProducing = self.room.set


class SharedDeflate(WebSocketProtocol):  # type: ignore[misc]
    """Compresses each message on its own, so that one result serves every socket and none keeps a compressor."""

    def serverSend(self, content: str | bytes, binary: bool = False) -> None:
        if binary or self._perMessageCompress is None or self.state != self.STATE_OPEN:
            super().serverSend(content, binary)
        else:
            self.sendFrame(opcode=1, payload=_deflated(content), rsv=4)


class BoundedSocket(SharedDeflate):
    """Gives the sockets of exec and port-forward, which carry data both ways, their own limits and no compression."""

    backpressure: Backpressure | None = None

    def onConnect(self, request: Any) -> Any:
        if SOCKET_PATH.fullmatch(unquote(request.path)):
            self.maxFramePayloadSize = self.maxMessagePayloadSize = MOST_MESSAGE_BYTES
            self.perMessageCompressionAccept = lambda _offers: None
            self.backpressure = Backpressure()
            self.unregisterProducer()  # the HTTP connection that this one was
            self.registerProducer(self.backpressure, True)
        return super().onConnect(request)

    def handle_reply(self, message: dict[str, Any]) -> None:
        """Daphne's own leaves out the reason for closing."""
        if message.get("type") == "websocket.close" and message.get("reason") and self.state == self.STATE_OPEN:
            self.sendClose(code=message.get("code", 1000), reason=message["reason"])
        else:
            super().handle_reply(message)

    def onClose(self, *how: Any) -> None:
        if self.backpressure:
            self.backpressure.room.set()
        super().onClose(*how)


@lru_cache(maxsize=8)
def _deflated(text: str) -> bytes:
    compressor = zlib.compressobj(3, wbits=-15)
    return (compressor.compress(text.encode()) + compressor.flush(zlib.Z_SYNC_FLUSH))[:-4]  # as RFC 7692 has it


def _accept_deflate(offers: list[Any]) -> Any:
    for offer in offers:
        if isinstance(offer, PerMessageDeflateOffer) and offer.request_max_window_bits in (0, 15):
            return PerMessageDeflateOfferAccept(offer, max_message_size=FRAME_BYTES)
    return None


class BoundedServer(Server):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, request_buffer_size=MOST_CHUNK_BYTES + 1, ready_callable=self._bound)

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        await super().handle_reply(protocol, message)
        if isinstance(protocol, BoundedSocket) and protocol.backpressure:
            await protocol.backpressure.room.wait()

    def _bound(self) -> None:
        self.ws_factory.protocol = BoundedSocket
        self.ws_factory.setProtocolOptions(perMessageCompressionAccept=_accept_deflate, allowNullOrigin=True)
        build = self.http_factory.buildProtocol

        def build_bounded(address: object) -> Any:
            protocol = build(address)
            protocol.requestFactory = BoundedRequest
            return protocol

        self.http_factory.buildProtocol = build_bounded


class Command(CommandLineInterface):  # type: ignore[misc]
    server_class = BoundedServer


if __name__ == "__main__":
    given = [
        f"--bind={bind_address(ALL_INTERFACES)}" if word == f"--bind={ALL_INTERFACES}" else word
        for word in sys.argv[1:]
    ]
    Command().run([*DEFAULTS, *given])
