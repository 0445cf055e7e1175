import csv
import io
import json
import random

import msgpack
import pytest

from fyke.core.records import to_pairs
from fyke.learning.options import parse
from fyke.shipping.logs import LogError, LogReader, reader

HEADER = "state,action,reward,next_state,terminated\n"
ROWS = "7,0,-0.5,café,false\ncafé,1,1200,7,true\n"
EXPECTED = [
    {"state": 7, "action": 0, "reward": -0.5, "next_state": "café", "terminated": False},
    {"state": "café", "action": 1, "reward": 1200, "next_state": 7, "terminated": True},
]
LINES = "".join(json.dumps(row) + "\n" for row in EXPECTED)


def pieces(data, options=None):
    data = data.encode() if isinstance(data, str) else data
    return list(LogReader(io.BytesIO(data), options and parse(options)))


def read(data, options=None):
    pairs = [pair for piece in pieces(data, options) for pair in to_pairs(piece.records)]
    return [msgpack.unpackb(value) if value else None for _, value in pairs]


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS,
        (HEADER + ROWS).rstrip(),
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
        (HEADER + ROWS).replace("\n", "\r"),
        (HEADER + ROWS).replace(",", "\t"),
        (HEADER + ROWS).replace(",", " | "),
        (HEADER + ROWS).replace(",", ";").replace("0.5", "0,5"),
        (HEADER + ROWS).replace("\n", ",,\n\n , ,\n"),
        "Rewards, by state\nsep=,\n\n" + HEADER + ROWS,
        '"State", "ACTION",Reward ,nextState,Terminated\n' + ROWS,
        "," + HEADER + '0,"7",0.0,−.5, "café" ,No\n1,café\u00a0,1.0,+1.2E3,7.0,TRUE\n',
        LINES,
        "\ufeff\n" + LINES.replace("\n", "\r\n\r\n").rstrip(),
        LINES.replace("\n", "\r"),
        LINES.replace("next_state", "Next State").replace("terminated", "TERMINATED"),
        json.dumps(EXPECTED),
        json.dumps(EXPECTED, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in EXPECTED),
    ],
)
def test_a_file_as_people_save_it(text):
    assert read(text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS, "header that names state"),
        ((HEADER + ROWS).encode("utf-16"), "UTF-8"),
        (HEADER.replace("terminated", "done") + ROWS, "rename 'done'"),
        (LINES.replace("terminated", "Done"), "line 1: rename 'Done'"),
        ("state," + HEADER, "two columns are called state"),
        ('{"state": 1, "State": 2}', "spellings of one field"),
        (HEADER + ROWS + "1,0,0,5,2,true\n", "line 4: the row has more cells"),
        (HEADER + '\n"7,0,1,1,true\n', "line 3: a quote"),
        (HEADER + '7,0,"1,200",1,true\n', "line 2: a number such as"),
        ("state;action;reward\n1;0;0,5\n1;0;1.200\n", "line 3: a number such as"),
        ("state;action;reward\n1;0;1.200\n1;0;0,5\n", "line 2: a number such as"),
    ],
)
def test_what_is_ambiguous_is_refused(text, message):
    with pytest.raises(LogError, match=message):
        read(text)


def test_a_later_number_settles_the_decimal_comma():
    rows = read("state;action;reward\n1;0;1,125\n1;0;0,5\n")
    assert [row["reward"] for row in rows] == [1.125, 0.5]


def test_cells_by_their_kind():
    text = (
        "model,state,action,reward,id,mask,next_action\n"
        "m,\"[0.5, -1]\",1,1,NULL,\"['a', '1']\",\n"
        "5,[ 2.  3e0 ],a,x,01,True False,n/a\n"
    )
    options = {"algorithm": "linear", "actions": ["a", "1"], "features": 2}
    first, second = read(text, options)
    assert first == {
        "model": "m",
        "state": [0.5, -1],
        "action": "1",
        "reward": 1,
        "id": None,
        "mask": ["a", "1"],
    }
    assert second == {
        "model": 5,
        "state": [2, 3],
        "action": "a",
        "reward": "x",
        "id": "01",
        "mask": [True, False],
        "next_action": None,
    }
    assert [key for key, _ in to_pairs(pieces(text)[0].records)] == [b"m", b"5"]
    assert read(text)[0]["state"] == "[0.5, -1]"


@pytest.mark.parametrize("block", [64, 101, 1 << 20])
def test_blocks_may_end_anywhere(monkeypatch, block):
    monkeypatch.setattr(reader, "BLOCK_BYTES", block)
    rng = random.Random(block)
    names = ["<" + "".join(rng.choices('a,"\n é', k=rng.randrange(9))) + ">" for _ in range(300)]
    rows = [{"state": name, "action": 1, "reward": rng.random()} for name in names]
    writer = csv.DictWriter(table := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    lines = "\n".join(map(json.dumps, rows))
    for data in (
        table.getvalue(),
        lines,
        json.dumps(rows, indent=1),
        b"".join(map(msgpack.packb, rows)),
    ):
        assert read(data) == rows
    offsets = [offset for piece in pieces(table.getvalue()) for offset in piece.records.offset]
    assert offsets[-1] == 301 + "".join(names[:-1]).count("\n")


def test_a_broken_record_does_not_take_the_next_with_it():
    assert read(LINES + '{"state": [\nnonsense\n' + LINES) == [*EXPECTED, None, None, *EXPECTED]


def test_a_damaged_first_line_does_not_hide_the_format():
    assert read('{"state": "cut\n' + LINES) == [None, *EXPECTED]


@pytest.mark.parametrize(
    ("opening", "rest"),
    [
        (b"", list(map(msgpack.packb, EXPECTED))),
        (b"\n", LINES.encode().splitlines(True)),
        (b"Title\n" + HEADER.encode(), ROWS.encode().splitlines(True)),
    ],
)
def test_a_live_reader_hands_on_each_record_before_it_asks_for_more(opening, rest):
    class Trickle(io.BytesIO):
        def read1(self, _):
            return self.read(1)

    pipe, end = Trickle(opening + b"".join(rest)), len(opening)
    for piece, sent, row in zip(LogReader(pipe, live=True), rest, EXPECTED, strict=True):
        assert pipe.tell() == (end := end + len(sent))
        assert [msgpack.unpackb(value) for _, value in to_pairs(piece.records)] == [row]


def test_damaged_files_never_crash():
    rng = random.Random(0)
    masks = "state,action,reward,mask\n1,0,1.,1 1. 1.1 .1\n"
    for sample in (
        (HEADER + ROWS * 3).encode(),
        masks.encode(),
        LINES.encode(),
        msgpack.packb(EXPECTED[0]) * 3,
    ):
        for _ in range(300):
            data = bytearray(sample)
            for _ in range(3):
                data[rng.randrange(len(data))] = rng.choice(
                    [*b'",\n\r{}[.-\xc2\xe2\xdf', rng.randrange(256)]
                )
            try:
                found = pieces(bytes(data[: rng.randrange(len(data) // 2, len(data) + 1)]))
            except LogError:
                continue
            for records, *_ in found:
                assert (records.value_start + records.value_size <= len(records.data)).all()
