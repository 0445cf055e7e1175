"""Vector instructions, written in LLVM's portable vector types."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fyke.core.jit import routine
from fyke.core.memory import address, copy
from fyke.core.records import Bytes
from fyke.matching.kernels.blocks import I8, I32, I64, place

NIBBLE_BYTES = 3
"""How many bytes in a row `match_nibbles` tests."""
NIBBLE_TABLES = 64 * NIBBLE_BYTES
"""The size of its tables, which it finds at an index of a column."""

_I16 = ir.IntType(16)
_BYTES = ir.VectorType(I8, 32)


def _load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def _each(kind: Any, value: int) -> Any:
    return kind([value] * kind.count)


def _bits(builder: Any, flags: Any) -> Any:
    # If LLVM sees where the word came from, it carries the bits about one by one.
    return _hide(builder, builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), I64))


def _hide(builder: Any, word: Any) -> Any:
    return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [word], side_effect=False)


def _spread(builder: Any, kind: Any, word: Any) -> Any:
    first = builder.insert_element(kind(None), builder.trunc(word, kind.element), I32(0))
    return builder.shuffle_vector(first, first, _each(ir.VectorType(I32, kind.count), 0))


@intrinsic
def at_most(_: Any, column: Any, index: Any, limit: Any) -> Any:
    """Return a bit for each of 64 items of a column of int32, set unless it is above `limit`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.VectorType(I32, 64)
        items = _load(builder, place(context, builder, column, args[0], args[1], 64), kind)
        return _bits(builder, builder.icmp_signed("<=", items, _spread(builder, kind, args[2])))

    return types.int64(column, types.int64, types.int64), generate


@intrinsic
def item_after(_: Any, column: Any, origin: Any, skipped: Any, index: Any) -> Any:
    """Return item `origin + index` of a column of uint16, once so many bytes are skipped.

    It takes an addition that does not wait for `index`, and a load. Left alone, LLVM takes more.
    """

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        items, first, skip, last = args
        place(
            context,
            builder,
            column,
            items,
            builder.add(builder.add(first, last), builder.ashr(skip, I64(1))),
        )
        base = builder.add(
            builder.ptrtoint(builder.extract_value(items, 0), I64), builder.shl(first, I64(1))
        )
        start = builder.inttoptr(
            _hide(builder, builder.add(skip, _hide(builder, base))), _I16.as_pointer()
        )
        return _hide(builder, builder.zext(builder.load(builder.gep(start, [last])), I64))

    return types.int64(column, types.int64, types.int64, types.int64), generate


@intrinsic
def count_byte(_: Any, text: Any, at: Any, byte: Any) -> Any:
    """Count a byte among 64."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.VectorType(I8, 64)
        data = _load(builder, address(context, builder, text, args[0], args[1], I64(64)), kind)
        return builder.ctpop(
            _bits(builder, builder.icmp_signed("==", data, _spread(builder, kind, args[2])))
        )

    return types.int64(text, types.int64, types.int64), generate


@intrinsic
def match_byte(_: Any, text: Any, at: Any, byte: Any) -> Any:
    """Return a bit for each of 64 bytes, set if with its bit 5 set it is `byte`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.VectorType(I8, 64)
        data = _load(builder, address(context, builder, text, args[0], args[1], I64(64)), kind)
        wanted = _spread(builder, kind, args[2])
        return _bits(builder, builder.icmp_signed("==", builder.or_(data, _each(kind, 32)), wanted))

    return types.int64(text, types.int64, types.int64), generate


@intrinsic
def beyond_ascii(_: Any, text: Any, at: Any) -> Any:
    """Return the top bits of 64 bytes."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.VectorType(I8, 64)
        data = _load(builder, address(context, builder, text, args[0], args[1], I64(64)), kind)
        return _bits(builder, builder.icmp_signed("<", data, _each(kind, 0)))

    return types.int64(text, types.int64), generate


def _look_up(context: Any, builder: Any, table: Any, indices: Any) -> Any:
    """Look 32 nibbles up in a table of 16 bytes, which is given twice."""
    if "+avx2" in context.codegen().magic_tuple()[2]:
        kind = ir.FunctionType(_BYTES, [_BYTES, _BYTES])
        shuffle = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pshuf.b")
        return builder.call(shuffle, [table, indices])
    result = _each(_BYTES, 0)
    for lane in map(I32, range(32)):
        item = builder.extract_element(table, builder.extract_element(indices, lane))
        result = builder.insert_element(result, item, lane)
    return result


@intrinsic
def match_nibbles(_: Any, text: Any, at: Any, tables: Any, index: Any) -> Any:
    """Return a bit for each of 32 positions, set if the bytes from there fit one of 8 buckets.

    Each probe has a table for the low nibble and one for the high, with a bit for each bucket
    that allows it.
    """

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        start = address(context, builder, text, args[0], args[1], I64(31 + NIBBLE_BYTES))
        table = place(context, builder, tables, args[2], args[3], NIBBLE_TABLES)
        fits = _each(_BYTES, 0xFF)
        for probe in range(NIBBLE_BYTES):
            data = _load(builder, builder.gep(start, [I64(probe)]), _BYTES)
            nibbles = builder.and_(data, _each(_BYTES, 15)), builder.lshr(data, _each(_BYTES, 4))
            for half, indices in enumerate(nibbles):
                entries = _load(builder, builder.gep(table, [I64(64 * probe + 32 * half)]), _BYTES)
                fits = builder.and_(fits, _look_up(context, builder, entries, indices))
        return _bits(builder, builder.icmp_unsigned("!=", fits, _each(_BYTES, 0)))

    return types.int64(text, types.int64, tables, types.int64), generate


@intrinsic
def prefetch(_: Any, text: Any, at: Any) -> Any:
    """Ask for a byte to be brought near. It may lie outside the text."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = builder.gep(context.make_array(text)(context, builder, args[0]).data, [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, I32(0), I32(2), I32(1)])
        return context.get_dummy_value()

    return types.none(text, types.int64), generate


@intrinsic
def window(_: Any, text: Any, at: Any, size: Any) -> Any:
    """Return `text[at : at + size]`, which must lie within the text, without a slice's checks."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        array = context.make_array(text)(context, builder, args[0])
        array.data, array.nitems = address(context, builder, text, *args), args[2]
        array.shape = cgutils.pack_array(builder, [args[2]])
        return array._getvalue()

    return text(text, types.int64, types.int64), generate


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    """Count a word's set bits."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@routine
def copy_short(target: Bytes, to: int, source: Bytes, start: int, size: int) -> int:
    """Like `copy`, but may write up to 256 bytes, so that a line's length decides no branch."""
    if size <= 256 and start + 256 <= len(source):
        copy(target, to, source, start, 256)
        return to + size
    return copy(target, to, source, start, size)
