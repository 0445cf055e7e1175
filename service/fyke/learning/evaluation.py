"""Estimates what a policy would earn from a log of another's transitions, or says why it cannot.

Two estimators complement each other. Weighted per-decision importance sampling (Precup, Sutton and
Singh, 2000) assumes nothing about the states, but needs the probability of each logged action, and
many episodes that happened to follow the policy. The model estimator counts the log into a decision
process and evaluates the policy there. It can join parts of different episodes, but takes a state
to hold all that matters. Both intervals come from the delta method.
"""

from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np

from fyke.core.errors import FykeError
from fyke.core.records import Bytes, Floats, Ints, as_array
from fyke.learning import transitions as t
from fyke.learning.index import NO_LIMIT, StateIndex
from fyke.learning.inputs import as_batch, as_numbers, state_column
from fyke.learning.options import BanditOptions
from fyke.learning.policy import Policy
from fyke.learning.screen import Screen
from fyke.learning.sweeps import Accelerator, System, relax
from fyke.learning.transitions import Flags, TransitionError, Transitions

Method = Literal["auto", "importance", "model"]
LEAST_EPISODES = 30
"""The effective number of episodes below which a normal interval is not to be trusted."""
MOST_UNSEEN = 0.05
"""The share of the policy's return that may lie beyond what the log shows."""
MOST_THIN = 0.25
"""The share of the policy's steps that may rest on pairs that were logged just once."""


class EvaluationError(FykeError, ValueError):
    """An evaluation was asked for wrongly."""


class Estimate(NamedTuple):
    """The mean discounted return from the log's start states. With a reason, it has no numbers."""

    value: float | None
    low: float | None
    high: float | None
    method: str
    episodes: int
    reason: str | None = None
    """Why the log cannot support an estimate."""

    @property
    def supported(self) -> bool:
        return self.reason is None


class _Log(NamedTuple):
    """Transitions in the order of their episodes."""

    reward: Floats
    terminated: Flags
    opens: Flags
    followed: Flags
    """Whether the policy would have taken the logged action."""
    probability: Floats
    rows: Ints
    """The state's and the next state's numbers."""


def evaluate(
    policy: Policy,
    state: Any,
    action: Any,
    reward: Any,
    next_state: Any = None,
    terminated: Any = False,
    truncated: Any = None,
    *,
    probability: Any = None,
    episode: Any = None,
    mask: Any = None,
    gamma: float | None = None,
    method: Method = "auto",
    confidence: float = 0.95,
) -> Estimate:
    """Estimate the worth of `policy.best` from arrays of transitions, as `update` takes them.

    `probability` is that with which each action was taken. Episodes follow each other unless
    `episode` tells them apart. Use a log that the policy was not learned from.
    """
    given = {"state": state, "action": action, "reward": reward, "next_state": next_state}
    given |= {"terminated": terminated, "truncated": truncated, "mask": mask}
    batch, episodes = as_batch(policy.options, given), None
    if probability is not None:
        probability = as_numbers(probability, "a probability")
    if episode is not None:
        data = bytearray()
        value, size = state_column(episode, data)
        episodes = number_states(as_array(data), value, size)
    return estimate(policy, batch, probability, episodes, gamma, method, confidence)


def number_states(data: Bytes, value: Ints, size: Ints) -> Ints:
    """Return a number for each integer or string, which equal ones share, or -1 for none."""
    index = StateIndex()
    index.allow_models(1)
    numbers = index.rows(np.empty(0, np.int64), data, value, size)
    return np.where(size == t.ABSENT, -1, numbers) if len(size) else numbers


def estimate(
    policy: Policy,
    batch: Transitions,
    probability: Floats | None,
    episodes: Ints | None,
    gamma: float | None = None,
    method: Method = "auto",
    confidence: float = 0.95,
) -> Estimate:
    """Do the work of `evaluate` on columns. A probability that was not logged is NaN."""
    options = policy.options
    gamma = 0.0 if isinstance(options, BanditOptions) else options.gamma if gamma is None else gamma
    if method not in ("auto", "importance", "model"):
        raise EvaluationError(f"method must be 'auto', 'importance' or 'model', not {method!r}")
    if not (0 < confidence < 1 and 0 <= gamma <= 1):
        raise EvaluationError("confidence must be between 0 and 1, and gamma from 0 to 1")
    if not len(batch.action):
        return Estimate(None, None, None, method, 0, "the log is empty")
    log, z = (
        _arrange(policy, batch, probability, episodes, gamma),
        -NormalDist().inv_cdf((1 - confidence) / 2),
    )
    count, reasons = int(log.opens.sum()), []
    for name, estimator in (("importance", _by_importance), ("model", _by_model)):
        if method in ("auto", name):
            result = estimator(log, gamma, z)
            if not isinstance(result, str):
                value, below, above = map(float, result)
                return Estimate(value, value - below, value + above, name, count)
            reasons.append(f"{name}: {result}")
    return Estimate(None, None, None, method, count, "; ".join(reasons))


