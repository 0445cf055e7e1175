"""What a learner can be told: the body of a `[learn.model.NAME]` table, one struct an algorithm."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import msgspec

from fyke.core.errors import FykeError

MAX_ACTIONS = 4096
MAX_REWARD = 1e100
"""Sums and squares of rewards up to this size cannot overflow."""
MAX_FEATURES = 65_536
STATE_FORMAT = 1


class OptionError(FykeError, ValueError):
    """A learner cannot be made as asked."""


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise OptionError(message)


class Schedule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A value that moves evenly from `start` to `end` over a model's first `steps` updates."""

    start: float
    end: float
    steps: int

    def __post_init__(self) -> None:
        _require(self.steps >= 1, "a schedule's steps must be at least 1")


def as_schedule(value: float | Schedule) -> Schedule:
    """Return a constant as the schedule that stays there."""
    return value if isinstance(value, Schedule) else Schedule(value, value, 1)


class Options(
    msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="algorithm"
):
    """What every algorithm takes."""

    actions: int | tuple[str, ...]
    gamma: float = 0.95
    reward_range: tuple[float, float] | None = None
    forgetting: float = 0.0
    """The share of what a state has taught that fades at each visit to it."""
    id_window: int = 100_000
    """A transition is a repeat if its id was among this many of the model's latest ids."""
    max_states: int = 10_000_000

    _binding: ClassVar[tuple[str, ...]] = ("actions",)
    """The options that give stored state its meaning."""

    @property
    def algorithm(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def action_count(self) -> int:
        return self.actions if isinstance(self.actions, int) else len(self.actions)

    @property
    def action_names(self) -> tuple[str, ...]:
        """Empty when `actions` is a count."""
        return () if isinstance(self.actions, int) else self.actions

    @property
    def reward_span(self) -> float:
        """The width of `reward_range`, or 0 without one."""
        return self.reward_range[1] - self.reward_range[0] if self.reward_range else 0.0

    @property
    def dimensions(self) -> int:
        """The length of a state that is a vector, or 0 where states are integers and strings."""
        return 0

    @property
    def untried(self) -> tuple[float, float]:
        """What an action that was never tried is worth: when exploring, and when exploiting."""
        return 0.0, 0.0

    def __post_init__(self) -> None:
        names = self.action_names
        _require(1 <= self.action_count <= MAX_ACTIONS, f"actions must number 1 to {MAX_ACTIONS}")
        _require(len(set(names)) == len(names), "two actions have the same name")
        _require(all(names), "an action's name is empty")
        _require(0 <= self.gamma <= 1, "gamma must be from 0 to 1")
        _require(0 <= self.forgetting < 1, "forgetting must be at least 0 and below 1")
        _require(0 <= self.id_window <= 10**8, "id_window must be from 0 to 100,000,000")
        _require(self.max_states >= 1, "max_states must be at least 1")
        if self.reward_range is not None:
            low, high = self.reward_range
            _require(
                -MAX_REWARD <= low <= high <= MAX_REWARD,
                "reward_range must be two finite numbers, the lower first",
            )

    def fingerprint(self) -> dict[str, Any]:
        """Return, in plain types, what must be stored with a model's state for `misfit`."""
        plain = msgspec.json.decode(msgspec.json.encode(self))
        return {"format": STATE_FORMAT} | {key: plain[key] for key in ("algorithm", *self._binding)}

    def misfit(self, stored: Mapping[str, Any]) -> str | None:
        """Name the option that keeps state with the fingerprint `stored` from being used."""
        for key, value in self.fingerprint().items():
            if stored.get(key) != value:
                return f"{key} is now {value!r}, but the stored state has {stored.get(key)!r}"
        return None


class TemporalOptions(Options, frozen=True, kw_only=True):
    """What the temporal-difference learners share."""

    alpha: float | None = None
    """A constant learning rate. Without one a pair's nth update has the rate n ** -omega."""
    omega: float = 0.6
    initial: float = 0.0
    exploration: Literal["epsilon-greedy", "boltzmann"] = "epsilon-greedy"
    epsilon: float | Schedule = 0.1
    temperature: float | Schedule = 1.0

    _binding: ClassVar[tuple[str, ...]] = ("actions", "gamma", "initial")

    @property
    def untried(self) -> tuple[float, float]:
        return self.initial, self.initial

    def __post_init__(self) -> None:
        super().__post_init__()
        epsilon, heat = as_schedule(self.epsilon), as_schedule(self.temperature)
        _require(self.alpha is None or 0 < self.alpha <= 1, "alpha must be above 0 and at most 1")
        _require(0 < self.omega <= 1, "omega must be above 0 and at most 1")
        _require(abs(self.initial) <= MAX_REWARD, "initial must be finite")
        _require(0 <= epsilon.start <= 1 and 0 <= epsilon.end <= 1, "epsilon must be from 0 to 1")
        _require(
            0 < heat.start < math.inf and 0 < heat.end < math.inf, "temperature must be above 0"
        )


class QLearningOptions(TemporalOptions, frozen=True, kw_only=True, tag="q-learning"):
    """Q-learning (Watkins, 1989)."""


class SarsaOptions(TemporalOptions, frozen=True, kw_only=True, tag="sarsa"):
    """SARSA (Rummery and Niranjan, 1994)."""


class LinearOptions(TemporalOptions, frozen=True, kw_only=True, tag="linear"):
    """Q-learning on `features` given numbers, or on tiles over the box from `low` to `high`."""

    alpha: float | None = 0.1
    features: int | None = None
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    tilings: int = 8
    tiles: int = 8

    _binding: ClassVar[tuple[str, ...]] = (
        *TemporalOptions._binding,
        *("features", "low", "high", "tilings", "tiles"),
    )

    @property
    def dimensions(self) -> int:
        return self.features or len(self.low)

    @property
    def untried(self) -> tuple[float, float]:
        weight = self.initial / self.tilings
        return weight, weight

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(
            (self.features is None) == bool(self.low or self.high),
            "linear needs either features (how many), or low and high (the box to tile)",
        )
        _require(1 <= self.dimensions <= MAX_FEATURES, f"a state has 1 to {MAX_FEATURES} numbers")
        _require(
            len(self.low) == len(self.high)
            and all(0 < b - a < math.inf for a, b in zip(self.low, self.high, strict=True)),
            "low and high must be finite and of one length, and each low below its high",
        )
        _require(not (self.features and self.initial), "initial needs tiles, not given features")
        _require(1 <= self.tilings <= 256, "tilings must be from 1 to 256")
        _require(1 <= self.tiles <= 65_536, "tiles must be from 1 to 65,536")
        _require(
            self.tilings * (self.tiles + 1) ** len(self.low) < 2**63,
            "too many tiles: tilings * (tiles + 1) ** dimensions must be below 2 ** 63",
        )


class PlannerOptions(Options, frozen=True, kw_only=True):
    """What the learners that count transitions and plan on them share."""

    _binding: ClassVar[tuple[str, ...]] = ("actions", "forgetting", "reward_range")

    @property
    def untried(self) -> tuple[float, float]:
        # An episode may end at once, so the worth of one step alone also bounds a return.
        low, high = self.reward_range or (0, 0)
        return max(high, high / (1 - self.gamma)), min(low, low / (1 - self.gamma))

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(
            self.reward_range is not None,
            f"{self.algorithm} needs reward_range: the lowest and the highest reward of one step",
        )
        _require(self.gamma <= 0.9999, f"{self.algorithm} needs a gamma of at most 0.9999")

    def misfit(self, stored: Mapping[str, Any]) -> str | None:
        now, before = self.reward_range, stored.get("reward_range")
        if now and before and now[0] <= before[0] and before[1] <= now[1]:
            stored = {**stored, "reward_range": list(now)}
        return super().misfit(stored)


class RMaxOptions(PlannerOptions, frozen=True, kw_only=True, tag="rmax"):
    """R-max (Brafman and Tennenholtz, 2002)."""

    m: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self.m >= 1, "m must be at least 1")
        most = 1 / (2 * self.m * self.action_count)
        _require(
            self.forgetting <= most,
            f"forgetting must be at most 1 / (2 * m * actions) = {most:.3g}, "
            "or actions are forgotten as fast as they are tried",
        )


