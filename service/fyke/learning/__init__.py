"""Transitions to tables to policies. Names load on first use, so `options` needs no Numba."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fyke.learning.learner import Learner
    from fyke.learning.options import Options

_LEARNERS = {
    "q-learning": ("direct", "QLearning"),
    "sarsa": ("direct", "SARSA"),
    "linear": ("direct", "Linear"),
    "ucb": ("direct", "UCB"),
    "thompson": ("direct", "Thompson"),
    "rmax": ("planners", "RMax"),
    "mbie-eb": ("planners", "MBIEEB"),
}
_MODULE_OF = {name: module for module, name in _LEARNERS.values()} | {
    "DivergenceError": "learner",
    "Learner": "learner",
    "Policy": "policy",
    "Schedule": "options",
    "evaluate": "evaluation",
    "solve": "solver",
    "warm_up": "warming",
}


def create(options: "Options") -> "Learner":
    """Return the learner that the options ask for, with no model yet."""
    return __getattr__(_LEARNERS[options.algorithm][1]).empty(options)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
