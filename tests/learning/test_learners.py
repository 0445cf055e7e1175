"""Each algorithm against a plain version of its formula, and what all of them promise."""

import pickle
from collections import defaultdict

import numpy as np
import pytest

import fyke
from fyke.core.records import as_array
from fyke.learning import DivergenceError, create
from fyke.learning import transitions as t
from fyke.learning.options import parse
from tests.learning.worlds import grid_world, oracle, random_world

PLANNED = {"reward_range": (0, 1)}
TABULAR = [
    (fyke.QLearning, {}),
    (fyke.SARSA, {}),
    (fyke.RMax, PLANNED | {"m": 3}),
    (fyke.MBIEEB, PLANNED),
    (fyke.UCB, {}),
    (fyke.Thompson, {}),
]
every_learner = pytest.mark.parametrize(("kind", "options"), TABULAR)


def log(count=3000, states=30, seed=0):
    rng = np.random.default_rng(seed)
    return random_world(states, 3, 3, rng, 0.05).samples(count, rng)


def assert_same(one, other, tolerance=0.0):
    assert one.states == other.states
    assert one.updates == other.updates
    for mine, theirs in zip(one.entries, other.entries, strict=True):
        if mine is not None or theirs is not None:
            assert np.abs(mine.astype(float) - theirs).max(initial=0) <= tolerance


@pytest.mark.parametrize("alpha", [None, 0.1])
@pytest.mark.parametrize("kind", [fyke.QLearning, fyke.SARSA])
def test_temporal_updates_follow_their_formula(kind, alpha):
    columns = log(30_000, states=2)
    planned = np.random.default_rng(1).integers(-1, 3, 30_000)
    q, counts = np.zeros((2, 3)), np.zeros((2, 3), int)
    for state, action, reward, following, ended, then in zip(*columns, planned, strict=True):
        ahead = q[following].max()
        if kind is fyke.SARSA:
            ahead = q[following, then] if then >= 0 else 0.9 * ahead + 0.1 * q[following].mean()
        counts[state, action] += 1
        rate = alpha or counts[state, action] ** -0.6
        q[state, action] += rate * (reward + 0.9 * ahead * (not ended) - q[state, action])
    learner = kind(3, 0.9, alpha=alpha)
    learner.update(*columns, next_action=planned)
    for state in range(2):
        assert learner.policy().q(state) == pytest.approx(q[state], rel=1e-8)
        assert learner.policy().counts(state).tolist() == counts[state].tolist()


def planned_values(columns, options, states):
    """Count the log into dense arrays, and have QuantEcon solve it both ways."""
    actions, keep = options.action_count, 1 - options.forgetting
    moves, (tries, earned) = np.zeros((states, actions, states)), np.zeros((2, states, actions))
    for state, action, reward, following, ended in zip(*columns, strict=True):
        for table in (moves, tries, earned):
            table[state] *= keep
        moves[state, action, following] += not ended
        tries[state, action] += 1
        earned[state, action] += reward
    some = np.where(tries > 0, tries, 1)
    bonus = getattr(options, "beta", 0) * options.reward_span / np.sqrt(some)
    sides = [(tries >= getattr(options, "m", 0.5), bonus), (tries > 0, 0)]
    for (trusted, extra), otherwise in zip(sides, options.untried, strict=True):
        matrix = (moves * (trusted / some)[..., None]).reshape(-1, states)
        rewards = np.where(trusted, earned / some + extra, otherwise)
        values = oracle(matrix, rewards, options.gamma).solve("policy_iteration").v[:-1]
        yield rewards + options.gamma * (matrix @ values).reshape(states, actions)


@pytest.mark.parametrize(("states", "gamma"), [(5, 0.999), (40, 0.95), (400, 0.99)])
@pytest.mark.parametrize("forgetting", [0, 0.05])
@pytest.mark.parametrize("kind", [fyke.RMax, fyke.MBIEEB])
def test_planned_values_are_quantecons(kind, forgetting, states, gamma):
    columns = log(25 * states, states)
    more = {"m": 3} if kind is fyke.RMax else {}
    learner = kind(3, gamma, reward_range=(-1, 1), forgetting=forgetting, **more)
    for piece in np.array_split(np.arange(25 * states), 12):
        learner.update(*(column[piece] for column in columns))
        learner.plan(seconds=0)
    hopeful, cautious = planned_values(columns, learner.options, states)
    policy = learner.policy()
    assert np.abs(policy.entries.q - hopeful[policy.states]).max() < 5e-7
    assert np.abs(policy.entries.values - cautious[policy.states].max(axis=1)).max() < 5e-7


