import os
import random
import shutil
from contextlib import closing

import msgspec
import pytest

from fyke.shipping.trail import Position, Trail
from tests.shipping.rotating import RotatingLog


class Reader:
    """Takes whole lines from a trail, and keeps those of each file apart."""

    def __init__(self, path, patience=0):
        self._path, self._patience = path, patience
        self.trail = Trail(path, None, patience)
        self._files = [b""]

    def close(self):
        self.trail.close()

    def restart(self):
        stored = msgspec.msgpack.encode(self.trail.position)
        self.close()
        position = msgspec.msgpack.decode(stored, type=Position)
        self.trail = Trail(self._path, position, self._patience)

    def step(self):
        data, ended = self.trail.read()
        count = len(data) if ended else data.rfind(b"\n") + 1
        self.trail.advance(count, ended)
        self._files[-1] += data[:count]
        self._files += [b""] * ended
        return count or ended

    def drain(self):
        while self.step():
            pass
        return [text for text in self._files if text]


@pytest.fixture
def log(tmp_path):
    with closing(RotatingLog(tmp_path / "app.log")) as log:
        yield log


@pytest.fixture
def reader(log):
    with closing(Reader(log.path)) as reader:
        yield reader


@pytest.mark.parametrize("seed", range(60))
def test_nothing_is_lost_or_repeated_through_rotations_and_restarts(log, reader, seed, caplog):
    rng = random.Random(seed)

    def line():
        return b"%d %s\n" % (rng.getrandbits(40), b"x" * rng.choice([0, 30, 3000]))

    rotate = rng.choice([log.rename, log.copy_and_truncate, lambda: log.rename(line())])
    actions = [rotate, log.compress, reader.restart, reader.step, reader.drain]
    weights = [1, rng.choice([0, 1]), rng.choice([0, 1]), rng.choice([0.3, 3]), rng.choice([0, 1])]
    for _ in range(60):
        for _ in range(rng.randrange(3)):
            log.write(line())
        rng.choices(actions, weights)[0]()
    log.write(line())
    assert reader.drain() == [text for text in log.written if text]
    assert not caplog.records


def test_it_stays_with_a_rotated_file_while_that_may_still_be_written(log):
    with closing(Reader(log.path, patience=3600)) as reader:
        log.write(b"one\n")
        reader.drain()
        log.rename()
        log.write(b"new\n")
        assert reader.drain() == [b"one\n"]
        with log.numbered(1).open("ab") as old:
            old.write(b"late, and unfinished")
        os.utime(log.numbered(1), (1e9, 1e9))
        assert reader.drain() == [b"one\nlate, and unfinished", b"new\n"]


def test_files_rotated_before_the_first_start_are_not_sent(log):
    log.write(b"old\n")
    log.rename()
    log.write(b"new\n")
    with closing(Reader(log.path)) as reader:
        reader.drain()
        log.rename()
        log.write(b"newer\n")
        log.compress(2, keep_time=False)
        assert reader.drain() == [b"new\n", b"newer\n"]


def test_a_finished_file_is_not_sent_again_when_it_changes(log, reader):
    for text in (b"a\n", b"b\n", b"c\n"):
        log.write(text)
        reader.drain()
        log.rename()
    log.compress(2, keep_time=False)
    with log.numbered(3).open("ab") as forgotten:
        forgotten.write(b"too late\n")
    log.write(b"d\n")
    assert reader.drain() == [b"a\n", b"b\n", b"c\n", b"d\n"]


@pytest.mark.parametrize("restart", [False, True])
def test_bytes_read_between_the_copy_and_the_truncation_are_sent_once(log, reader, restart):
    log.write(b"copied\n")
    reader.drain()
    log.write(b"not copied\n")
    reader.drain()
    log.numbered(1).write_bytes(b"copied\n")
    log.path.write_bytes(b"new\n")
    if restart:
        reader.restart()
    assert reader.drain() == [b"copied\nnot copied\n", b"new\n"]


def test_a_file_overwritten_with_a_longer_one_starts_again_and_says_so(log, reader, caplog):
    log.write(b"first\n")
    reader.drain()
    log.path.write_bytes(b"second and longer\n")
    assert reader.drain() == [b"first\n", b"second and longer\n"]
    assert "after byte 6 is lost" in caplog.text


@pytest.mark.parametrize(
    "name", ["app.log-20270102", "app-2027-01-02T10-00-00.000.log", "app.1.log", "anything"]
)
def test_it_finds_its_place_under_another_name(log, reader, name):
    log.write(b"one\n")
    reader.drain()
    reader.restart()
    log.write(b"two\n")
    if name != "anything":
        shutil.copy(log.path, log.path.with_name(name))
        log.path.unlink()
    else:
        log.path.rename(log.path.with_name(name))
    log.path.write_bytes(b"three\n")
    log.path.with_name("app-2.log").write_bytes(b"another program's\n")
    assert reader.drain() == [b"one\ntwo\n", b"three\n"]


def test_it_waits_for_a_file_and_follows_a_link(tmp_path):
    with closing(Reader(tmp_path / "link")) as reader:
        assert reader.drain() == []
        (tmp_path / "pods").mkdir()
        with closing(RotatingLog(tmp_path / "pods" / "0.log")) as log:
            (tmp_path / "link").symlink_to(log.path)
            log.write(b"one\n")
            log.rename()
            log.write(b"two\n")
            assert reader.drain() == [b"one\n", b"two\n"]
