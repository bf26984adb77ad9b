import pytest

from workers.diagnosis.repeats import MISS, disagreement, runs_to_clear


def test_the_rate_is_the_share_of_pairs_that_differ():
    assert [disagreement(d) for d in ("a", "aaa", "abc", "aaab")] == [0, 0, 1, 0.5]


@pytest.mark.parametrize("digests", ["ab" * 10, "a" * 19 + "b", "a" * 197 + "bcd", "abcdefghij"])
def test_a_faulty_build_is_seldom_cleared_at_the_rate_seen(digests):
    runs = runs_to_clear(digests)
    miss = sum((digests.count(each) / len(digests)) ** runs for each in set(digests))
    assert miss < MISS
    assert runs < 20 / disagreement(digests) ** 1.6
