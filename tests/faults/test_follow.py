"""`fyke send --follow`, killed at each step of a commit while its file is written and rotated."""

import itertools
from contextlib import closing

import pytest

from fyke.shipping.follow import decode_stored
from tests.faults import tripwire as wire
from tests.faults.tripwire import Trap
from tests.shipping.rotating import RotatingLog


@pytest.fixture
def log(tmp_path):
    with closing(RotatingLog(tmp_path / "app.log")) as log:
        yield log


def follow(service, form, *paths):
    options = ["--as", form, "--follow", "--rotate-wait", 0, "--prefix", "web:"]
    command = ["send", "-b", service.bootstrap, service.chunks, *options, *paths]
    env = {"FYKE_KAFKA__GROUP": service.group}
    return service.fork(*command, env=env, prepare=wire.lay(service.folder / "trap"))


def sent(service, path):
    key = b"web:" + bytes(path)
    return [message.value() for message in service.read(service.chunks) if message.key() == key]


def await_end(service, log):
    log.write(b"the end %d\n" % len(log.written))
    last = log.written[-1].splitlines()[-1]
    service.until(lambda: last in b"".join(filter(None, sent(service, log.path))), "last line")


def test_kills_and_rotations_neither_lose_nor_repeat_a_byte(service, log):
    numbers, trap = itertools.count(), service.folder / "trap"

    def write():
        log.write(b"line %d, and half of the ne" % next(numbers))

    def rotate_twice_and_compress():
        log.rename()
        write()
        log.rename()
        log.compress(2)

    steps = [
        (Trap("kill", wire.PRODUCE, answered=True), log.rename),
        (Trap("lose", wire.END_TRANSACTION, answered=True), log.copy_and_truncate),
        (Trap("lose", wire.END_TRANSACTION), lambda: log.rename(b"late\n")),
        (Trap("kill", wire.END_TRANSACTION, answered=True), rotate_twice_and_compress),
        (Trap("kill", wire.END_TRANSACTION), log.copy_and_truncate),
    ]
    sender = follow(service, "chunks", log.path)
    for fault, rotate in steps:
        await_end(service, log)
        fault.arm(trap)
        sender.expected_to_run = fault.action != "kill"
        write()
        service.until(lambda: not trap.exists(), "strike of the trap")
        write()
        rotate()
        write()
        if fault.action == "kill":
            assert sender.wait() == -9
            sender = follow(service, "chunks", log.path)
    await_end(service, log)
    sender.stop()
    files = [b""]
    for value in sent(service, log.path):
        files[-1:] = [files[-1], b""] if value is None else [files[-1] + value]
    assert files == log.written


def test_lines_wait_for_their_end_and_a_second_sender_takes_over(service, log, tmp_path):
    other = tmp_path / "later" / "other.log"
    log.write(b"\xef\xbb\xbfone\r\ntw")
    first = follow(service, "lines", log.path, other)
    service.until(lambda: sent(service, log.path) == [b"one"], "first line")
    other.parent.touch()
    service.until(lambda: "Not a directory" in first.log, "warning")
    other.parent.unlink()
    other.parent.mkdir()
    other.write_bytes(b"elsewhere\n")
    service.until(lambda: sent(service, other) == [b"elsewhere"], "line of a new file")

    claims = len(service.read(f"{service.group}.send"))
    follow(service, "lines", log.path)
    service.until(lambda: len(service.read(f"{service.group}.send")) > claims, "second sender")
    log.write(b"o\nunfinished")
    assert first.wait() == 2 and "another fyke send has taken over" in first.log
    log.rename()
    await_end(service, log)
    assert sent(service, log.path) == [b"one", b"two", b"unfinished", b"the end 2"]


def test_the_first_format_of_a_stored_position_still_opens():
    stored = decode_stored(
        b"\x84\xa6format\x01\xa6sender\xc4\x01s\xa9partition\x02\xa8position\x83\xa5since\x07"
        b"\xa8finished\x91\x96\x01\x02\x03\xc4\x01a\xc4\x01b\xc4\x01c"
        b"\xa7current\x96\x04\x05\x06\xc4\x01d\xc4\x01e\xc4\x01f"
    )
    mark = stored.position.current
    assert (stored.partition, stored.position.since, stored.position.finished[0].offset) == (
        2,
        7,
        1,
    )
    assert (mark.offset, mark.inode, mark.modified) == (4, 5, 6)
    assert (mark.first_line, mark.head, mark.recent) == (b"d", b"e", b"f")