def test_planning_goes_in_slices_and_touches_only_what_was_disturbed():
    rng = np.random.default_rng(0)
    learner = fyke.RMax(4, 0.7, reward_range=(-1, 1), m=1)
    learner.update(*grid_world(120, rng).samples(600_000, rng))
    slices = 1
    while not learner.plan(seconds=0):
        slices += 1
    assert slices > 5
    assert len(learner.take_changed()[1]) == 120 * 120
    learner.update(60 * 120 + 60, learner.policy().best(60 * 120 + 60), 1.0, 60 * 120 + 61)
    learner.plan()
    assert 1 < len(learner.take_changed()[1]) < 120 * 120 / 10


@pytest.mark.parametrize("forgetting", [0, 0.02])
@every_learner
def test_batching_changes_nothing(kind, options, forgetting):
    columns, rng = log(10_000), np.random.default_rng(1)
    whole, cut = (kind(3, forgetting=forgetting, **options) for _ in range(2))
    whole.update(*columns)
    for row in zip(*(column[:50] for column in columns), strict=True):
        cut.update(*row)
        cut.policy()
    for piece in np.split(np.arange(50, 10_000), np.sort(rng.integers(9950, size=20))):
        cut.update(*(column[piece].tolist() for column in columns))
        cut.policy()
    assert_same(whole.policy(), cut.policy(), 1e-6 if "reward_range" in options else 0)


@every_learner
def test_models_in_one_learner_keep_apart(kind, options):
    state, action, reward, following, ended = log()
    model = np.random.default_rng(2).integers(-1, 4, len(state))
    shared = create(kind(3, **options).options)
    assert [shared.add_model() for _ in range(4)] == [0, 1, 2, 3]
    batch = t.Transitions(
        state,
        action,
        reward,
        following,
        ended.view(np.uint8),
        model,
        id=state * 0 + np.arange(len(state)) % 900,
    )
    verdict = shared.learn(batch)
    assert np.array_equal(verdict == t.SKIPPED, model == -1)
    for number in range(4):
        alone, mine = kind(3, **options), model == number
        alone.update(*(column[mine] for column in batch[:5]), id=batch.id[mine])
        assert_same(alone.policy(), shared.policy(number), 1e-6)
        assert alone.summary()[:6] == shared.summary(number)[:6]


def test_a_state_has_one_spelling():
    learner = fyke.QLearning(1)
    for state in (1, 1.0, "1", np.uint8(1), np.str_("1"), ["1"], np.array([1.0]), np.array(["1"])):
        learner.update(state, 0, 0, None, True)
    others = ["01", "+1", "1.0", "-0", "", "é", 2**63, -(2**63), 2**63 - 1, 10**30, -5]
    learner.update(others, 0, 0, None, True)
    learner.update([str(state) for state in others], 0, 0, None, True)
    policy = learner.policy()
    assert len(policy) == 1 + len(others)
    assert [policy.counts(state)[0] for state in (1, "1", 1.0)] == [8, 8, 8]
    assert all(policy.counts(s)[0] == policy.counts(str(s))[0] == 2 for s in others)


def test_short_strings_differ_in_every_byte_and_by_length():
    states = ["a" * size for size in range(20)] + ["a" * size + "\0" for size in range(20)]
    states += ["a" * at + "b" + "a" * (size - at) for size in range(20) for at in range(size + 1)]
    learner = fyke.QLearning(1)
    learner.update(states, 0, 0, states[::-1])
    for state in states:
        learner.update(state, 0, 0, None, True)
    assert learner.policy().states == states
    assert set(learner.policy().entries.counts.ravel()) == {2}


def test_many_scattered_states_and_long_names():
    states = [*range(0, 2**62, 2**48), *(f"{'x' * (n % 50)}{n}!" for n in range(20_000))]
    learner = fyke.QLearning(1, alpha=1)
    learner.update(states, 0, np.arange(len(states)), None, True)
    assert learner.policy().states == states
    assert learner.policy().entries.values.tolist() == list(range(len(states)))


