"""Other tools' rules load as they are, and find what those tools find."""

import subprocess

import pytest
from msgspec.structs import replace

from fyke.findings import Finder, RuleError
from fyke.matching.syntax import PatternError
from fyke.rules import load_rules
from tests.support import program, shared

GITLEAKS = r"""
title = "ours"
[allowlist]
paths = ['\.lock$']
regexes = ['^EXAMPLE']

[[rules]]
id = "token"
regex = '''(?i)(token|key)=([a-z0-9]+)'''
secretGroup = 2
entropy = 2
keywords = ["Token"]
tags = ["api"]
[[rules.allowlists]]
stopwords = ["dummy", "demo"]
[[rules.allowlists]]
regexTarget = "line"
regexes = ['^#']
[[rules.allowlists]]
condition = "AND"
paths = ['\.md$']
regexes = ['.']
[[rules.allowlists]]
condition = "AND"
regexTarget = "match"
regexes = ['^TOKEN']
stopwords = ["old"]

[[rules]]
id = "files"
path = '\.p12$'
"""
LINES = [
    ("token=abcdef", True),
    ("token=aaaaab", False),
    ("key=abcdef", False),
    ("key=abcdef is a token", True),
    ("token=EXAMPLE12", False),
    ("token=aDummy12", False),
    ("# token=abcdef", False),
    ("token=abcdef # gitleaks:allow", False),
    ("TOKEN=old123", False),
    ("TOKEN=new123", True),
    ("token=old123", True),
]


def test_gitleaks_rules_are_secret_and_keep_their_filters(tmp_path):
    (tmp_path / "gitleaks.toml").write_text(GITLEAKS)
    rules = load_rules(tmp_path / "gitleaks.toml")
    found = Finder(rules).scan("\n".join(line for line, _ in LINES).encode())
    assert [f.line for f in found] == [n for n, (_, leaks) in enumerate(LINES, 1) if leaks]
    assert {(f.rule, f.tags, *set(f.text)) for f in found} == {("token", ("api",), "*")}


def test_a_gitleaks_file_extends_another(tmp_path):
    (tmp_path / "base.toml").write_text(GITLEAKS + "[[rules]]\nid = 'off'\nregex = 'x'")
    (own := tmp_path / ".gitleaks.toml").write_text(
        "[extend]\npath = 'base.toml'\ndisabledRules = ['off']\n"
        "[[rules]]\nid = 'token'\n[rules.allowlist]\nregexes = ['^abc']"
    )
    assert [f.start for f in Finder(load_rules(own)).scan(b"token=abcdef token=ghijkl x")] == [13]
    own.write_text("[extend]\nuseDefault = true")
    with pytest.raises(RuleError, match="default rules"):
        load_rules(own)


def grok_rules(folder, expression, definitions):
    (folder / "patterns").write_text(definitions)
    (folder / "r.toml").write_text(f"grok_patterns = 'patterns'\n[[rule]]\ngrok = '{expression}'")
    return load_rules(folder / "r.toml")


def test_grok_expands_names_into_captures(tmp_path):
    definitions = (
        "# numbers\nDIGITS (?<![0-9])(?>\\d+)\nHEX\t\\h{2}.?*;\n"
        "PAIR %{DIGITS:[net][port]:int}/(?<net.kind>[a-z]+)\n"
    )
    rules = grok_rules(tmp_path, "%{PAIR} %{HEX:id}", definitions)
    (found,) = Finder(rules).scan(b"on 443/tcp fF..;")
    assert found.captures == {"net_port": "443", "net_kind": "tcp", "id": "fF..;"}
    assert [rule.id for rule in load_rules(tmp_path / "patterns", "grok")] == [
        "DIGITS",
        "HEX",
        "PAIR",
    ]


@pytest.mark.parametrize(
    ("definitions", "cause"),
    [
        ("B x", r"defines %\{A\}"),
        ("A %{B}\nB %{A}", "in terms of itself"),
        (
            "A %{N0}\nN40 x\n" + "".join(f"N{i} %{{N{i + 1}}}%{{N{i + 1}}}\n" for i in range(40)),
            "grows",
        ),
        ("A", "line 1: expected a name and a pattern"),
    ],
    ids=["missing", "circle", "huge", "bare"],
)
def test_bad_grok_is_refused(tmp_path, definitions, cause):
    with pytest.raises(RuleError, match=cause):
        grok_rules(tmp_path, "%{A}", definitions)


def grep(option, patterns, text):
    command = [program("grep"), "-na", option, "-f", patterns]
    done = subprocess.run(command, input=text, capture_output=True, env={"LC_ALL": "C"})
    assert done.returncode in (0, 1), done.stderr
    return [int(line.split(b":")[0]) for line in done.stdout.splitlines()]


def selected(rules, text):
    return sorted({finding.line for finding in Finder(rules, utf8=False).scan(text)})


TEXT = b"a\\b\na.b\nab\naab)\nd\n7\nx(a|b)+\n<ab>\nabab1\n*a\na{\n]\n\na^b$c\nb-\naaa\n"
GREP_PATTERNS = {
    ("grep", "-E"): r"a[\.]b [^\]$ \d \<ab\> ^a+?b ^a*+a$ b) (ab)\11 ^a{,1}b a{ []x] ^$ ^a{1}{3}"
    r" [[:digit:]-] [[.-.]] ^(|a)b \`d\' b\s*a",
    ("grep-basic", "-G"): r"(a|b)+ \(ab\)\1 ^a\{2\}b *a ^*a a^b$c ^d\|7$ a\+b) a{",
    ("grep-fixed", "-F"): r"a.b a\b (a|b)+ *a",
}


@pytest.mark.parametrize(("format", "option"), GREP_PATTERNS)
def test_greps_dialects_select_what_grep_does(tmp_path, format, option):
    for pattern in GREP_PATTERNS[format, option].split():
        (path := tmp_path / "patterns").write_text(pattern + "\n")
        assert selected(load_rules(path, format), TEXT) == grep(option, path, TEXT), pattern


@pytest.mark.parametrize(
    ("name", "share"),
    [("gitleaks", 1), ("logcheck", 1), ("sigma", 1), ("fail2ban", 0.95), ("grok", 0.95)],
)
def test_real_rules_load(name, share):
    rules = load_rules(shared(f"data/rules/{name}.jsonl"))
    for report in ("ends", "matches"):
        kept = [replace(rule, report=report) for rule in rules]
        while True:
            try:
                everywhere = Finder(kept).matches_everywhere
                break
            except PatternError as error:
                assert error.cause and error.rule in {rule.id for rule in kept}
                kept = [rule for rule in kept if rule.id != error.rule]
        assert (~everywhere).sum() >= share * len(rules)


def test_logcheck_selects_the_lines_that_grep_does(tmp_path):
    (folder := tmp_path / "ignore.d.server").mkdir()
    rules = load_rules(shared("data/rules/logcheck.jsonl"))
    (path := folder / "all").write_text("".join(f"{rule.pattern}\n" for rule in rules))
    logs = sorted(shared("data/logs").glob("*.log"))
    text = b"".join(log.read_bytes().replace(b"\r", b"").rstrip(b"\n") + b"\n" for log in logs)
    expected = grep("-E", path, text)
    assert len(expected) > 100
    assert selected(load_rules(folder), text) == expected
    assert (
        selected([replace(rule, report="lines", scope="line") for rule in rules], text) == expected
    )
