"""Rules that emit the events of a learner's steps."""

import json
from datetime import datetime

import pytest

from fyke.core.errors import FykeError
from tests.processors.scan.partition import Partition, make_jobs, write_settings
from tests.support import run_fyke

RULES = [
    {"pattern": r"(?P<what>\w+) full.*", "emit": {"model": "ops", "state": "{what} full"}},
    {
        "pattern": r"(?P<svc>\w+): restart( #(?P<n>\d+))?\n",
        "emit": {"model": "ops-{svc}", "episode": "{svc}", "action": 2, "id": "{n}"},
    },
    {
        "pattern": r"took (?P<ms>\S+)",
        "emit": {"model": "ops", "reward": "-{ms}", "terminated": True},
    },
]
LOG = b"queue full!\nweb: restart #7\ndb: restart\ntook 012.5\n"
STEPS = [
    ("ops", {"episode": "s", "state": "queue full"}),
    ("ops-web", {"episode": "web", "action": 2, "id": "7"}),
    ("ops-db", {"episode": "db", "action": 2}),
    ("ops", {"episode": "s", "reward": -12.5, "terminated": True}),
]
ENDING = ("ops", {"episode": "s", "truncated": True})


@pytest.fixture(params=["msgpack", "json"])
def start(request, tmp_path):
    scan = {"steps": "steps", "format": request.param}
    return lambda rules, **source: Partition(make_jobs(tmp_path, rules, scan, **source)[0], 2)


def test_each_match_emits_one_step_wherever_the_text_is_cut(start):
    part = start(RULES)
    for byte in LOG:
        part.feed(bytes([byte]))
        part.restart()
    part.feed(None)
    models = [key.decode() for key, _ in part.topics["steps"]]
    assert list(zip(models, part.read("steps"), strict=True)) == [*STEPS, ENDING]
    assert [set(match) & {"text", "captures"} for match in part.read("out")] == [set()] * 4


def test_a_closed_stream_ends_its_episode_before_the_next_begins(start):
    part = start(RULES)
    part.feed(b"a full", None, (None, None), b"b full\n", None, b"c full\n")
    steps = [step.get("state", step.get("truncated")) for step in part.read("steps")]
    assert steps == ["a full", True, "b full", True, "c full"]


def test_the_captures_of_a_cut_match_are_not_used(start):
    part = start(RULES)
    part.feed(b"a full" + b"!" * 70_000, b"!" * 70_000, b"\nb full\n")
    assert [step["state"] for step in part.read("steps")] == ["b full"]
    assert all("longer than the history" in reject.reason for reject in part.rejected)
    assert part.rejected


def test_records_with_no_key_share_their_partitions_episode(start):
    part = start(RULES, framing="records")
    part.feed(b"disk full", key=None)
    assert part.read("steps") == [{"episode": "in:2", "state": "disk full"}]


def test_a_capture_that_overlaps_a_secret_is_never_used(start):
    rules = [
        {"id": "who", "pattern": r"user (?P<u>\S+)", "emit": {"model": "m", "state": "{u}"}},
        {"pattern": r"tok_\w+", "secret": True},
    ]
    part = start(rules)
    part.feed(b"user bob\nuser x:to", b"k_hunter2\nuser al\n", None)
    assert [step.get("state") for step in part.read("steps")] == ["bob", "al", None]
    assert [r.reason for r in part.rejected] == [
        "rule 'who' emits nothing: a capture overlaps a secret"
    ]


@pytest.mark.parametrize("text", ["soon", "1e999", "1.5x", "9" * 2000])
def test_a_reward_that_is_no_number_is_rejected(start, text):
    part = start(RULES, framing="records")
    part.feed(f"took {text}".encode(), b"took 1")
    assert [step["reward"] for step in part.read("steps")] == [-1]
    assert [(reject.kind, reject.offset) for reject in part.rejected] == [("signal", 0)]


def test_a_time_is_seconds_or_iso_8601(start):
    part = start(
        [{"pattern": "@(?P<t>.+)", "emit": {"model": "m", "state": 1, "time": "{t}"}}],
        framing="records",
    )
    zoned = ["2024-02-29T23:59:58Z", "2100-03-01T00:00:00.25+05:30", "1999-12-31 12:00:01-0800"]
    times = [
        *zoned,
        "2025-01-02 03:04:05,678",
        "17.5",
        "2025-13-02 03:04:05",
        "2025-01-02 03:04:05 PM",
    ]
    part.feed(*(b"@" + time.encode() for time in times))
    expected = [datetime.fromisoformat(t).timestamp() for t in [*zoned, times[3] + "Z"]]
    assert [step["time"] for step in part.read("steps")] == [*expected, 17.5]
    assert len(part.rejected) == 2


def test_signals_need_a_topic(tmp_path):
    with pytest.raises(FykeError, match=r"learn\.steps"):
        make_jobs(tmp_path, RULES)


def test_on_files_steps_name_their_model_and_take_the_line_as_time(tmp_path):
    (tmp_path / "s").write_bytes(LOG)
    config = write_settings(tmp_path, RULES)
    done = run_fyke("scan", "--config", config, "--steps", "s", cwd=tmp_path)
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        step | {"model": model, "time": line} for line, (model, step) in enumerate(STEPS, 1)
    ]
