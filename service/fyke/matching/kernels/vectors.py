"""Vector instructions, written in LLVM's portable vector types."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fyke.core.memory import address
from fyke.matching.kernels.blocks import I8, I32, I64, place

PROBES = 3
"""How many bytes in a row `match_nibbles` tests."""

_BYTES = ir.VectorType(I8, 32)


def _load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def _each(kind: Any, value: int) -> Any:
    return kind([value] * kind.count)


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), I64)


@intrinsic
def even_items(_: Any, column: Any, index: Any) -> Any:
    """Return a bit for each of 64 items of a column of int32, set if the item is even."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.VectorType(I32, 64)
        items = _load(builder, place(context, builder, column, *args, 64), kind)
        return builder.not_(_bits(builder, builder.trunc(items, ir.VectorType(ir.IntType(1), 64))))

    return types.int64(column, types.int64), generate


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
def match_nibbles(_: Any, text: Any, at: Any, tables: Any, wide_mask: Any) -> Any:
    """Return a bit for each of 32 positions, set if the bytes from there fit one of 8 buckets.

    Each probe has a table for the low nibble and one for the high, with a bit for each bucket
    that allows it. A position beyond ASCII is set too, unless `wide_mask` is 0.
    """

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        start = address(context, builder, text, args[0], args[1], I64(31 + PROBES))
        table = place(context, builder, tables, args[2], I64(0), 64 * PROBES)
        fits = _each(_BYTES, 0xFF)
        for probe in range(PROBES):
            data = _load(builder, builder.gep(start, [I64(probe)]), _BYTES)
            nibbles = builder.and_(data, _each(_BYTES, 15)), builder.lshr(data, _each(_BYTES, 4))
            for half, indices in enumerate(nibbles):
                entries = _load(builder, builder.gep(table, [I64(64 * probe + 32 * half)]), _BYTES)
                fits = builder.and_(fits, _look_up(context, builder, entries, indices))
        zero = _each(_BYTES, 0)
        wide = _bits(builder, builder.icmp_signed("<", _load(builder, start, _BYTES), zero))
        wide = builder.and_(wide, builder.ashr(args[3], I64(63)))
        return builder.or_(_bits(builder, builder.icmp_unsigned("!=", fits, zero)), wide)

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
