"""Records as columns: the one form in which they cross fyke, with no Python object each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

NULL = -1
"""The size of a key or value that is absent, which is not the same as empty."""


class Records(NamedTuple):
    """Keys and values as spans of one buffer, which may hold other bytes between them.

    Every array is contiguous and writable, since Numba compiles again for any other kind.
    On output `offset` is ignored, and a `timestamp` of -1 means the time of sending.
    """

    data: Bytes
    key_start: Ints
    key_size: Ints
    value_start: Ints
    value_size: Ints
    offset: Ints
    timestamp: Ints


def as_array(buffer: bytes | bytearray | memoryview | Bytes) -> Bytes:
    """View any buffer as the array type that kernels take, without copying. Only read it."""
    array = np.frombuffer(buffer, np.uint8)
    if array.flags.writeable or not array.size:
        return array if array.size else np.empty(0, np.uint8)
    return np.asarray(_Writable(array))


class _Writable:
    """Describes a read-only array's memory as writable, and keeps that memory alive."""

    def __init__(self, array: Bytes) -> None:
        self._owner = array
        interface = array.__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def from_pairs(pairs: Sequence[tuple[bytes | None, bytes | None]]) -> Records:
    """Build columns from a few (key, value) pairs, numbered from 0 and with no timestamps."""
    parts = [part for pair in pairs for part in pair]
    sizes = np.array([NULL if part is None else len(part) for part in parts], np.int64)
    stored = np.maximum(sizes, 0)
    starts = np.cumsum(stored) - stored
    return Records(
        as_array(b"".join(part for part in parts if part)),
        starts[0::2].copy(),
        sizes[0::2].copy(),
        starts[1::2].copy(),
        sizes[1::2].copy(),
        np.arange(len(pairs), dtype=np.int64),
        np.full(len(pairs), -1, np.int64),
    )


def to_pairs(records: Records) -> Iterator[tuple[bytes | None, bytes | None]]:
    """Yield each record's key and value. For the few, never for the main path."""
    view = records.data.data
    columns = (column.tolist() for column in records[1:5])
    for key, key_size, value, value_size in zip(*columns, strict=True):
        yield (
            None if key_size == NULL else bytes(view[key : key + key_size]),
            None if value_size == NULL else bytes(view[value : value + value_size]),
        )


def select(records: Records, which: slice | Ints | NDArray[np.bool_]) -> Records:
    """Return some of the records, over the same buffer."""
    return Records(records.data, *(column[which] for column in records[1:]))
