"""Bytes that a worker has stored, which every later release must read."""

from tests.processors.scan.partition import Partition, make_jobs, pick

RULES = [{"id": "a", "pattern": "abc"}, {"id": "x", "pattern": "x"}]
HEADER = "01 80a0abfef962 00 80a0abfef962"
STREAM = [  # after b"x x a\x1b[1mb\x1b[3"
    (
        b"ss",
        bytes.fromhex(
            f"{HEADER} 1b01 02 02 0504 0103 01 03 0600000000000000 630183e07a992ae672260102"
        ),
    ),
    (b"ts", bytes.fromhex(HEADER) + b"x"),
]
CHAIN = [(b"h", b"\x93\x01\x01\x01"), (b"c\x92\xa1x\xa1x", b"\x01")]
STEP = (
    b"\x86\xa7version\x01\xa5topic\xa2in\xa9partition\x00\xa5names\x91\xa1x\xa7columns\xc40"
    + bytes.fromhex("00" * 16 + "03" + "00" * 15 + "0068e5cf8b010000" + "01" + "00" * 7)
    + b"\xa4keys\xc4\x01s"
)


def test_version_1(tmp_path):
    part, home = map(Partition, make_jobs(tmp_path, RULES, {"chain": {}}, strip_colors=True))
    part.state, home.state = list(STREAM), list(CHAIN)
    part.restart()
    home.restart()
    assert pick(part.feed(b"1mc"), "rule", "end") == [("a", 16)]
    home.feed(STEP, *part.topics[home.job.input])
    home.wait(2)
    assert pick(home.read("fyke.chains"), "version", "states", "from", "to", "counts") == [
        (2, ["a", "x"], [1, 1], [0, 1], [1, 2])
    ]
