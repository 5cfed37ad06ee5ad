"""From the bytes of a response to whole, new lines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.kube.clock import parse_timestamp
from controllers.kube.polled_stream import ChunkDecoder
from controllers.logs.lines import GAP, LINE_BYTES, NANOS, NOTICE, Cursor, LineAssembler, lines_of, nanos, time_span
from tests.logs.support import START, stamped, texts


def in_pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def cursor_after(text):
    lines = LineAssembler(Cursor())
    lines.feed(text)
    return lines.cursor


@given(st.lists(st.binary(min_size=1, max_size=40), max_size=6), st.integers(1, 50))
def test_chunks_are_decoded_wherever_the_reads_divide_them(chunks, size):
    coded = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)
    decoder = ChunkDecoder()
    assert b"".join(map(decoder.feed, in_pieces(coded, size))) == b"".join(chunks)
    assert not decoder.finished
    assert (decoder.feed(b"0\r\n\r\n"), decoder.finished) == (b"", True)


@pytest.mark.parametrize(
    ("stamp", "expected"),
    [
        (b"1970-01-01T00:00:01.000000007Z", NANOS + 7),
        (b"1970-01-01T02:00:01.500000000+02:00", NANOS * 3 // 2),
        (b"1970-01-01T00:00:01Z", NANOS),
        (b"1970-13-01T00:00:01Z", 0),
    ],
)
def test_a_stamp_is_read_in_its_nodes_time_zone(stamp, expected):
    assert nanos(stamp) == expected


@given(st.lists(st.sampled_from([0, 0, 0.001, 0.4, 1.5]), min_size=1, max_size=12), st.data())
def test_a_second_reader_goes_on_with_no_gap_and_no_repeat(steps, data):
    lines = [(sum(steps[: number + 1]), f"line {number}") for number in range(len(steps))]
    whole = stamped(*lines)
    first = LineAssembler(Cursor())
    got = first.feed(whole[: data.draw(st.integers(0, len(whole)))])
    since = parse_timestamp(first.cursor.since_time) - START // NANOS
    second = LineAssembler(first.cursor)
    again = stamped(*(line for line in lines if line[0] >= since))
    assert got + b"".join(map(second.feed, in_pieces(again, data.draw(st.integers(1, 200))))) == whole


def test_lines_of_stdout_and_stderr_that_are_out_of_order_are_neither_repeated_nor_lost():
    lines = [(5.002, "err"), (5.001, "out"), (5.0015, "out again"), (5.003, "last")]
    assert texts(LineAssembler(cursor_after(stamped(*lines[:2]))).feed(stamped(*lines))) == ["out again", "last"]


def test_the_span_of_lines_is_right_when_their_nodes_time_zone_goes_back():
    stamps = [b"2027-10-31T02:59:59.000000000+02:00", b"2027-10-31T02:00:01.000000000+01:00"]
    assert time_span(b"".join(stamp + b" a\n" for stamp in stamps)) == tuple(map(nanos, stamps))


def test_a_rotation_while_nobody_followed_leaves_a_notice():
    resumed = LineAssembler(cursor_after(stamped((1, "old"))))
    assert texts(resumed.feed(stamped((9, "new")))) == [(NOTICE + GAP).decode(), "new"]


def test_a_line_of_100_mb_keeps_its_two_ends_and_costs_no_more_than_they_do():
    lines = LineAssembler(Cursor())
    pieces = [stamped((0, "first"))[:-1], *[b"x" * 10**6] * 100, b"last\n" + stamped((1, "next"))]
    long, after = texts(b"".join(map(lines.feed, pieces)))
    assert (long[:6], long[-5:], after) == ("firstx", "xlast", "next")
    assert "[gpucloud left out 99,934,504 bytes]" in long
    assert len(long) < LINE_BYTES + 50


def test_binary_output_is_kept_as_it_is():
    binary = bytes(range(256)).replace(b"\n", b"")
    text = LineAssembler(Cursor()).feed(stamped((0, ""))[:-1] + binary + b"\n")
    assert [line.text for line in lines_of(text, 0)] == [binary]


def test_a_kubelets_own_error_is_not_taken_for_the_jobs_output():
    lines = LineAssembler(Cursor())
    text = lines.feed(stamped((0, "a")) + b"failed to create fsnotify watcher: too many open files") + lines.finish()
    assert (texts(text), lines.complaint) == (["a"], "failed to create fsnotify watcher: too many open files")
