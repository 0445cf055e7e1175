"""gitleaks' configuration as rules.

A stream has no path and no commit. So a rule applies whatever its `path`, one with no `regex` is
left out, and an allowlist counts only for what it says about text.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec import Struct

from fyke.findings.rule import Filter, Rule, RuleError
from fyke.rules.dialects import from_fixed

_TARGETS = {"": "value", "secret": "value", "match": "match", "line": "line"}
_INLINE_ALLOW = Filter(line="gitleaks:allow")


class _Allowlist(Struct, rename=lambda name: name.replace("_", "")):
    condition: str = "OR"
    regex_target: str = ""
    regexes: list[str] = []
    stopwords: list[str] = []
    paths: list[str] = []
    commits: list[str] = []
    target_rules: list[str] = []


class _Rule(Struct):
    id: str
    description: str = ""
    regex: str = ""
    secretgroup: int = 0
    entropy: float = 0.0
    keywords: list[str] = []
    tags: list[str] = []
    skipreport: bool = False
    allowlist: _Allowlist | None = None
    allowlists: list[_Allowlist] = []


class _Extend(Struct):
    path: str = ""
    usedefault: bool = False
    disabledrules: list[str] = []


class _Config(Struct):
    rules: list[_Rule] = []
    extend: _Extend = msgspec.field(default_factory=_Extend)
    allowlist: _Allowlist | None = None
    allowlists: list[_Allowlist] = []


def is_gitleaks(document: dict[str, Any]) -> bool:
    """Tell a gitleaks file from one of ours."""
    rules = document.get("rules")
    tables = rules if isinstance(rules, list) else []
    return "extend" in document or any(isinstance(t, dict) and "regex" in t for t in tables)


def read_gitleaks(document: dict[str, Any], load_base: Callable[[str], list[Rule]]) -> list[Rule]:
    """Return a configuration's rules. `load_base` reads the file that it extends."""
    config = msgspec.convert(_lowered(document), _Config)
    if config.extend.usedefault:
        raise RuleError(
            "fyke does not hold gitleaks' default rules: "
            'in [extend], put path = "gitleaks.toml", a copy of them, in place of useDefault'
        )
    base = load_base(config.extend.path) if config.extend.path else []
    rules = {rule.id: rule for rule in base if rule.id not in config.extend.disabledrules}
    for table in config.rules:
        if not table.skipreport and (table.regex or table.id in rules):
            new = Rule("", table.id, report="matches", secret=True, allow=(_INLINE_ALLOW,))
            rules[table.id] = _changed(rules.get(table.id, new), table)
    for allowlist in filter(None, [config.allowlist, *config.allowlists]):
        filters = _filters(allowlist)
        for name in allowlist.target_rules or rules:
            if rule := rules.get(name):
                rules[name] = msgspec.structs.replace(rule, allow=rule.allow + filters)
    return list(rules.values())


def _lowered(value: Any) -> Any:
    """gitleaks reads keys in any letter case."""
    if isinstance(value, dict):
        return {key.lower(): _lowered(item) for key, item in value.items()}
    return [_lowered(item) for item in value] if isinstance(value, list) else value


def _changed(rule: Rule, table: _Rule) -> Rule:
    allowlists = filter(None, [table.allowlist, *table.allowlists])
    keywords = [rule.requires, _any_word(table.keywords)]
    return msgspec.structs.replace(
        rule,
        pattern=table.regex or rule.pattern,
        description=table.description or rule.description,
        value_group=table.secretgroup or rule.value_group,
        entropy=table.entropy or rule.entropy,
        requires="|".join(filter(None, keywords)) or None,
        tags=(*rule.tags, *table.tags),
        allow=rule.allow + tuple(test for each in allowlists for test in _filters(each)),
    )


def _filters(allowlist: _Allowlist) -> tuple[Filter, ...]:
    target = _TARGETS.get(allowlist.regex_target.lower())
    if target is None:
        raise RuleError(f"regexTarget is secret, match or line, not {allowlist.regex_target!r}")
    regexes = "|".join(f"(?-m:{pattern})" for pattern in allowlist.regexes)
    words = _any_word(allowlist.stopwords)
    if allowlist.condition.upper() not in ("AND", "&&"):
        tests = [(target, regexes), ("value", words)]
        return tuple(Filter(**{part: pattern}) for part, pattern in tests if pattern)
    if allowlist.paths or allowlist.commits or not (regexes or words):
        return ()
    if regexes and words and target == "value":
        return (Filter(value=f"^(?=.*(?:{regexes})).*{words}"),)
    return (Filter(**{"value": words or None} | ({target: regexes} if regexes else {})),)


def _any_word(words: Iterable[str]) -> str:
    """Return a pattern for any of the words in any case, grouped by first letter for speed."""
    rests = defaultdict(list)
    for word in filter(None, words):
        rests[word[0].lower()].append(from_fixed(word[1:]))
    groups = (f"{from_fixed(first)}(?:{'|'.join(rest)})" for first, rest in rests.items())
    return f"(?i:{'|'.join(groups)})" if rests else ""
