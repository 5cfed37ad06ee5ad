import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controllers.api.arrays import copy_name
from controllers.api.index_sets import MAX_COPIES, MAX_TEXT, IndexSet
from controllers.api.names import is_object_name

sets = st.sets(st.integers(0, 40) | st.integers(0, MAX_COPIES - 1))


@settings(max_examples=30)
@given(sets, sets)
def test_it_behaves_as_a_set_and_survives_being_text(first, second):
    a, b = IndexSet.parse(str(IndexSet.of(first))), IndexSet.of(second)
    assert (list(a), len(a)) == (sorted(first), len(first))
    assert (set(a | b), set(a & b), set(a - b)) == (first | second, first & second, first - second)
    assert all((index in a) == (index in first) for index in second)


def test_neighbours_are_written_as_ranges():
    assert str(IndexSet.of([0, 1, 2, 3, 4, 7, 9, 10])) == "0-4,7,9-10"
    assert (str(IndexSet()), str(IndexSet.below(MAX_COPIES))) == ("", "0-9999")


def test_ten_thousand_alternating_indexes_take_no_more_than_the_stated_length():
    odd = IndexSet.of(range(1, MAX_COPIES, 2))
    assert len(str(odd)) == MAX_TEXT == 2502
    assert IndexSet.parse(str(odd)) == odd


@pytest.mark.parametrize("junk", ["x", "9-3", "-1", "0x", "9" * 5000, "99999", "٣"])
def test_what_is_not_a_range_is_skipped(junk):
    assert list(IndexSet.parse(f"2,{junk}")) == [2]


@pytest.mark.parametrize("stem", ["a" * 57, "a" * 62, "a" * 48 + "." + "b" * 13])
def test_the_copies_of_arrays_with_long_names_have_valid_names_of_their_own(stem):
    made = {copy_name(stem + last, index) for last in "xy" for index in (0, MAX_COPIES - 1)}
    assert len(made) == 4
    assert all(len(name) <= 63 and is_object_name(name) for name in made)
