import numpy as np
import pytest

from fyke.learning.chain import UNLIKELY, Chain, Steps


def walk(matrix, length, rng):
    bounds, nodes = matrix.cumsum(axis=1), [0]
    for draw in rng.random(length):
        nodes.append(min(int(bounds[nodes[-1]].searchsorted(draw)), len(matrix) - 1))
    return np.array(nodes[:-1]), np.array(nodes[1:])


def learned(previous, following):
    chain = Chain()
    chain.observe(previous, following)
    return chain


@pytest.mark.parametrize("size", [2, 12, 640])
def test_steady_state_is_numpys_eigenvector(size):
    rng = np.random.default_rng(size)
    previous, following = walk(rng.dirichlet(np.full(size, 0.5), size), 20_000, rng)
    counts = np.zeros((size, size))
    np.add.at(counts, (previous, following), 1)
    matrix = counts / counts.sum(axis=1, keepdims=True)
    values, vectors = np.linalg.eig(matrix.T)
    vector = vectors[:, values.real.argmax()].real

    chain = learned(previous, following)
    steps, chances = chain.transitions()
    assert np.array_equal(np.argwhere(counts).T, steps[:2])
    assert np.array_equal(steps.counts, counts[counts > 0])
    assert chances == pytest.approx(matrix[counts > 0])
    assert chain.steady_state() == pytest.approx(vector / vector.sum(), abs=1e-9)


@pytest.mark.parametrize(
    ("previous", "following", "shares"),
    [
        ([0, 1, 2, 0], [1, 2, 0, 1], [1 / 3] * 3),
        ([0, 1, 1], [1, 1, 1], [0, 1]),
        ([0, 0, 0, 1], [0, 0, 0, 1], [0.75, 0.25]),
        ([0], [1], [0.5, 0.5]),
        ([-1], [1], [0, 0]),
    ],
    ids=["cycle", "trap", "two classes", "dead end", "no step"],
)
def test_steady_state_of_awkward_chains(previous, following, shares):
    assert learned(previous, following).steady_state() == pytest.approx(shares, abs=1e-5)


def test_only_the_planted_step_is_unlikely():
    rng = np.random.default_rng(1)
    matrix = np.array([[0, 0.98, 0.02, 0], [0, 0.3, 0.7, 0], [0, 0, 0, 1], [1, 0, 0, 0]])
    previous, following = walk(matrix, 20_000, rng)
    assert Chain().observe(previous, following).min() >= UNLIKELY
    planted = np.flatnonzero(previous == 0)[3000]
    following[planted] = 3
    assert np.flatnonzero(Chain().observe(previous, following) < UNLIKELY).tolist() == [planted]


def test_batches_and_restores_change_nothing():
    rng = np.random.default_rng(2)
    previous, following = rng.integers(-1, 40, 5000), rng.integers(40, size=5000)
    expected, log, found = Chain().observe(previous, following), [], []
    for piece in np.array_split(np.arange(5000), 9):
        chain = Chain()
        for steps in log:
            chain.put(steps)
        assert not len(chain.take_changed().counts)
        found.append(chain.observe(previous[piece], following[piece]))
        log.append(chain.take_changed())
    assert np.array_equal(np.concatenate(found), expected)
    chain.observe([3], [4])
    assert [column.tolist() for column in chain.take_changed()[:2]] == [[3], [4]]


def test_bad_nodes_are_refused():
    with pytest.raises(ValueError, match="node to go to"):
        Chain().observe([0], [-1])
    with pytest.raises(ValueError, match="node to come from"):
        Chain().put(Steps([-1], [0], [1]))
