"""`fyke scan`, against grep where it has grep's meaning."""

import gzip
import json
import os
import pty
import subprocess

import pytest
from click.testing import CliRunner

from fyke.cli.scan import command
from fyke.core.terminal import harmless
from tests.support import FYKE, program, run_fyke

LOG = b"ok\nERROR 1 and ERROR 22\n\nwarn a.c\nerror: abc\nlast ERROR 3"


@pytest.fixture
def scan(tmp_path, monkeypatch):
    """Run the command in this process, which is quicker, in a folder with a few files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "d/e").mkdir(parents=True)
    for name, text in {"a": LOG, "b": b"nothing\n", "d/e/c": LOG[3:], "empty": b""}.items():
        (tmp_path / name).write_bytes(text)
    return lambda *args: CliRunner().invoke(command, args, catch_exceptions=False)


@pytest.mark.parametrize(
    "args",
    [
        "-e ERROR a",
        "-e ERROR -e [0-9]+ -n a b d/e/c",
        "-e absent a empty",
        "-e ^$ -n a empty",
        "-i -c -e error a b empty",
        "-l -e ERROR a b a",
        "-q -e warn b a",
        "-o -n -H -e ERROR.[0-9]+ a",
        "-F -e a.c a",
        "-r -e warn d",
        "--no-filename -e warn a d/e/c",
        "-e warn missing a",
        "-e warn d",
    ],
)
def test_prints_and_exits_as_grep_does(scan, args):
    flags = [] if "-F" in args else ["-E"]
    grep = subprocess.run([program("grep"), *flags, *args.split()], capture_output=True)
    done = scan(*args.split())
    assert (done.stdout_bytes, done.exit_code) == (grep.stdout, grep.returncode)
    assert all(line.split(": ", 1)[1] in done.stderr for line in grep.stderr.decode().splitlines())


def test_json_is_the_wire_record_without_kafkas_fields(scan):
    done = scan("--json", "-e", "warn", "-e", r"R \d{2}", "a")
    assert list(map(json.loads, done.stdout.splitlines())) == [
        {"rule": "1", "stream": "a", "end": 23},
        {"rule": "0", "stream": "a", "end": 29},
    ]


def test_gzip_is_known_by_its_bytes(scan, tmp_path):
    packed = gzip.compress(LOG[:7]) + gzip.compress(LOG[7:])
    (tmp_path / "z").write_bytes(packed)
    assert scan("-ne", "ERROR", "z").stdout == scan("-ne", "ERROR", "a").stdout
    assert run_fyke("scan", "-ce", "ERROR", stdin=packed).stdout == b"2\n"
    for damaged in (packed[:-12], packed[:-6] + b"\0" * 6):
        (tmp_path / "z").write_bytes(damaged)
        done = scan("-e", "ERROR", "z")
        assert done.exit_code == 2 and "z: damaged gzip" in done.stderr


def test_control_characters_are_made_harmless(scan, tmp_path):
    text = "".join(chr(code) for code in [*range(0x2100), 0x1F600] if chr(code) not in "\r\n")
    (tmp_path / "\x1b[2J").write_bytes(text.encode() + b"\xff\xc3")
    done = scan("-H", "-e", "ABC", "\x1b[2J")
    assert done.stdout == harmless("\x1b[2J:" + text) + "\\xff\\xc3\n"


def test_every_match_on_a_line_is_coloured(scan):
    done = CliRunner().invoke(command, ["--color=always", "-e", r"\d+", "a"], color=True)
    assert done.stdout.splitlines()[0] == "ERROR \x1b[1;31m1\x1b[m and ERROR \x1b[1;31m22\x1b[m"


@pytest.mark.parametrize("more", [[], ["-o"], ["--color=always"], ["--json", "--report=lines"]])
def test_secrets_are_masked_in_every_form(scan, tmp_path, more):
    (tmp_path / "r.jsonl").write_text('{"pattern": "pw=\\\\S+", "secret": true}')
    (tmp_path / "s").write_text("login pw=hunter2 ok\n")
    done = scan("-e", "login.*", "--rules", "r.jsonl", *more, "s")
    assert "login" in done.stdout and "hunter2" not in done.stdout


def test_a_line_longer_than_the_history_says_so(scan, tmp_path):
    line = "x" * 70_000 + " hit"
    (tmp_path / "long").write_text(line)
    assert scan("-e", "hit", "long").stdout.endswith("xx hit [cut]\n")
    assert scan("-e", "hit", "--history=100000", "long").stdout == line + "\n"


def test_utf16_gets_a_warning(scan, tmp_path):
    (tmp_path / "wide").write_bytes(LOG.decode().encode("utf-16"))
    assert "wide: this is UTF-16" in scan("-e", "ERROR", "wide").stderr


def test_fields_of_json_lines(scan, tmp_path):
    (tmp_path / "j").write_text('{"m":"a\\tb"}\r\n \r\n{"other":1}\n{"x":"b","m":"ab"}')
    done = scan("--field", "m", "-n", "-e", "b", "j")
    assert (done.stdout, done.exit_code) == ("1:a\tb\n4:ab\n", 0)
    assert "line 3 not scanned: the value has no field 'm'" in done.stderr
    joined = scan("--field=m", r"--terminator=\n", "--json", "-e", r"b\na", "j")
    assert json.loads(joined.stdout) == {"rule": "0", "stream": "j", "end": 5, "record": 4}
    assert scan("--field", "typo", "-e", "b", "j").exit_code == 2
    assert "line 1 (and 4 more) not scanned" in scan("--field", "m", "-e", "b", "a").stderr


@pytest.mark.parametrize(
    ("args", "cause"),
    [(["-e", "a("], "a("), (["-e", "a*"], "every position"), (["ERROR", "a"], "-e PATTERN")],
)
def test_errors_name_their_cause(args, cause):
    done = run_fyke("scan", *args)
    assert done.returncode == 2
    assert cause in done.stderr.decode() and b"Traceback" not in done.stderr


def test_a_pipe_is_answered_before_it_ends_and_a_closed_one_is_no_error():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*FYKE, "scan", "-e", "b"], bufsize=0, **pipes) as process:
        process.stdin.write(b"a\nb\n")
        assert process.stdout.readline() == b"b\n"
        process.stdout.close()
        process.stdin.write(b"b\n")
        process.stdin.close()
        assert b"Error" not in process.stderr.read()


def test_a_terminal_gets_colour_and_a_progress_bar(tmp_path):
    (tmp_path / "a").write_bytes(LOG)
    os.mkfifo(tmp_path / "slow")
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
    args = [*FYKE, "scan", "-e", "warn", "a", "slow"]
    with subprocess.Popen(args, stdout=theirs, stderr=theirs, cwd=tmp_path, env=env) as process:
        os.close(theirs)
        shown = b""
        while b"100%" not in shown:
            shown += os.read(ours, 4096)
        (tmp_path / "slow").write_bytes(b"")
    os.close(ours)
    assert process.returncode == 0
    assert b"\x1b[1;31mwarn\x1b[m a.c" in shown
