"""`fyke explain`."""

import json
import random

from click.testing import CliRunner

from fyke.cli.explain import command


def explain(*args, sample=None):
    result = CliRunner().invoke(command, [*args, *["-"] * (sample is not None)], input=sample)
    return result.exit_code, result.output


def test_a_costly_rule_is_named_with_its_engine_and_its_cause():
    sample = "".join(random.Random(0).choices("ab", k=200_000))
    rules = ["-e", "(?i)time(d )?out", "-e", "a[ab]{30}c"]
    calm, wild = map(json.loads, explain(*rules, "--json", sample=sample)[1].splitlines())
    assert (calm["engine"], calm["reasons"], calm["positions"]) == ("DFA", [], 9)
    assert {text.lower() for text in calm["literals"]} == {"timeout", "timed out"}
    assert (wild["engine"], wild["literals"]) == ("bit-parallel", ["c"])
    assert calm["group"] != wild["group"]
    costly = explain(*rules, sample=sample)[1].partition("Costly")[2]
    assert "1: overflows" in costly and "partial matches alive" in costly and "0:" not in costly


def test_a_single_rule_is_drawn():
    assert explain("-e", r"a(b|cd)*\d+$")[1].partition("Rule 0:\n")[2].splitlines() == [
        "         0 start  → 1",
        "┌─┌───   1 'a'    → 2, 3, 5",
        "├─│─┌▶   2 'b'    → itself, 3, 5",
        "│ ├▶│─   3 'c'    → 4",
        "│ └─└─   4 'd'    → 2, 3, 5",
        "└▶────   5 [0-9]  → itself, 6",
        "         6 $      → 7",
        "         7 end",
    ]


def test_the_picture_for_graphviz_quotes_its_labels():
    code, output = explain("-e", r'"\\', "--dot")
    assert code == 0 and output.startswith("digraph")
    assert r"""1 [label="'\"'"];""" in output and r"""2 [label="'\\'"];""" in output


def test_a_rules_text_cannot_act_on_the_terminal(tmp_path):
    path = tmp_path / "rules.jsonl"
    path.write_text(json.dumps({"id": "\x9b1m", "pattern": "\x1b]0;\x9bx"}))
    code, output = explain("--rules", str(path))
    assert code == 0 and not {"\x1b", "\x9b"} & set(output)


def test_it_asks_for_rules_that_exist():
    assert explain()[0] == explain("-e", "a", "--rule", "other")[0] == 2
