"""Matchers that are held to one engine, where they would otherwise choose for themselves."""

import numpy as np

from fyke.matching import Matcher, filters, literals, planner, relief
from fyke.matching.groups import Part


def _everything(compiled):
    return np.arange(compiled.rule_count)


def _dfa(compiled):
    return [Part(_everything(compiled))]


def _tails(compiled):
    return [Part(_everything(compiled), np.flatnonzero(relief.broad_nodes(compiled)))]


def _bits(compiled):
    return [Part(_everything(compiled), np.zeros(1, np.int64))]


def _groups(compiled):
    """Deal the rules out to one group of each kind."""
    kinds = [*_bits(compiled), *_tails(compiled), *_dfa(compiled)]
    return [Part(part.rules[index::3], part.cuts) for index, part in enumerate(kinds)]


PLANS = {"dfa": _dfa, "tails": _tails, "bits": _bits, "groups": _groups}
ENGINES = ["chosen", "tiny", *PLANS, *(f"filtered {name}" for name in PLANS)]


def force(matcher, engine, sample=b""):
    """Hold a matcher to one of `ENGINES`. A filter goes before each group that has literals."""
    engines = matcher.engines
    if engine == "chosen":
        return matcher
    engines.planner = None
    if engine == "tiny":
        engines.memory, engine = 0, "dfa"
    plan = PLANS[engine.removeprefix("filtered ")](engines.compiled)
    engines.install([part for part in plan if len(part.rules)] or plan[-1:])
    if engine.startswith("filtered"):
        sample = literals.Sample(sample)
        for running in engines.running:
            if found := planner.find_literals(engines.compiled, running.part, sample):
                running.search(found, filters.build_filter(found, sample))
        engines.refresh()
    return matcher


def forced(patterns, engine, **options):
    return force(Matcher(patterns, **options), engine)


def pairs(ends):
    """Return an array of ends as a list of (end, rule)."""
    return list(zip(ends["end"].tolist(), ends["rule"].tolist(), strict=True))