def test_actions_by_name():
    learner = fyke.RMax(["wait", "restart"], reward_range=(0, 1), m=1)
    learner.update(["a", "a", "b"], ["wait", 1, "wait"], [0, 1, 0], "a", True)
    policy = learner.policy()
    assert (policy.best("a"), policy.explore("b"), policy.best("c")) == (
        "restart",
        "restart",
        "wait",
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [0, np.nan]}, "transition 1: reward nan"),
        ({"reward": [0, np.inf]}, "not a finite"),
        ({"reward": [0, 2]}, r"outside reward_range \[0.0, 1.0\]"),
        ({"reward": ["0", "1"]}, "numbers"),
        ({"reward": [0, None]}, "reward nan"),
        ({"action": np.array([0, 3])}, "unknown action 3"),
        ({"action": [0, -1]}, "unknown action -1"),
        ({"action": [0, 0.5]}, "unknown action 0.5"),
        ({"action": [0, "left"]}, "unknown action 'left'"),
        ({"state": [7, 1.5]}, "integer or a string"),
        ({"state": [7, (1, 2)]}, "integer or a string"),
        ({"state": np.array([7, np.nan])}, "integer or a string"),
        ({"state": [7, "x" * 5000]}, "4096 bytes"),
        ({"state": np.zeros((2, 2), int)}, "one dimension"),
        ({"next_state": [7, None]}, "missing"),
        ({"next_state": [7, 8, 9]}, "one length"),
        ({"terminated": [0, 2]}, "true or false"),
        ({"next_action": np.array([0, 5])}, "next_action 5"),
        ({"mask": [[0], [0, 2]]}, "mask forbids"),
        ({"mask": [True, False]}, "each of the 3"),
        ({"next_mask": [[0], []]}, "allows no action"),
        ({"id": 5}, "one id for each"),
    ],
)
def test_a_bad_batch_changes_nothing(change, message):
    learner = fyke.RMax(3, reward_range=(0, 1))
    learner.update(*log(100))
    before, _ = learner.policy(), list(learner.save())
    good = {"state": [7, 70], "action": [0, 1], "reward": [0, 1], "next_state": [80, 8]}
    with pytest.raises(ValueError, match=message):
        learner.update(**good | change)
    assert_same(before, learner.policy())
    assert not list(learner.save())


def test_learn_passes_over_what_it_rejects():
    learner = create(parse({"algorithm": "q-learning", "actions": 2, "max_states": 2}))
    learner.add_model()
    ones = np.ones(6, np.int64)
    batch = t.Transitions(
        np.array([0, 0, 1, 5, 6, 3]),
        np.array([0, 2, 0, 0, 0, 0]),
        np.ones(6),
        ones,
        np.full(6, t.TERMINATED, np.uint8),
        data=as_array(b"a\xff"),
        state_size=np.array([1, 1, 1, t.INTEGER, t.INTEGER, 1]),
    )
    verdict = learner.learn(batch)
    assert verdict.tolist() == [0, t.BAD_ACTION, t.BAD_STATE, 0, t.TOO_MANY_STATES, t.BAD_STATE]
    assert "max_states is 2" in learner.reason(batch, 4, verdict[4])
    assert learner.policy().states == ["a", 5]
    with pytest.raises(ValueError, match="do not fit"):
        learner.learn(batch._replace(reward=np.ones(5)))


@pytest.mark.parametrize("window", [0, 1, 50, 700])
def test_an_id_counts_once_within_the_window(window):
    rng = np.random.default_rng(window)
    ids = [
        [n, str(n), f"agent-{n}", None][form]
        for n, form in rng.integers([600, 4], size=(9000, 2)).tolist()
    ]
    recent, expected = [], defaultdict(int)
    for i, name in enumerate(ids):
        if name is None or str(name) not in recent[max(0, len(recent) - window) :]:
            recent += [] if name is None else [str(name)]
            expected[i % 7] += 1
    learner = fyke.UCB(1, id_window=window)
    for start in range(0, 9000, 1000):
        learner.update(np.arange(start, start + 1000) % 7, 0, 0, id=ids[start : start + 1000])
    assert {state: learner.policy().counts(state)[0] for state in range(7)} == expected
    assert learner.summary().repeats == 9000 - sum(expected.values())


