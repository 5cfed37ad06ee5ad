"""What the viewer shows: merged, folded, searched, paged and safe."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.logs import saved
from controllers.logs.lines import time_span
from controllers.logs.rows import ROW_CHARACTERS, displayed, last_page
from controllers.logs.saved import LineFilter, SavedSegment, newest_first
from controllers.logs.segments import Block
from tests.logs.support import stamped


def segments_of(*lines):
    """A segment for each line, which is its seconds, its rank and its text."""
    blocks = [Block(number, rank, stamped((at, text))) for number, (at, rank, text) in enumerate(lines)]
    return [SavedSegment(each.number, *time_span(each.text), 1, lambda each=each: [each]) for each in blocks]


def pages(segments, most=100, *, fold=True, needle="", budget=100):
    """Each page's rows, from the last page back."""
    end = None
    while True:
        lines = newest_first(segments, (), LineFilter(None, needle, end and end.at), budget)
        rows, end = last_page(lines, end, most, fold=fold)
        yield [(row.ranks, row.text) for row in rows]
        if end is None:
            return


def test_ranks_are_merged_by_time_and_not_by_when_they_were_saved():
    assert next(pages(segments_of((3, 0, "c"), (1, 1, "a"), (2, 2, "b")))) == [([1], "a"), ([2], "b"), ([0], "c")]


def test_what_several_ranks_print_is_one_row_and_the_odd_one_stands_out():
    lines = [(rank / 10, rank, "step 1") for rank in range(3)]
    lines += [(1, 1, "[rank1]: KeyError"), (2, 0, "[rank0]: peer closed"), (2.1, 2, "[rank2]: peer closed")]
    expected = [([0, 1, 2], "step 1"), ([1], "[rank1]: KeyError"), ([0, 2], "peer closed")]
    assert next(pages(segments_of(*lines))) == expected
    assert len(next(pages(segments_of(*lines), fold=False))) == 6


def test_a_ranks_own_repeats_and_a_repeat_much_later_are_not_folded():
    lines = [(0, 0, "x"), (0.1, 1, "x"), (1, 0, "x"), (1.1, 1, "x"), (60, 2, "x")]
    assert next(pages(segments_of(*lines))) == [([0, 1], "x"), ([0, 1], "x"), ([2], "x")]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2)), max_size=15), st.integers(1, 4), st.integers(1, 3))
def test_the_pages_together_have_every_line_once_and_in_order(places, most, budget):
    lines = [(at, rank, f"line {number}") for number, (at, rank) in enumerate(places)]
    shown = [row for page in reversed(list(pages(segments_of(*lines), most, budget=budget))) for row in page]
    assert shown == [([rank], text) for _, rank, text in sorted(lines, key=lambda line: line[:2])]


@pytest.mark.parametrize("most", [1, 2, 100])
def test_no_line_is_lost_where_more_segments_overlap_than_can_be_held(monkeypatch, most):
    monkeypatch.setattr(saved, "MERGE_LINES", 3)
    blocks = [Block(rank, rank, stamped(*((at, f"{at} of {rank}") for at in range(4)))) for rank in range(4)]
    segments = [SavedSegment(each.number, *time_span(each.text), 1, lambda each=each: [each]) for each in blocks]
    shown = [text for page in reversed(list(pages(segments, most))) for _, text in page]
    assert shown == [f"{at} of {rank}" for at in range(4) for rank in range(4)]


def test_long_lines_that_overlap_are_not_all_held_at_once(monkeypatch):
    monkeypatch.setattr(saved, "MERGE_BYTES", 250)
    blocks = [Block(at, 0, stamped((at, "x" * 100), (9, "last"))) for at in range(5)]
    segments = [SavedSegment(each.number, *time_span(each.text), 1, lambda each=each: [each]) for each in blocks]
    assert [len(page) for page in pages(segments)] == [7, 2, 1]


def test_a_search_ignores_case_and_times_and_goes_on_where_its_budget_ran_out():
    segments = segments_of((0, 0, "an Error"), (1, 0, "ÉCHEC"), (2, 0, "fine"), (3, 0, "fine"))
    assert list(pages(segments, needle="error", budget=2)) == [[], [([0], "an Error")]]
    assert next(pages(segments, needle="échec")) == [([0], "ÉCHEC")]
    assert next(pages(segments, needle="2027")) == []


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        (b"\x1b[31;1mred\x1b[0m \x1b]0;title\x07text", "red text"),
        (b"10%\r50%\r100%\r", "100%"),
        (b"a\x00\xff\x08\tb", "a\ufffd\ufffd\ufffd\tb"),
        ("a\u202eb".encode(), "a\ufffdb"),
        (b"<script>", "<script>"),
    ],
)
def test_whatever_is_printed_is_shown_as_plain_text(printed, shown):
    assert displayed(printed) == shown


def test_a_long_line_is_shown_by_its_ends():
    shown = displayed(b"a" * 30_000 + b"z" * 30_000)
    assert (shown[0], shown[-1], len(shown) < ROW_CHARACTERS + 40) == ("a", "z", True)
