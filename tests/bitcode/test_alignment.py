from itertools import combinations, pairwise

from hypothesis import given
from hypothesis import strategies as st

from bitcode.alignment import align, gaps, moved, pair_equal, pair_unique

sequences = st.lists(st.integers(0, 6), max_size=40)


@given(sequences, sequences)
def test_an_alignment_pairs_equal_items_without_crossing(a, b):
    pairs = align(a, b)
    assert all(a[i] == b[j] for i, j in pairs)
    assert all(i < k and j < m for (i, j), (k, m) in pairwise(pairs))
    assert bool(pairs) == bool(set(a) & set(b))


@given(sequences, sequences)
def test_the_gaps_hold_all_that_is_not_paired(a, b):
    pairs = align(a, b)
    left_out = list(gaps(pairs, len(a), len(b)))
    for side, items in enumerate((a, b)):
        indexes = [pair[side] for pair in pairs] + [n for gap in left_out for n in gap[side]]
        assert sorted(indexes) == list(range(len(items)))


@given(st.permutations(range(7)))
def test_no_fewer_moves_would_explain_an_order(order):
    stayed = len(order) - len(moved(list(enumerate(order))))
    assert any(list(part) == sorted(part) for part in combinations(order, stayed))
    assert not any(list(part) == sorted(part) for part in combinations(order, stayed + 1))


def test_one_item_moved_far_is_one_move():
    assert moved(pair_equal("abcdef", "bcdefa")) == [(0, 5)]


def test_repeated_items_pair_in_turn_and_are_not_unique():
    assert pair_equal("aab", "baa") == [(0, 1), (1, 2), (2, 0)]
    assert pair_unique("aab", "baa") == [(2, 0)]


def test_edits_at_both_ends_of_a_long_repetitive_sequence_leave_the_rest_aligned():
    middle = [0, 1, 1] * 30_000
    assert len(align([7, *middle, 8], [9, *middle, 6])) == len(middle)