def _arrange(
    policy: Policy, batch: Transitions, probability: Floats | None, episodes: Any, gamma: float
) -> _Log:
    options, count = policy.options, len(batch.action)
    batch = batch._replace(model=np.empty(0, np.int64))
    if not gamma:
        batch = batch._replace(flags=batch.flags | np.uint8(t.TERMINATED))
    screen = Screen(options)
    verdict, bad = screen(batch, 1)
    if bad >= 0:
        raise TransitionError(f"transition {bad}: {screen.reason(batch, bad, verdict[bad])}")
    probability = np.full(count, np.nan) if probability is None else probability
    if len(probability) == 1:
        probability = probability.repeat(count)
    if probability.shape != (count,) or (episodes is not None and len(episodes) != count):
        raise EvaluationError("probability and episode need a value for each transition")
    if (wrong := np.flatnonzero((probability <= 0) | (probability > 1))).size:
        value = probability[wrong[0]]
        raise TransitionError(f"transition {wrong[0]}: probability {value} is not in (0, 1]")

    masked = np.flatnonzero(batch.flags & t.HAS_MASK)
    if options.dimensions:
        rows, chosen = np.empty((0, 2), np.int64), policy.best_of_vectors(batch.vector)
        for i in masked:
            chosen[i] = policy.best_index(batch.vector[i], batch.mask[i])
    else:
        index, pairs = StateIndex(), np.empty((count, 2), np.uint32)
        index.allow_models(1)
        index.resolve(batch, verdict, pairs, range(count), True, NO_LIMIT)
        rows, states = pairs.astype(np.int64), index.states(np.arange(len(index)))
        chosen = np.array([policy.best_index(state) for state in states])[rows[:, 0]]
        if len(masked):
            cases = np.column_stack([rows[masked, 0], np.packbits(batch.mask[masked], axis=1)])
            _, firsts, case = np.unique(cases, True, True, axis=0)
            asked = [policy.best_index(states[rows[i, 0]], batch.mask[i]) for i in masked[firsts]]
            chosen[masked] = np.array(asked)[case.ravel()]

    order = slice(None) if episodes is None else episodes.argsort(kind="stable")
    flags, opens = batch.flags[order], np.ones(count, np.bool_)
    opens[1:] = flags[:-1] & (t.TERMINATED | t.TRUNCATED) != 0
    if episodes is not None:
        opens[1:] |= np.diff(episodes[order]) != 0
    return _Log(
        batch.reward[order],
        flags & t.TERMINATED != 0,
        opens,
        (chosen == batch.action)[order],
        probability[order],
        rows[order] if len(rows) else rows,
    )


def _by_importance(log: _Log, gamma: float, z: float) -> tuple[float, float, float] | str:
    if missing := np.isnan(log.probability).sum():
        return f"{missing} of the transitions have no probability"
    starts = np.flatnonzero(log.opens)
    episode, count = log.opens.cumsum() - 1, len(starts)
    time, last = np.arange(len(episode)) - starts[episode], np.append(starts[1:], len(episode)) - 1
    if len(log.rows) and (breaks := _breaks(log)):
        return f"{breaks} transitions do not start where the one before ended: give each an episode"

    def within_episodes(terms: Floats) -> Floats:
        sums = terms.cumsum()
        return sums - (sums - terms)[starts][episode]

    on_course = within_episodes((~log.followed).astype(float)) == 0
    logarithm = np.minimum(within_episodes(-np.log(log.probability)), 300)
    weight = np.where(on_course, np.exp(logarithm), 0)

    def with_ended(terms: Floats) -> Floats:
        """Sum by time. An episode that has ended goes on with its last term, and no reward."""
        ended = np.bincount(time[last] + 1, terms[last], time.max() + 2).cumsum()[:-1]
        return np.bincount(time, terms) + ended

    totals, squares = with_ended(weight), with_ended(weight**2)
    discount = gamma ** np.arange(len(totals))
    effective = np.divide(totals**2, squares, out=np.zeros_like(totals), where=squares > 0)
    share = discount / np.where(totals > 0, totals, np.inf)
    # What the policy could earn at some time is seen only through the episodes still on its course.
    cut = last[~log.terminated[last]]
    unseen = (weight[cut] * share[time[cut]]).sum() * gamma
    scarce = np.append(effective < LEAST_EPISODES, True).argmax()
    goes_on = (time == scarce - 1) & ~log.terminated
    left = weight[goes_on].sum() * share[scarce - 1] * gamma if scarce else 1
    if scarce < len(totals) and left > MOST_UNSEEN:
        return (
            f"by step {scarce + 1} the episodes that follow the policy are worth only "
            f"{effective[scarce]:.0f}, and it takes {LEAST_EPISODES}"
        )
    if unseen > MOST_UNSEEN:
        return f"episodes are cut off with {unseen:.0%} of the policy's return still to come"
    # Weights average 1 at every step. Dividing by their sum would hide a part that is missing.
    mean = totals / count
    chance = 4 * np.sqrt(np.maximum(squares / count - mean**2, 0) / count)
    off = ((np.abs(mean - 1) - chance) * discount)[:scarce]
    if off.max() > MOST_UNSEEN:
        return (
            f"the weights at step {off.argmax() + 1} average {mean[off.argmax()]:.2g}, not 1: the "
            "probabilities are wrong, or the policy does what the log never could"
        )
    means = np.bincount(time, weight * log.reward) / np.where(totals > 0, totals, np.inf)
    afterwards = np.append((share * means)[::-1].cumsum()[::-1], 0)
    influence = np.bincount(episode, weight * share[time] * (log.reward - means[time]))
    influence -= weight[last] * afterwards[time[last] + 1]
    margin = z * np.sqrt((influence**2).sum())
    unseen += left if scarce < len(totals) else 0
    steps = np.bincount(time, weight) @ share
    return _widened(float(discount @ means), margin, unseen, log, gamma, float(steps))


