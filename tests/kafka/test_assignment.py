from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from fyke.kafka.assignment import Claim, assign

topics = st.dictionaries(st.sampled_from("abcd"), st.integers(1, 20), min_size=1)
groups = st.lists(st.sets(st.sampled_from("uvwxyz"), min_size=1), min_size=1, max_size=4)


def again(counts, shares, members):
    return assign({member: Claim(counts, shares.get(member, []), 1) for member in members})


def spread(sizes):
    return max(sizes) - min(sizes)


@settings(derandomize=True, deadline=None)
@given(topics, groups)
def test_every_partition_has_one_owner_and_shares_are_even_and_stay_put(counts, history):
    shares = {}
    for members in history:
        shares = again(counts, shares, members)
        everything = sorted(place for share in shares.values() for place in share)
        assert everything == sorted((t, n) for t, count in counts.items() for n in range(count))
        assert spread([len(share) for share in shares.values()]) <= 1
        for topic in counts:
            assert spread([Counter(t for t, _ in s)[topic] for s in shares.values()]) <= 1
        repeated = again(counts, shares, members)
        assert {m: set(s) for m, s in repeated.items()} == {m: set(s) for m, s in shares.items()}


@given(st.integers(1, 64), st.integers(1, 8))
@settings(derandomize=True, deadline=None)
def test_a_newcomer_takes_its_share_and_nothing_else_moves(partitions, size):
    before = again({"t": partitions}, {}, map(str, range(1, size + 1)))
    after = again({"t": partitions}, before, map(str, range(size + 1)))
    assert all(set(after[member]) <= set(before[member]) for member in before)


def test_the_later_claim_holds_and_a_topic_goes_only_to_those_who_offer_it():
    shares = assign(
        {
            "a": Claim({"t": 2}, [("t", 1), ("gone", 0)], generation=3),
            "b": Claim({"t": 2, "u": 2}, [("t", 1)], generation=5),
        }
    )
    assert shares["a"] == [("t", 0)] and sorted(shares["b"]) == [("t", 1), ("u", 0), ("u", 1)]
