import numpy as np
import pytest

from fyke.core.errors import StateError
from fyke.core.records import from_pairs, to_pairs
from fyke.kafka.decode import decode
from fyke.processors.base import Send
from fyke.runtime.outputs import Encoder
from fyke.runtime.stored import Origin, Progress, _decode, split

PROGRESS = (
    b"\x84\xa7offsets\x81\xa4logs\xcd\x01\x00\xa3gap\xc2\xa8topic_id\xc4\x02id\xa7version\x01"
)
ORIGIN = b"\x83\xa6starts\x92\x07\x00\xa8topic_id\xc0\xa7version\x01"


def test_stored_bytes_of_format_1_still_open():
    pairs = [(b"a", b"1"), (b"\0progress", b"old"), (b"\0progress", PROGRESS), (b"\0claim", b"")]
    theirs, progress = split(from_pairs([*pairs, (b"", None)]), None)
    assert list(to_pairs(theirs)) == [(b"a", b"1"), (b"", None)]
    assert progress == Progress({"logs": 256}, topic_id=b"id")
    assert _decode(ORIGIN, Origin) == Origin([7, 0])


@pytest.mark.parametrize(
    ("value", "words"), [(b"\x81\xa7version\x02", "later fyke"), (PROGRESS[:-3], "damaged")]
)
def test_progress_that_cannot_be_read_is_never_guessed(value, words):
    with pytest.raises(StateError, match=words):
        split(from_pairs([(b"\0progress", value)]), None)


def test_many_small_outputs_become_one_batch_a_partition_in_order():
    encoder = Encoder(5, "rejected", {"out": 3}, {})
    for number in range(50):
        pairs = [(b"%d" % number, None), (None, b"%d" % number)]
        encoder.send(Send("out", from_pairs(pairs), np.array([1, 0])))
    encoder.send(Send("out", from_pairs([(b"own", b"")])))
    found = [
        (write.partition, list(to_pairs(next(decode(write.batch.seal(), 0)).records)))
        for write in encoder.drain()
    ]
    assert found == [
        (0, [(None, b"%d" % number) for number in range(50)]),
        (1, [(b"%d" % number, None) for number in range(50)]),
        (2, [(b"own", b"")]),
    ]
