"""Rules to findings: the matcher's ends, and a second pass for rules that ask for more."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fyke.findings.rule import Examples, Filter, Rule, RuleError, Signal

if TYPE_CHECKING:
    from fyke.findings.finder import Finder

__all__ = ["Examples", "Filter", "Finder", "Rule", "RuleError", "Signal"]


def __getattr__(name: str) -> Any:
    # Reading rules needs no compiler, which takes long to import.
    if name == "Finder":
        return import_module("fyke.findings.finder").Finder
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
