"""Which engines a matcher chose for each rule on a sample, and which rules are costly there."""

from dataclasses import dataclass, field

import numpy as np

from fyke.matching import literals, relief
from fyke.matching.groups import Running
from fyke.matching.kernels.layout import CHAR, TAIL
from fyke.matching.matcher import Matcher

_SURVEYED = 1 << 16
_TRIED_ALONE = 24  # so many of the busiest rules are also run by themselves
_MANY_STATES, _DENSE, _LINGERING = 500, 0.01, 0.2


@dataclass
class Report:
    """One rule. `live` is how many of its classes hold a partial match at once, on average."""

    rule: int
    group: int
    engine: str
    filtered: bool
    literals: list[str]
    positions: int
    ends: int
    live: float
    reasons: list[str] = field(default_factory=list)
    """Why it is costly, if it is."""


def explain(matcher: Matcher, sample: bytes) -> list[Report]:
    """Scan a sample with a clone of the matcher, and report on each rule."""
    matcher = matcher.clone()
    engines = matcher.engines
    compiled, automaton = engines.compiled, engines.compiled.automaton
    ends = np.zeros(compiled.rule_count, np.int64)
    for part in matcher.scan_spans(sample, np.array([0]), np.array([len(sample)])):
        ends += np.bincount(part.rule, minlength=len(ends))
    head, takes = sample[:_SURVEYED], automaton.code[: automaton.size] & 15 == CHAR
    positions = np.bincount(automaton.rule_of, takes)
    counted, broad, reports = literals.Sample(head), relief.broad_nodes(compiled), []
    for group, running in enumerate(engines.running):
        live = relief.rule_heat(compiled, relief.survey(engines.work, running, head), broad)
        tails = np.bincount(automaton.rule_of, running.group.role[automaton.own] == TAIL)
        for rule in running.part.rules.tolist():
            found = literals.required(compiled.trees[rule], matcher.utf8, counted)
            texts = sorted(_decoded(text, matcher.utf8) for text in found.texts) if found else []
            figures = int(positions[rule]), int(ends[rule]), round(float(live[rule]), 3)
            engine = _engine(running, tails[rule] > 0)
            reports.append(Report(rule, group, engine, bool(running.literals), texts, *figures))
    for rank, report in enumerate(sorted(reports, key=lambda report: -report.live)):
        if rank < _TRIED_ALONE and report.live:
            alone = Matcher([compiled.trees[report.rule]], matcher.utf8)
            alone.engines.planner = None
            for _ in alone.scan_spans(head, np.array([0]), np.array([len(head)])):
                pass
            stats = alone.stats()
            if stats["clears"]:
                report.reasons.append("overflows a DFA's cache by itself")
            elif stats["states"] >= _MANY_STATES:
                report.reasons.append(f"builds {stats['states']:,} DFA states by itself")
        report.reasons += _reasons(report, len(sample))
    return sorted(reports, key=lambda report: report.rule)


def _decoded(text: bytes, utf8: bool) -> str:
    return text.decode("utf-8" if utf8 else "latin-1", "replace")


def _engine(running: Running, has_tail: bool) -> str:
    if running.group.bits.rooted:
        return "bit-parallel"
    return "DFA, then bit-parallel" if has_tail else "DFA"


def _reasons(report: Report, size: int) -> list[str]:
    reasons = []
    if size and report.ends > _DENSE * size:
        reasons.append(
            f"ends on {report.ends / size:.0%} of the bytes, and each end is written down"
        )
    if report.live >= relief.WILD:
        reasons.append(
            f"keeps {report.live:.1f} partial matches alive at once: "
            "a counted class can hold the rule's own start"
        )
    elif report.live >= _LINGERING:
        reasons.append(
            f"holds a partial match on about {min(report.live, 1):.0%} of the text, "
            "which multiplies the states of the other rules"
        )
    return reasons
