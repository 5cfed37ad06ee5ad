import asyncio
import random

import pytest

from controllers.actions.outcome import Refused
from controllers.streaming.multiplexer import HEADER, MESSAGE_COST, WINDOW_BYTES, Kind, Multiplexer


def joined():
    """Two ends, each of which gets at once what the other sends."""

    def to(number):
        async def transmit(message):
            ends[number].dispatch(message)
            await asyncio.sleep(0)

        return transmit

    ends = [Multiplexer(to(1)), Multiplexer(to(0))]
    return ends


async def all_of(stream):
    data = bytearray()
    while message := await stream.receive():
        data += message[1]
    return data


@pytest.mark.parametrize("seed", range(3))
def test_streams_arrive_whole_and_in_order_while_another_is_never_read(seed):
    chance = random.Random(seed)
    sent = {number: [chance.randbytes(chance.choice((1, 900, 70_000))) for _ in range(40)] for number in (1, 2, 3)}

    async def send(stream, pieces):
        for piece in pieces:
            await stream.send(1, piece)
        await stream.signal(Kind.CLOSE)

    async def run():
        near, far = joined()
        unread = far.add(9)
        stalled = asyncio.create_task(send(near.add(9), [bytes(2 * WINDOW_BYTES)]))
        readers = asyncio.gather(*(all_of(far.add(number)) for number in sent))
        await asyncio.gather(*(send(near.add(number), pieces) for number, pieces in sent.items()))
        assert await readers == [b"".join(pieces) for pieces in sent.values()]
        assert not stalled.done()
        unread.end(None)
        assert WINDOW_BYTES / 2 < len(await all_of(unread)) <= WINDOW_BYTES

    asyncio.run(run())


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([HEADER.pack(Kind.DATA, 1, 0) + bytes(60_000)] * 5, "more than 256 KiB ahead"),
        ([HEADER.pack(Kind.DATA, 1, 0)] * (WINDOW_BYTES // MESSAGE_COST + 1), "more than 256 KiB ahead"),
        ([HEADER.pack(Kind.CREDIT, 1, 1)], "credit for data that was not sent"),
        ([HEADER.pack(Kind.DATA, 1, 256)], "no known kind"),
        ([HEADER.pack(9, 1, 0)], "no known kind"),
        ([b"\1"], "too short"),
    ],
)
def test_an_end_that_ignores_the_rules_is_stopped(messages, cause):
    near, _ = joined()
    near.add(1)
    for message in messages[:-1]:
        near.dispatch(message)
    with pytest.raises(Refused, match=cause):
        near.dispatch(messages[-1])


def test_what_arrived_before_a_failure_is_received_first_and_a_waiting_sender_is_released():
    async def run():
        near, far = joined()
        ours, theirs = near.add(1), far.add(1)
        await theirs.send(2, b"last words")
        sender = asyncio.create_task(ours.send(0, bytes(2 * WINDOW_BYTES)))
        await asyncio.sleep(0)
        near.fail(Refused("revoked"))
        await sender
        assert await ours.receive() == (2, b"last words")
        with pytest.raises(Refused, match="revoked"):
            await ours.receive()
        with pytest.raises(Refused, match="revoked"):
            near.add(2)

    asyncio.run(run())
