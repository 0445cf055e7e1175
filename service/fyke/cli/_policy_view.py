"""A policy as a table for people."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fyke.core.terminal import harmless
from fyke.learning.policy import Policy

MOST_STATES = 1000
_MOST_ACTIONS = 12


def policy_lines(
    name: str, policy: Policy, figures: Mapping[str, Any], everything: bool = False
) -> Iterator[str]:
    """Yield a heading made from the fields of a `Summary`, and a row for each state."""
    options, states = policy.options, policy.states
    unit = "feature" if options.dimensions else "state"
    yield f"{_text(name)}: {options.algorithm}, {policy.updates:,} updates, {len(states):,} {unit}s"
    if figures:
        repeats = f", {figures['repeats']:,} repeats dropped" if figures["repeats"] else ""
        yield (
            f"coverage {figures['coverage']:.0%} of their actions; lately a reward of "
            f"{figures['recent_reward']:.4g} and a change of {figures['recent_change']:.3g} "
            f"per update{repeats}"
        )
    best, values, q, counts, allowed, _ = policy.entries
    visits = counts.sum(axis=1)
    shown = np.argsort(-visits, kind="stable")[: None if everything else MOST_STATES].tolist()
    shown.sort(key=lambda row: (isinstance(states[row], str), states[row]))
    actions = [_text(action) for action in options.action_names or range(options.action_count)]
    columns = [[unit, *(_text(states[row]) for row in shown)]]
    if not options.dimensions:
        columns.append(["best", *(actions[action] for action in best[shown].tolist())])
        columns.append(["value", *(f"{value:.6g}" for value in values[shown].tolist())])
    columns.append(["visits", *(f"{count:,}" for count in visits[shown].tolist())])
    if options.dimensions or len(actions) <= _MOST_ACTIONS:
        usable = counts > 0 if allowed is None else (counts > 0) & allowed
        for index, action in enumerate(actions):
            cells = zip(q[shown, index].tolist(), usable[shown, index].tolist(), strict=True)
            columns.append([f"q({action})", *(f"{x:.4g}" if known else "-" for x, known in cells)])
    widths = [min(40, max(map(len, column))) for column in columns]
    aligned = [str.ljust] * (1 if options.dimensions else 2) + [str.rjust] * len(columns)
    for row in zip(*columns, strict=True):
        yield "  ".join(pad(cell, n) for pad, cell, n in zip(aligned, row, widths, strict=False))
    if len(shown) < len(states):
        yield f"... and {len(states) - len(shown):,} less visited {unit}s, which --all prints"


def _text(value: object) -> str:
    return harmless(str(value)).replace("\t", "\\t")
