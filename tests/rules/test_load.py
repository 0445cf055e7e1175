"""Our own formats, as people write them."""

import pytest

from fyke.findings import Examples, Finder, Rule, RuleError, Signal
from fyke.findings.examples import check_examples
from fyke.rules import load_rules

FILES = {
    "rules.toml": "[[rule]]\nid = 'a'\npattern = 'x\\d '\n\n[[rule]]\npattern = '#y'\n",
    "rules.jsonl": '{"id": "a", "pattern": "x\\\\d "}\n\n{"pattern": "#y", "id": null}\n',
    "RULES.JSON": '[{"id": "a", "pattern": "x\\\\d "},\n {"pattern": "#y"}]',
    "rules.txt": "# A comment\nx\\d \n\n  \n#y",
}


def load(folder, name, text, **options):
    (folder / name).write_bytes(text.encode())
    return load_rules(folder / name, **options)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_each_format_reads_alike(tmp_path, name, mark, line_end):
    rules = load(tmp_path, name, mark + FILES[name].replace("\n", line_end))
    assert rules == [Rule("x\\d ", None if name == "rules.txt" else "a"), Rule("#y")]


def test_every_option_and_the_defaults(tmp_path):
    text = """
        [defaults]
        report = "matches"
        tags = "web"
        [[rule]]
        id = 7
        pattern = '(?P<ms>\\d+)'
        unless = ["a", "b"]
        inputs = "logs"
        examples = { match = ["1"], no_match = ["a1"] }
        emit = { model = "m", reward = -1, state = "{ms}" }
    """
    (rule,) = load(tmp_path, "r.toml", text)
    assert rule == Rule(
        r"(?P<ms>\d+)",
        "7",
        report="matches",
        unless=("a", "b"),
        tags=("web",),
        inputs=("logs",),
        examples=Examples(("1",), ("a1",)),
        emit=Signal("m", state="{ms}", reward=-1),
    )


def test_includes_change_and_leave_out_rules_and_are_watched(tmp_path):
    (tmp_path / "more").mkdir()
    for name, text in {"a.grep": "x\ny\n", "a.grep~": "z", ".hidden": "z"}.items():
        (tmp_path / "more" / name).write_text(text)
    text = "[[include]]\npath = 'more'\nseverity = 'low'\nexcept = ['a.grep:2']\n"
    sources = []
    rules = load(tmp_path, "r.toml", text, sources=sources)
    assert rules == [Rule("x", "a.grep:1", report="lines", scope="line", severity="low")]
    assert sources == [tmp_path / "r.toml", tmp_path / "more", tmp_path / "more/a.grep"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("r.toml", "", "holds no rules"),
        ("r.toml", "[[rules]]\npattern = 'a'", "did you mean 'rule'"),
        ("r.toml", "[[rule]]\nid = 'x'\npatern = 'a'", "rule x: .* did you mean 'pattern'"),
        ("r.toml", "[[rule]]\npattern = 'a'\nSecret = true", "did you mean 'secret'"),
        ("r.toml", "[[rule]]\npattern = 'a'\nsecret = 'yes'", "Expected `bool`.* `secret`"),
        ("r.toml", "[[rule]]\npattern = 'a'\nreport = 'line'", "\"lines\", not 'line'"),
        ("r.toml", "[[rule]]\npattern = 'a'\nerrors = 9", "from 0 to 8"),
        ("r.toml", "[[rule]]\npattern = 'a'\nemit = {modle = 'm'}", "did you mean 'model'"),
        ("r.toml", "[[rule]]\nid = 'x'", "missing required field `pattern`"),
        ("r.toml", '[[rule]]\npattern = "\\d"', "line 2.* single quotes"),
        ("r.toml", "include = 'r.toml'", "includes itself"),
        ("r.toml", "include = 'gone.toml'", "cannot read .*gone.toml"),
        ("r.toml", "include = {path = 'starter', except = ['x']}", "has no rule 'x'"),
        ("r.jsonl", '{"pattern": "a"}\n{"pattern": ', "line 2"),
        ("r.jsonl", '"a"', "a rule is a table"),
        ("r.jsonl", '{"pattern": ""}', "the pattern is empty"),
        ("r.jsonl", '{"pattern": "a"}\n{"pattern": "b", "id": 0}', "2 rules have the id '0'"),
        ("r.jsonl", "[" * 100_000, "nest too deep"),
        ("r.txt", "[[rule]]\npattern = 'a'", r"name the file \*.toml"),
        ("r.txt", '{"pattern": "a"}', r"name the file \*.jsonl"),
        ("r.txt", "a\0", "zero byte"),
        ("r.txt", "a \nb \n", "every line ends in a space"),
        ("r.yaml", "- a", "not .yaml"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_names_its_fault(tmp_path, name, text, cause):
    with pytest.raises(RuleError, match=cause) as error:
        load(tmp_path, name, text)
    assert name in str(error.value)


def test_the_starter_pack_passes_its_examples():
    rules = load_rules("starter")
    assert all(rule.examples for rule in rules)
    assert check_examples(rules) == []


@pytest.mark.parametrize(
    "secret",
    [
        b"password=QQQ",
        b'"db_password": "QQQ \\" QQQ"',
        b'{\\"secret\\":\\"QQQ QQQ\\"}',
        b"AWS_SECRET_ACCESS_KEY = 'QQQ QQQ'",
        b"redis://:QQQ@QQQ@host",
        b"-----BEGIN RSA " + b"PRIVATE KEY-----\\nQQQQQQQQ\\nQQQ=\\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_the_starter_pack_masks_credentials_in_failures(secret):
    found = Finder(load_rules("starter")).scan(b"connection refused " + secret + b" retrying\n")
    (line,) = (finding.text for finding in found if finding.rule == "connection-failed")
    assert line.startswith("connection refused ") and line.endswith(" retrying")
    assert "Q" not in repr(found)
