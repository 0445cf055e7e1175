"""JSON values to MessagePack and back, so that all else knows only one format.

A string or a container is first written with a one-byte header, and its bytes are moved along in
the rare case that it turns out to need a longer one.
"""

import msgspec
import numpy as np

from fyke.core import json
from fyke.core.jit import kernel, routine
from fyke.core.memory import copy, load8, load16, load32, store8, store32be
from fyke.core.packing import write_bytes, write_float, write_int
from fyke.core.records import Bytes, Ints, Records

MAX_DEPTH = 32
_GROWTH = 3
"""Nothing grows more than `0.1` does, to nine bytes."""
_TRUE, _FALS, _NULL = (int.from_bytes(word, "little") for word in (b"true", b"fals", b"null"))
_MAP, _ARRAY, _STRING = 0x80, 0x90, 0xA0


@routine(forceinline=False)
def _finish(out: Bytes, header: int, to: int, length: int) -> int:
    """Put `length` into the header of what ends at `to`, and return where it ends now."""
    tag = load8(out, header)
    if length < (32 if tag == _STRING else 16):
        store8(out, header, tag | length)
        return to
    to = copy(out, header + 5, out, header + 1, to - header - 1)
    wide = 0xDB if tag == _STRING else 0xDD if tag == _ARRAY else 0xDF
    store32be(out, store8(out, header, wide), length)
    return to


@routine
def _scalar(data: Bytes, at: int, end: int, out: Bytes, to: int) -> tuple[int, int]:
    """Copy a string, number or literal. Return the positions after it; the first may be -1."""
    if load8(data, at) == ord('"'):
        at, after = json.read_string(data, at, end, out, store8(out, to, _STRING))
        return at, _finish(out, to, after, after - to - 1)
    word = load32(data, at) if at + 4 <= end else 0
    if word == _TRUE:
        return at + 4, store8(out, to, 0xC3)
    if word == _NULL:
        return at + 4, store8(out, to, 0xC0)
    if word == _FALS and at + 5 <= end and load8(data, at + 4) == ord("e"):
        return at + 5, store8(out, to, 0xC2)
    value, integer, is_integer, after = json.read_number(data, at, end)
    if is_integer:
        return after, write_int(out, to, integer)
    digits = at
    while digits < after and ord("0") <= load8(data, digits) <= ord("9"):
        digits += 1
    if digits == after:
        # A float would round a long id or state into its neighbours. Its digits name it as well.
        return after, write_bytes(out, to, data, at, after - at, True)
    return after, write_float(out, to, value)


@routine
def _value(data: Bytes, at: int, end: int, out: Bytes, to: int, stack: Ints) -> int:
    """Copy one whole text, and return the position after it in `out`, or -1.

    `stack` has, for each open container, the place of its header and how many items it holds.
    """
    depth, expects_item = 0, True
    while at >= 0:
        at = json.skip_space(data, at, end)
        if at == end:
            return -1 if depth or expects_item else to
        byte, items = load8(data, at), stack[depth, 1]
        in_map = depth > 0 and load8(out, stack[depth, 0]) == _MAP
        after_key = in_map and items & 1 == 1
        if depth and byte == (ord("}") if in_map else ord("]")):
            if after_key or (expects_item and items):
                return -1
            to = _finish(out, stack[depth, 0], to, items >> 1 if in_map else items)
            at, depth, expects_item = at + 1, depth - 1, False
        elif not expects_item:
            if not depth or byte != (ord(":") if after_key else ord(",")):
                return -1
            at, expects_item = at + 1, True
        elif in_map and not after_key and byte != ord('"'):
            return -1
        else:
            stack[depth, 1] += 1
            if byte != ord("{") and byte != ord("["):
                at, to = _scalar(data, at, end, out, to)
                expects_item = False
            elif depth == MAX_DEPTH:
                return -1
            else:
                at, depth = at + 1, depth + 1
                stack[depth, 0], stack[depth, 1] = to, 0
                to = store8(out, to, _MAP if byte == ord("{") else _ARRAY)
    return -1


@kernel
def _transcode(data: Bytes, spans: Ints, out: Bytes, stack: Ints) -> int:
    """Copy each key and value of `spans`, which is changed to match, and return the size."""
    to = 0
    for i in range(spans.shape[1]):
        key, at, end = spans[0, i], spans[2, i], spans[2, i] + max(spans[3, i], 0)
        spans[0, i] = to
        if spans[1, i] > 0:
            to = copy(out, to, data, key, spans[1, i])
        if at + 3 <= end and load16(data, at) == 0xBBEF and load8(data, at + 2) == 0xBF:
            at += 3  # a byte order mark
        after = max(_value(data, at, end, out, to, stack), to)
        spans[2, i], spans[3, i] = to, after - to
        to = after
    return to


def from_json(records: Records) -> Records:
    """Return the records with their values as MessagePack. One that is not JSON becomes empty."""
    spans = np.stack(records[1:5])
    sizes = np.maximum(spans[1::2], 0).sum(axis=1)
    out = np.empty(sizes[0] + _GROWTH * sizes[1] + 16, np.uint8)
    used = _transcode(records.data, spans, out, np.zeros((MAX_DEPTH + 1, 2), np.int64))
    return Records._make([out[:used], *spans, *records[5:]])


def to_json(value: bytes) -> bytes:
    """Return a well-formed MessagePack value as JSON."""
    return msgspec.json.encode(msgspec.msgpack.decode(value))
