"""Scan streams for many regular expressions and learn policies from events.

Names load on first use, so that the command line starts without importing Numba.
"""

from importlib import import_module
from typing import Any

_PUBLIC = {
    "fyke.core.errors": ["FykeError"],
    "fyke.matching": ["Matcher", "PatternError"],
    "fyke.findings": ["Finder", "Rule", "RuleError"],
    "fyke.rules": ["load_rules"],
    "fyke.learning": [
        "MBIEEB",
        "SARSA",
        "UCB",
        "Linear",
        "Policy",
        "QLearning",
        "RMax",
        "Thompson",
        "evaluate",
        "solve",
    ],
    "fyke.agent": ["Agent", "AsyncAgent"],
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fyke' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_MODULE_OF[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