def test_summary():
    learner = fyke.QLearning(4, alpha=0.5)
    learner.update(np.arange(5000) % 2, 0, np.arange(5000) >= 2000, 0, True)
    summary = learner.summary()
    assert summary[:6] == (5000, 2, 5000, 0, 3000, 1)
    assert (summary.coverage, summary.recent_change) == (0.25, pytest.approx(0, abs=1e-9))


def test_given_features_fit_a_line():
    rng = np.random.default_rng(0)
    vectors, action = rng.normal(size=(5000, 3)) * 1000, rng.integers(2, size=5000)
    weights = np.array([[1, -2, 0.5], [0, 3, 1]])
    learner = fyke.Linear(2, features=3)
    learner.update(vectors, action, (vectors * weights[action]).sum(axis=1), None, True)
    policy = learner.policy()
    assert pytest.approx(weights, abs=1e-9) == policy.entries.q.T
    assert (policy.best([1, 0, 0]), policy.best([0, 1, 0]), policy.value([0, 1, 0])) == (
        0,
        1,
        pytest.approx(3),
    )
    assert policy.best_of_vectors(vectors[:50]).tolist() == [policy.best(v) for v in vectors[:50]]


def test_one_hot_features_are_q_learning():
    state, action, reward, following, ended = log(states=6)
    table, linear = fyke.QLearning(3), fyke.Linear(3, features=6, alpha=None)
    table.update(state, action, reward, following, ended)
    linear.update(np.eye(6)[state], action, reward, np.eye(6)[following], ended)
    for state, vector in enumerate(np.eye(6)):
        assert linear.policy().q(vector) == pytest.approx(table.policy().q(state))


def test_tiles_generalise_by_distance():
    learner = fyke.Linear(1, alpha=1, low=[0, 0], high=[1, 1], tiles=4, initial=2)
    learner.update([0.5, 0.5], 0, 10, None, True)
    policy = learner.policy()
    values = [policy.value([0.5 + step / 32, 0.5]) for step in range(10)]
    assert values == pytest.approx([10, 9, 8, 7, 6, 5, 4, 3, 2, 2])
    assert policy.known([0.6, 0.5]) and not policy.known([-7, 9])


def test_one_outlying_state_is_not_divergence():
    learner = fyke.Linear(1, features=1)
    vectors = np.ones((4001, 1))
    vectors[2000] = 1e9
    learner.update(vectors[:-1], 0, 1, vectors[1:])
    assert learner.policy().value([1]) == pytest.approx(20, abs=0.01)


@every_learner
def test_a_pickled_learner_goes_on_alike(kind, options):
    learner = kind(3, **options)
    learner.update(*log(200))
    copy = pickle.loads(pickle.dumps(learner))
    for one in learner, copy:
        one.update(5, 1, 0.5, "new")
    assert_same(learner.policy(), pickle.loads(pickle.dumps(copy.policy())))


def test_divergence_is_caught_and_never_published():
    """Tsitsiklis and Van Roy's example: a weight w that only ever sees the step from w to 2w."""
    learner = fyke.Linear(1, features=1, alpha=0.5)
    with pytest.raises(DivergenceError):
        learner.update(np.ones((1000, 1)), 0, 1, np.full((1000, 1), 2))
    with pytest.raises(DivergenceError, match="lower alpha"):
        learner.policy()
    assert learner.summary().diverged
    assert not len(learner.take_changed()[0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fyke.QLearning(0), "actions must number"),
        (lambda: fyke.QLearning(["a", "a"]), "same name"),
        (lambda: fyke.QLearning(2, gamma=1.5), "gamma"),
        (lambda: fyke.QLearning(2, gamma=float("nan")), "gamma"),
        (lambda: fyke.QLearning(2, alpha=0), "alpha"),
        (lambda: fyke.QLearning(2, m=3), "unknown option m"),
        (lambda: fyke.SARSA(2, epsilon={"start": 2, "end": 0, "steps": 5}), "epsilon"),
        (lambda: fyke.RMax(2, 1, reward_range=(0, 1)), "gamma"),
        (lambda: fyke.RMax(2, reward_range=(1, 0)), "lower first"),
        (lambda: fyke.RMax(2, reward_range=(0, 1), forgetting=0.1), "as fast as"),
        (lambda: fyke.Linear(2), "either features"),
        (lambda: fyke.Linear(2, low=[0], high=[np.inf]), "finite"),
        (lambda: fyke.Linear(2, low=[0] * 30, high=[1] * 30), "too many tiles"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
