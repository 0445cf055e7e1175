"""A changed file of rules, taken up by a running worker."""

import pytest

from tests.processors.scan.partition import Partition, make_jobs, pick, write_rules


def settle(job):
    for _ in range(4):
        job.refresh()


@pytest.fixture
def part(tmp_path):
    part = Partition(make_jobs(tmp_path, [{"id": "abc", "pattern": "abc"}])[0])
    settle(part.job)
    part.feed(b"ab")
    return part


@pytest.mark.parametrize("report", ["ends", "matches"])
def test_a_partial_match_survives_an_added_rule(part, tmp_path, report):
    added = {"id": "new", "pattern": "cd", "report": report}
    write_rules(tmp_path, [added, {"id": "abc", "pattern": "abc"}])
    settle(part.job)
    assert pick(part.feed(b"c", b"d", None), "rule", "end") == [("abc", 3), ("new", 4)]
    assert part.job.status()["rules"] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[rule]\n", "rules.toml"),
        ("", "no rules"),
        ("[[rule]]\nid = 'bad'\npattern = '('", "bad"),
        ("[[rule]]\npattern = 'a*'", "every position"),
        (None, "rules.toml"),
    ],
)
def test_a_bad_file_keeps_the_old_rules_and_says_why_once(part, tmp_path, caplog, text, cause):
    path = tmp_path / "rules.toml"
    path.unlink() if text is None else path.write_text(text)
    settle(part.job)
    assert cause in part.job.status()["reload_error"]
    assert caplog.text.count("the old rules stay in use") == 1
    assert pick(part.feed(b"c"), "rule") == [("abc",)]

    write_rules(tmp_path, [{"id": "x", "pattern": "x"}])
    settle(part.job)
    assert part.job.status()["reload_error"] is None
    assert pick(part.feed(b"abcx"), "rule", "end") == [("x", 7)]


def test_a_file_that_is_being_written_is_not_taken_up(part, tmp_path):
    write_rules(tmp_path, ["first"])
    part.job.refresh()
    part.wait(1)
    write_rules(tmp_path, ["first", {"id": "abc", "pattern": "abc"}])
    settle(part.job)
    assert pick(part.feed(b"c"), "rule") == [("abc",)]


def test_an_included_file_is_watched_too(part, tmp_path):
    (tmp_path / "rules.toml").write_text("include = ['more.txt']")
    for pattern in ("x", "yy"):
        (tmp_path / "more.txt").write_text(pattern)
        settle(part.job)
        assert len(part.feed(pattern.encode())) == 1
