"""From rules to what runs: triggers for the automaton, and tasks for the second pass.

A rule has one task that reports. A secret has another that hides, if any event can show text. Each
pattern of a filter is a task too. Programs are written only when a task is first needed, since
most rules of a large set never match.
"""

import functools
import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from fyke.findings import program, shapes, triggers
from fyke.findings.kernels import layout
from fyke.findings.kernels.layout import ALL, CONFIRM, DIRECT, END, FIRST, LINE, MASK, SEARCH, SPAN
from fyke.findings.rule import Rule, RuleError
from fyke.matching.syntax import (
    Backreference,
    Chars,
    Concat,
    Conditional,
    Group,
    Node,
    PatternError,
    Repeat,
    parse,
)

_SHORT = 1 << 10  # a trigger up to this long needs no watch at line ends: streams keep as much
_CHARACTER = 4
_TARGETS = {"line": layout.ON_LINE, "match": layout.ON_MATCH, "value": layout.ON_VALUE}


@dataclass
class Task:
    """`fields` are those of `layout.Task` that the rule fixes, and the rest gives its program."""

    fields: dict[str, int]
    tree: Node
    errors: int = 0
    pairs: dict[int, int] = field(default_factory=dict)

    @functools.cached_property
    def program(self) -> program.Program:
        on_line = self.fields["kind"] != SEARCH
        return program.write(
            self.tree, self.errors, self.pairs, on_line, self.fields.get("makes") == SPAN
        )