def _breaks(log: _Log) -> int:
    return int((~log.opens[1:] & (log.rows[1:, 0] != log.rows[:-1, 1])).sum())


def _widened(
    value: float, margin: float, unseen: float, log: _Log, gamma: float, steps: float
) -> tuple[float, float, float]:
    """Add to the margins the least and the most that the part beyond the log could earn.

    Without discounting, that part is taken to last as many steps as an episode does.
    """
    horizon = 1 / (1 - gamma) if gamma < 1 else steps
    low, high = min(log.reward.min(), 0), max(log.reward.max(), 0)
    return value, margin - unseen * low * horizon, margin + unseen * high * horizon


def _by_model(log: _Log, gamma: float, z: float) -> tuple[float, float, float] | str:
    if not len(log.rows):
        return "the states are vectors, which cannot be counted"
    if gamma == 1:
        return "it needs a gamma below 1"
    states = int(log.rows.max()) + 1
    # A log whose episodes never end has no starts to speak of, and every step counts as one.
    starts = (
        log.rows[log.opens, 0] if log.opens.sum() > 1 or log.terminated.any() else log.rows[:, 0]
    )
    (state, following), reward = log.rows[log.followed].T, log.reward[log.followed]
    goes_on = ~log.terminated[log.followed]
    counts = np.bincount(state, minlength=states)
    share = 1 / np.maximum(counts, 1)
    edges, tallies = np.unique(state[goes_on] * states + following[goes_on], return_counts=True)
    source, target = np.divmod(edges, states)
    chance = gamma * tallies * share[source]
    values = _fixed_point(source, target, chance, np.bincount(state, reward, states) * share, gamma)
    first = np.bincount(starts, minlength=states) / len(starts)
    visits = np.maximum(_fixed_point(target, source, chance, first, gamma), 0)
    unseen, thin = visits[counts == 0].sum(), visits[counts == 1].sum() / visits.sum()
    if unseen > MOST_UNSEEN:
        return f"{unseen:.0%} of the policy's return lies beyond actions that the log never took"
    if thin > MOST_THIN:
        return f"{thin:.0%} of the policy's steps rest on actions that the log took only once"
    errors = reward + gamma * values[following] * goes_on - values[state]
    squares = np.bincount(state, errors**2, states)
    # A few samples often agree by chance, so each pair also gets one of the variance of them all.
    pooled = squares.sum() / max(1, len(state) - np.count_nonzero(counts))
    variance = (visits**2 * (squares + pooled) * share**2)[counts > 0].sum()
    variance += values[starts].var() / len(starts)
    return _widened(float(first @ values), z * np.sqrt(variance), unseen, log, gamma, 0)


def _fixed_point(rows: Ints, columns: Ints, weights: Floats, b: Floats, gamma: float) -> Floats:
    """Solve x = b + Mx, where M has those entries."""
    own = rows == columns
    scale = 1 / (1 - np.bincount(rows[own], weights[own], len(b)))
    order = np.flatnonzero(~own)[rows[~own].argsort(kind="stable")]
    sizes = np.bincount(rows[order], minlength=len(b))
    spans = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum()]).astype(np.uint32)
    system = System(
        spans, columns[order].astype(np.uint32), (weights * scale[rows])[order], b * scale
    )
    accelerator = Accelerator(np.zeros(len(b)))
    for _ in relax(system, accelerator, 1e-10 * np.abs(b).max(), int(100 / (1 - gamma))):
        pass
    return accelerator.x