class MbieOptions(PlannerOptions, frozen=True, kw_only=True, tag="mbie-eb"):
    """MBIE-EB (Strehl and Littman, 2008)."""

    beta: float = 0.4
    """A pair tried n times earns beta * (high - low) / sqrt(n) on top of its reward."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(0 <= self.beta <= 1e6, "beta must be from 0 to 1,000,000")


class BanditOptions(Options, frozen=True, kw_only=True):
    """What the bandits share. They learn each state's rewards alone, and ignore `gamma`."""

    _binding: ClassVar[tuple[str, ...]] = ("actions", "forgetting")


class UcbOptions(BanditOptions, frozen=True, kw_only=True, tag="ucb"):
    """UCB1 (Auer, Cesa-Bianchi and Fischer, 2002)."""

    c: float = 1.0
    """Scales the bonus, which is the rewards' span times sqrt(2 ln(visits) / n)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(0 <= self.c <= 1e6, "c must be from 0 to 1,000,000")


class ThompsonOptions(BanditOptions, frozen=True, kw_only=True, tag="thompson"):
    """Thompson sampling with normal beliefs (Agrawal and Goyal, 2013)."""


AnyOptions = (
    QLearningOptions
    | SarsaOptions
    | RMaxOptions
    | MbieOptions
    | LinearOptions
    | UcbOptions
    | ThompsonOptions
)
ALGORITHMS: dict[str, type[Options]] = {
    str(kind.__struct_config__.tag): kind for kind in AnyOptions.__args__
}


def parse(plain: Mapping[str, Any]) -> Options:
    """Return the options that a mapping with an `algorithm` key spells."""
    try:
        return msgspec.convert(plain, AnyOptions)
    except msgspec.ValidationError as error:
        raise OptionError(str(error).replace("`$.", "`")) from None