class Plan:
    """All that a set of rules fixes. Without `tasks`, each trigger is its rule, and that is all."""

    def __init__(
        self, rules: Sequence[Rule], names: Sequence[str], utf8: bool, history: int
    ) -> None:
        self.utf8, self.history = utf8, history
        self.trees: list[Node] = []
        self.triggers: list[Node] = []
        self.owners: list[tuple[int, int]] = []
        self.tasks: list[Task] = []
        self.tests: list[tuple[int, int, int, int]] = []
        self.capture_names: list[tuple[str, ...]] = [()] * len(rules)
        self.lookback, self.keeps_last_line = 0, False
        self._testers: dict[str, int] = {}
        self._twins: Counter[bytes] = Counter()
        self._hiding = any(map(_can_show_a_secret, rules))

        regular = [self._parse(rule, name) for rule, name in zip(rules, names, strict=True)]
        if all(regular) and all(map(_is_plain, rules)):
            self.triggers = self.trees
            return
        for index, (rule, name) in enumerate(zip(rules, names, strict=True)):
            try:
                self._add_rule(index, rule, regular[index])
            except PatternError as error:
                pattern = error.pattern or rule.pattern
                raise PatternError(error.cause, pattern, error.position, name) from None
            except RuleError as error:
                raise RuleError(f"rule {name}: {error}") from None

    def _parse(self, rule: Rule, name: str) -> bool:
        """Add a rule's tree, and tell whether an automaton can run it."""
        try:
            tree, regular = parse(rule.pattern, utf8=self.utf8), True
        except PatternError:
            tree = parse(rule.pattern, utf8=self.utf8, extended=True, rule=name)
            regular = not any(map(shapes.is_irregular, shapes.walk(tree)))
        if (
            rule.scope == "line"
            or rule.errors
            or not regular
            or (rule.report == "lines" and not shapes.shortest(tree))
        ):
            possible, tree = tree, shapes.within_line(tree)
            if shapes.shortest(tree) >= shapes.UNBOUNDED > shapes.shortest(possible):
                why = 'has scope = "line"' if rule.scope == "line" else "is confirmed on its line"
                raise PatternError(f"it needs a line end, but {why}", rule.pattern, 0, name)
        self.trees.append(tree)
        return regular

    def _add_rule(self, index: int, rule: Rule, regular: bool) -> None:
        tree, wants_value = self.trees[index], _wants_value(rule)
        if rule.errors and not regular:
            raise RuleError("errors cannot go with lookaround, atomic groups or backreferences")
        if rule.errors >= max(shapes.shortest(tree), 1):
            raise RuleError(f"with errors = {rule.errors}, it would match at every position")
        makes = {"ends": SPAN if rule.emit else END, "matches": SPAN, "lines": LINE}[rule.report]
        by_match = makes == SPAN or wants_value or any(test.match for test in rule.allow)
        kind = CONFIRM if not regular else SEARCH if by_match or rule.errors else DIRECT
        mode = FIRST if by_match else ALL if makes == END else FIRST if regular else layout.ANY
        fields = {"rule": index, "kind": kind, "mode": mode, "makes": makes, "secret": rule.secret}
        task = Task(fields | self._filters(rule), tree, rule.errors)
        if kind != DIRECT:
            self._choose_groups(task, rule, wants_value)
        task.fields["shows"] = rule.shows_text or bool(rule.emit and rule.emit.captures)

        hides = rule.secret and self._hiding
        if kind == DIRECT:
            self._add_direct(task, rule)
        if kind == DIRECT and not hides:
            return
        _check_size(tree, rule.errors)
        tasks = [] if kind == DIRECT else [task]
        if hides:
            fields = _hiding(index, tree, SEARCH if regular else CONFIRM)
            tasks.append(Task(fields, tree, rule.errors, {} if regular else task.pairs))
        self._add_searches(tasks, rule, regular, hides)
        if hides and not regular and rule.scope != "line":
            self._hide_across_lines(index, rule)

    def _hide_across_lines(self, index: int, rule: Rule) -> None:
        """A secret of several lines cannot be confirmed, so whatever could be one is hidden."""
        tree = triggers.with_surroundings(parse(rule.pattern, utf8=self.utf8, extended=True))
        if shapes.spans_lines(tree):
            _check_size(tree, 0)
            task = Task(_hiding(index, tree, SEARCH) | {"across_lines": True}, tree)
            self._add_searches([task], rule, True, True)

    def _add_direct(self, task: Task, rule: Rule) -> None:
        trigger = tree = task.tree
        if task.fields["makes"] == LINE:
            if rule.scope == "line" or not shapes.spans_lines(tree):
                trigger = triggers.in_a_line(tree)
            elif not (isinstance(tree, Concat) and isinstance(tree.items[-1], Chars)):
                self.keeps_last_line = True
        elif task.fields["test_count"] and shapes.spans_lines(tree):
            self.keeps_last_line = True
        task.fields["lag"] = shapes.shortest(tree) > 0
        self._watch(trigger, [self._add(task, rule)])

    def _add_searches(self, tasks: list[Task], rule: Rule, regular: bool, hides: bool) -> None:
        tree, crossing, back = tasks[0].tree, None, 0
        if not regular:
            trigger, reach = triggers.widened(tree), 0
        elif rule.errors:
            trigger = triggers.pieces(tree, rule.errors)
            reach = shapes.most_bytes(tree) + 2 * _CHARACTER * rule.errors
        else:
            trigger = triggers.lead(tree, eager=rule.secret)
            reach = shapes.most_bytes(trigger) + _CHARACTER  # its end may wait for one more
            if shapes.spans_lines(trigger):
                if hides or reach > min(_SHORT, self.history // 2):
                    crossing, back = triggers.crossing(trigger), _CHARACTER
                else:
                    back, self.lookback = reach, max(self.lookback, reach)
        lag = shapes.shortest(trigger) > 0
        for task in tasks:
            task.fields |= {"lag": lag, "reach": min(reach, shapes.UNBOUNDED), "back": back}
        indices = [self._add(task, rule) for task in tasks]
        self._watch(trigger, indices)
        if crossing is not None:
            self._watch(crossing, indices)

    def _watch(self, trigger: Node, tasks: list[int]) -> None:
        self.triggers.append(trigger)
        self.owners.append((tasks[0], tasks[1] if len(tasks) > 1 else -1))

    def _add(self, task: Task, rule: Rule) -> int:
        """Add a task under a fingerprint of all that its state depends on, which is not its id."""
        fields = task.fields
        defining = [program.VERSION, self.utf8, rule.pattern, rule.scope, int(rule.errors)]
        defining += [fields["kind"], fields["mode"], fields["makes"], list(task.pairs.items())]
        text = ascii(defining).encode()
        self._twins[text] += 1
        fields["fingerprint"] = digest(b"%s%d" % (text, self._twins[text]))
        self.tasks.append(task)
        return len(self.tasks) - 1

    def _choose_groups(self, task: Task, rule: Rule, wants_value: bool) -> None:
        """Give registers to the groups that events or filters need. Namesakes share theirs."""
        nodes = list(shapes.walk(task.tree))
        groups = [node for node in nodes if isinstance(node, Group)]
        named = [group for group in groups if group.name and task.fields["makes"] == SPAN]
        names = tuple(dict.fromkeys(group.name or "" for group in named))
        for name in rule.emit.captures if rule.emit else ():
            if name not in names:
                raise RuleError(f"emit uses {{{name}}}, but the pattern has no group of that name")
        if not 0 <= rule.value_group <= len(groups):
            raise RuleError(f"the pattern has no group {rule.value_group}")
        places = {name: place for place, name in enumerate(names, 1)}
        task.pairs = {group.index: places[group.name or ""] for group in named}
        count, wanted = len(names), _referred_to(nodes)
        if wants_value:
            wanted += [rule.value_group] if rule.value_group else [group.index for group in groups]
        for index in wanted:
            if index not in task.pairs:
                task.pairs[index] = count = count + 1
        self.capture_names[task.fields["rule"]] = names
        value = task.pairs.get(rule.value_group, 0) if wants_value else -1
        task.fields |= {"named": len(names), "pairs": count, "value": value}

    def _filters(self, rule: Rule) -> dict[str, int]:
        first = len(self.tests)
        unless = [rule.unless] if isinstance(rule.unless, str) else rule.unless
        if rule.requires is not None:
            self.tests.append((self._tester(rule.requires), layout.ON_LINE, False, True))
        self.tests += [(self._tester(pattern), layout.ON_LINE, True, True) for pattern in unless]
        for test in rule.allow:
            given = [(part, getattr(test, part)) for part in _TARGETS if getattr(test, part)]
            for part, pattern in given:
                self.tests.append(
                    (self._tester(pattern), _TARGETS[part], True, part == given[-1][0])
                )
        return {
            "first_test": first,
            "test_count": len(self.tests) - first,
            "needs_line": any(test[1] == layout.ON_LINE for test in self.tests[first:]),
            "entropy": round(rule.entropy * 1e6),
            "value": -1,
        }

    def _tester(self, pattern: str) -> int:
        if pattern not in self._testers:
            tree = parse(pattern, utf8=self.utf8, extended=True)
            if shapes.is_optional(tree):
                raise PatternError("this filter matches every text", pattern)
            _check_size(tree, 0, pattern)
            referred = dict.fromkeys(_referred_to(list(shapes.walk(tree))))
            pairs = {index: place for place, index in enumerate(referred, 1)}
            self._testers[pattern] = len(self.tasks)
            self.tasks.append(Task({"kind": layout.TEST, "mode": layout.ANY}, tree, 0, pairs))
        return self._testers[pattern]


def digest(data: bytes) -> int:
    """Return a hash that is the same in every process and release."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)


def _check_size(tree: Node, errors: int, pattern: str = "") -> None:
    if program.size_of(tree, errors) > program.MAX_SIZE:
        limit = f"{program.MAX_SIZE:,} steps, with its repeats and errors written out"
        raise PatternError(f"for a second pass, a pattern may have {limit}", pattern)


def _hiding(rule: int, tree: Node, kind: int) -> dict[str, int]:
    # All the ends of `".*?"` would reach to the last quote, which is not what it means.
    lazy = any(type(n) is Repeat and n.most is None and not n.greedy for n in shapes.walk(tree))
    return {"rule": rule, "makes": MASK, "kind": kind, "mode": FIRST if lazy else ALL}


def _referred_to(nodes: list[Node]) -> list[int]:
    return [node.index for node in nodes if isinstance(node, Backreference | Conditional)]


def _wants_value(rule: Rule) -> bool:
    return bool(rule.entropy or any(test.value for test in rule.allow))


def _is_plain(rule: Rule) -> bool:
    filtered = rule.unless != () or rule.requires is not None or rule.allow or rule.entropy
    return rule.report == "ends" and not (rule.errors or rule.emit or filtered)


def _can_show_a_secret(rule: Rule) -> bool:
    """The text of a secret's own match is masked whole, so that takes no search for secrets."""
    has_text = rule.shows_text or bool(rule.emit and rule.emit.captures)
    return rule.report == "lines" or (has_text and not rule.secret)
