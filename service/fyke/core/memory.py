"""Bytes in buffers, for kernels: unaligned loads and stores, copies, hashes and varints.

Positions and results are int64, and positions never wrap around as negative indices do. The caller
checks bounds; with `NUMBA_BOUNDSCHECK=1` these routines check them too.
"""

from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from fyke.core.jit import routine
from fyke.core.records import Bytes

_I64 = ir.IntType(64)
_Item = TypeVar("_Item", bound=np.generic)


def grown(array: NDArray[_Item], length: int, fill: float = 0) -> NDArray[_Item]:
    """Return `array` if it has `length` rows, else a copy with at least half as many again."""
    if length <= len(array):
        return array
    larger = np.zeros((max(length, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill:
        larger[len(array) :] = fill
    return larger


def address(context: Any, builder: Any, kind: Any, array: Any, at: Any, size: Any) -> Any:
    """In an intrinsic, return the address of `size` bytes at position `at` of a byte array."""
    fields = context.make_array(kind)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        limit = builder.add(fields.nitems, _I64(1))
        for edge in (at, size, builder.add(at, size)):
            cgutils.do_boundscheck(context, builder, edge, limit)
    return builder.gep(fields.data, [at])


def _loader(size: int, big_endian: bool = False) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = address(context, builder, signature.args[0], args[0], args[1], _I64(size))
        value = builder.load(builder.bitcast(place, ir.IntType(8 * size).as_pointer()), align=1)
        return builder.zext(builder.bswap(value) if big_endian else value, _I64)

    return intrinsic(lambda _, data, at: (types.int64(data, types.int64), generate))


def _storer(size: int, big_endian: bool = False) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = address(context, builder, signature.args[0], args[0], args[1], _I64(size))
        value = builder.trunc(args[2], ir.IntType(8 * size))
        value = builder.bswap(value) if big_endian else value
        builder.store(value, builder.bitcast(place, value.type.as_pointer()), align=1)
        return builder.add(args[1], _I64(size))

    return intrinsic(
        lambda _, data, at, value: (types.int64(data, types.int64, types.int64), generate)
    )


# load(data, at) extends with zeros. store(data, at, value) returns the position after the value.
load8, load16, load32, load64 = (_loader(size) for size in (1, 2, 4, 8))
load16be, load32be, load64be = (_loader(size, True) for size in (2, 4, 8))
store8, store16, store32, store64 = (_storer(size) for size in (1, 2, 4, 8))
store16be, store32be, store64be = (_storer(size, True) for size in (2, 4, 8))


@intrinsic
def _move(_: Any, target: Any, to: Any, source: Any, start: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        into = address(context, builder, signature.args[0], args[0], args[1], args[4])
        origin = address(context, builder, signature.args[2], args[2], args[3], args[4])
        cgutils.raw_memmove(builder, into, origin, args[4], 1)

    return types.none(target, types.int64, source, types.int64, types.int64), generate


@routine
def copy(target: Bytes, to: int, source: Bytes, start: int, size: int) -> int:
    """Copy `size` bytes, which may overlap, and return the position after them in `target`."""
    _move(target, to, source, start, size)
    return to + size


@intrinsic(prefer_literal=True)
def stack_bytes(_: Any, size: Any) -> Any:
    """Return an array of a constant number of bytes that lives as long as the caller's frame."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.return_type)(context, builder)
        data = cgutils.alloca_once(builder, ir.IntType(8), size.literal_value)
        layout = {"shape": [args[0]], "strides": [_I64(1)], "itemsize": _I64(1)}
        context.populate_array(array, data=data, meminfo=None, **layout)
        return array._getvalue()

    return types.uint8[::1](size), generate


def _reinterpret(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(target))

    return intrinsic(lambda _, value: (target(source), generate))


float_bits = _reinterpret(types.float64, types.int64)
bits_float = _reinterpret(types.int64, types.float64)
bits_float32 = _reinterpret(types.uint32, types.float32)


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """Count the zero bits below the lowest set bit: 64 for 0."""
    return types.int64(types.int64), lambda _, b, __, args: b.cttz(args[0], cgutils.false_bit)


@intrinsic
def mix(_: Any, left: Any, right: Any) -> Any:
    """Fold the 128-bit product of two words into one: the step of a fast hash."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(args[0], wide), builder.zext(args[1], wide))
        high = builder.lshr(product, wide(64))
        return builder.xor(builder.trunc(product, _I64), builder.trunc(high, _I64))

    return types.int64(types.int64, types.int64), generate


@routine
def _short(data: Bytes, at: int, size: int) -> int:
    """Return a word that, with `size`, identifies a span of under 8 bytes."""
    if size >= 4:
        return load32(data, at) | load32(data, at + size - 4) << 32
    if size == 0:
        return 0
    return load8(data, at) | load8(data, at + (size >> 1)) << 8 | load8(data, at + size - 1) << 16


@routine(forceinline=False)
def hash_bytes(data: Bytes, start: int, size: int, seed: int) -> int:
    """Hash a span. Not for stored formats: it may change between releases."""
    value = mix(seed ^ size, 0x2D358DCCAA6C78A5)
    if size < 8:
        value ^= _short(data, start, size)
    else:
        last = start + size - 8
        while start < last:
            value = mix(value ^ load64(data, start), 0x4B33A62ED433D4A3)
            start += 8
        value ^= load64(data, last)
    return mix(mix(value, 0x4D5A2DA51DE1AA47), 0x2D358DCCAA6C78A5)


@routine(forceinline=False)
def equal(left: Bytes, left_start: int, right: Bytes, right_start: int, size: int) -> bool:
    """Tell whether two spans of one size hold the same bytes."""
    if size < 8:
        return _short(left, left_start, size) == _short(right, right_start, size)
    done = 0
    while done < size - 8:
        if load64(left, left_start + done) != load64(right, right_start + done):
            return False
        done += 8
    return load64(left, left_start + size - 8) == load64(right, right_start + size - 8)


@routine
def read_varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Return an unsigned varint and the position after it, or a position of -1 if it is cut."""
    value = shift = 0
    while 0 <= at < end and shift < 64:
        byte = load8(data, at)
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    return 0, -1


@routine
def write_varint(out: Bytes, at: int, value: int) -> int:
    """Write up to 10 bytes, seven bits each with the low ones first, and return the position."""
    while value & ~0x7F:
        at = store8(out, at, value | 0x80)
        value = value >> 7 & 0x01FFFFFFFFFFFFFF
    return store8(out, at, value)


@routine
def varint_size(value: int) -> int:
    """Return how many bytes `write_varint` takes."""
    size = 1
    while value & ~0x7F:
        value = value >> 7 & 0x01FFFFFFFFFFFFFF
        size += 1
    return size


@routine
def zigzag(value: int) -> int:
    """Map 0, -1, 1, -2, ... to 0, 1, 2, 3, ..., so that small negatives make short varints."""
    return value << 1 ^ value >> 63


@routine
def unzigzag(value: int) -> int:
    """Undo `zigzag`."""
    return (value >> 1 & 0x7FFFFFFFFFFFFFFF) ^ -(value & 1)
