import numpy as np
import pytest
from scipy import sparse

import fyke
from fyke.learning.tasks import river_swim, six_arms
from tests.learning.worlds import grid_world, gym_world, oracle, random_world

METHODS = ["value", "policy", "lp"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "gamma", "value"),
    [
        ("FrozenLake", 0.95, 0.180472),
        ("FrozenLake", 0.99, 0.542026),
        ("FrozenLake8x8", 0.95, 0.048250),
        ("FrozenLake8x8", 0.99, 0.414640),
        ("Taxi", 0.95, 1.729930),
        ("Taxi", 0.99, 6.327464),
        ("CliffWalking", 0.95, -9.733158),
        ("CliffWalking", 0.99, -12.247898),
    ],
)
def test_optimal_start_values(name, gamma, value, method):
    world = gym_world(name)
    solution = fyke.solve(*world.matrices(), gamma, method=method, tolerance=1e-7)
    assert world.start @ solution.values == pytest.approx(value, abs=6e-7)
    assert world.worth(solution.best, gamma) == pytest.approx(value, abs=6e-7)


def models():
    rng = np.random.default_rng(3)
    yield river_swim().matrices()
    yield six_arms().matrices()
    yield grid_world(12, rng).matrices()
    for branches, ending in [(1, 0), (1, 0.1), (2, 0), (4, 0), (3, 0.2)]:
        matrix, rewards = random_world(150, 3, branches, rng, ending).matrices()
        yield matrix, 10 * rewards - 6


@pytest.mark.parametrize("gamma", [0, 0.5, 0.95, 0.995])
def test_every_method_agrees_with_quantecon(gamma):
    for matrix, rewards in models():
        exact = oracle(matrix, rewards, gamma).solve("policy_iteration").v[:-1]
        for method in METHODS:
            for tolerance in (1e-6, 0.1):
                solution = fyke.solve(matrix, rewards, gamma, method, tolerance)
                error = np.abs(solution.values - exact).max()
                assert error <= solution.error_bound + 1e-13 * np.abs(exact).max()
                assert solution.error_bound <= tolerance


@pytest.mark.parametrize("method", ["value", "policy"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_long_corridor(method, shuffled):
    """Only the far end pays, so each round of policy iteration can mend just a few states."""
    number = np.random.default_rng(0).permutation(1000) if shuffled else np.arange(1000)
    ahead = number[np.clip(np.arange(1000)[:, None] + [-1, 1], 0, 999)]
    rows = 2 * number[:, None] + [0, 1]
    matrix = sparse.csr_array((np.ones(2000), (rows.ravel(), ahead.ravel())))
    rewards = np.zeros((1000, 2))
    rewards[number[-1], 1] = 1
    values = fyke.solve(matrix, rewards, 0.99, method).values
    assert values[number] == pytest.approx(100 * 0.99 ** np.arange(999, -1, -1), abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_minus_infinity_forbids_an_action(method):
    solution = fyke.solve([[1.0], [0.5]], [[-np.inf, -1]], 0.5, method)
    assert (solution.best.tolist(), solution.values) == ([1], pytest.approx([-4 / 3], abs=1e-6))


def test_any_form_of_matrix_will_do():
    task = river_swim()
    matrix, rewards = task.matrices()
    expected = fyke.solve(matrix, rewards, 0.9).values
    wide = sparse.csr_array(matrix)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    forms = task.probability, matrix.tolist(), sparse.coo_matrix(matrix), sparse.csc_array(matrix)
    for form in (*forms, wide, np.asfortranarray(matrix)):
        assert fyke.solve(form, rewards.tolist(), 0.9).values == pytest.approx(expected)


@pytest.mark.parametrize("method", METHODS)
def test_a_tolerance_below_rounding_ends_with_an_honest_bound(method):
    matrix, rewards = river_swim().matrices()
    solution = fyke.solve(matrix, rewards * 1e12, 0.99, method)
    assert 1e-6 < solution.error_bound < 1e-12 * solution.values.max()


@pytest.mark.parametrize(
    ("matrix", "rewards", "options", "message"),
    [
        ([[1.5]], [[0]], {}, "state 0, action 0. sums to 1.5"),
        ([[-0.1]], [[0]], {}, "negative"),
        ([[np.nan]], [[0]], {}, "NaN"),
        ([[1, 0]], [[0]], {}, "P must be 1 by 1"),
        ([[1]], [0], {}, "states by actions"),
        ([[1]], [[np.nan]], {}, "R must be finite"),
        ([[1]], [[-np.inf]], {}, "not all"),
        ([["a"]], [[0]], {}, "numbers"),
        ([[1]], [[0]], {"gamma": 1}, "gamma"),
        ([[1]], [[0]], {"method": "magic"}, "method"),
        ([[1]], [[0]], {"tolerance": 0}, "tolerance"),
    ],
)
def test_a_bad_model_is_refused(matrix, rewards, options, message):
    with pytest.raises(ValueError, match=message):
        fyke.solve(matrix, rewards, **options)
