import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from controllers.actions.outcome import Refused
from controllers.streaming.multiplexer import HEADER, Kind
from dashboard.streaming.relay import MOST_UNSENT_CLOSES, Relay


@pytest.mark.parametrize("reads", [True, False])
def test_only_a_client_that_reads_may_go_on_opening_connections(reads, monkeypatch):
    monkeypatch.setattr("dashboard.streaming.relay.kube_client", nullcontext)

    async def refuse(_port):
        raise Refused("connection refused", 502)

    async def open_many():
        answers = asyncio.Queue()

        async def transmit(message):
            answers.put_nowait(message)
            if not reads:
                await asyncio.Future()

        relay = Relay(transmit)
        relay.allow([80])
        forward = asyncio.create_task(relay.forward(SimpleNamespace(connect=refuse, watch=asyncio.Event().wait), 1))
        try:
            for number in range(1, 2 * MOST_UNSENT_CLOSES):
                relay.take(HEADER.pack(Kind.OPEN, number, 80))
                assert await answers.get() == HEADER.pack(Kind.CLOSE, number, 0) + b"connection refused"
        finally:
            forward.cancel()

    with nullcontext() if reads else pytest.raises(Refused, match="does not read the answers"):
        asyncio.run(open_many())
