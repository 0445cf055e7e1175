"""Lines, characters and hidden spans in the window. Line ends are sought 64 bytes at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fyke.core.jit import routine
from fyke.core.memory import address, load8, trailing_zeros
from fyke.core.records import Bytes
from fyke.core.text import character_size
from fyke.findings.kernels.layout import NONE, Pass
from fyke.matching.kernels.vectors import prefetch

LF, CR = 10, 13

_STRETCH, _AHEAD = 512, 2048
_I64 = ir.IntType(64)
_VECTOR = ir.VectorType(ir.IntType(8), 64)


def _compare(builder: Any, start: Any, offset: int, byte: int) -> Any:
    place = builder.bitcast(builder.gep(start, [_I64(offset)]), _VECTOR.as_pointer())
    return builder.icmp_unsigned("==", builder.load(place, align=1), _VECTOR([byte] * 64))


@intrinsic
def _returns_and_feeds(_: Any, text: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = address(context, builder, text, args[0], args[1], _I64(64))
        masks = [builder.bitcast(_compare(builder, start, 0, byte), _I64) for byte in (CR, LF)]
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.int64, 2)(text, types.int64), generate


@intrinsic
def _count_stretch(_: Any, text: Any, at: Any) -> Any:
    """Count the bytes of a stretch that are a CR or have an LF after them: one a line end."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        start = address(context, builder, text, args[0], args[1], _I64(_STRETCH + 1))
        counts = _VECTOR([0] * 64)
        for offset in range(0, _STRETCH, 64):
            ends = _compare(builder, start, offset, CR), _compare(builder, start, offset + 1, LF)
            counts = builder.add(counts, builder.zext(builder.or_(*ends), _VECTOR))
        wide = ir.VectorType(ir.IntType(32), 64)
        kind = ir.FunctionType(wide.element, [wide])
        total = cgutils.get_or_insert_function(
            builder.module, kind, "llvm.vector.reduce.add.v64i32"
        )
        return builder.zext(builder.call(total, [builder.zext(counts, wide)]), _I64)

    return types.int64(text, types.int64), generate


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def _leading_zeros(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, b, __, args: b.ctlz(args[0], cgutils.false_bit)


@intrinsic
def fill(_: Any, array: Any, start: Any, size: Any, byte: Any) -> Any:
    """Set `size` bytes from `start`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        place = address(context, builder, array, args[0], args[1], args[2])
        cgutils.memset(builder, place, args[2], builder.trunc(args[3], ir.IntType(8)))

    return types.none(array, types.int64, types.int64, types.int64), generate


@routine
def _line_ends(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Return a bit for each CR and one for each LF in the 64 bytes from `at`, up to `stop`."""
    size = stop - at
    if at + 64 <= len(text):
        wanted = -1 if size >= 64 else (1 << size) - 1
        returns, feeds = _returns_and_feeds(text, at)
        return returns & wanted, feeds & wanted
    returns = feeds = 0
    for i in range(size):
        returns |= (load8(text, at + i) == CR) << i
        feeds |= (load8(text, at + i) == LF) << i
    return returns, feeds


@routine
def _is_inside_line_end(work: Pass, at: int) -> bool:
    """Tell whether a position lies between CR and LF."""
    text = work.text
    return work.floor < at < work.end and load8(text, at) == LF and load8(text, at - 1) == CR


@routine(forceinline=False)
def line_number(work: Pass, at: int) -> int:
    """Return the number of the line that holds a byte. The count goes on from the last call's."""
    text = work.text
    low, high = min(at, work.counted_at), max(at, work.counted_at)
    count, after_return = 0, 1 if _is_inside_line_end(work, low) else 0
    while low + _STRETCH < high:  # the bulk of every stream passes through here
        for ahead in range(low + _AHEAD, low + _AHEAD + _STRETCH, 64):
            prefetch(text, ahead)
        count += _count_stretch(text, low) + (load8(text, low) == LF and not after_return)
        low, after_return = low + _STRETCH, 1  # an LF there has been counted
    while low < high:
        returns, feeds = _line_ends(text, low, high)
        count += _count_bits(returns | feeds & ~(returns << 1 | after_return))
        after_return = returns >> 63 & 1
        low += 64
    work.counted += count if at > work.counted_at else -count
    work.counted_at = at
    return work.counted + (0 if _is_inside_line_end(work, at) else 1)


@routine(forceinline=False)
def locate(work: Pass, at: int) -> None:
    """Set `line_start`, `line_end` and `line_next` to those of the line that holds a byte.

    An unfinished line ends with the window. One whose start is gone starts at `NONE`.
    """
    if work.line_start <= at < work.line_next or (
        work.line_start <= at == work.line_end == work.end
    ):
        return
    text, floor, end = work.text, work.floor, work.end
    if _is_inside_line_end(work, at):
        at -= 1
    work.line_start, high = NONE if work.clipped else floor, at
    while high > floor:
        low = max(high - 64, floor)
        returns, feeds = _line_ends(text, low, high)
        if returns | feeds:
            work.line_start = low + 64 - _leading_zeros(returns | feeds)
            break
        high = low
    work.line_end = work.line_next = end
    while at < end:
        returns, feeds = _line_ends(text, at, end)
        if returns | feeds:
            at += trailing_zeros(returns | feeds)
            work.line_end = at
            work.line_next = at + (2 if _is_inside_line_end(work, at + 1) else 1)
            break
        at += 64


@routine
def line_is_whole(work: Pass) -> bool:
    """Tell whether the line last located has ended."""
    return work.line_end < work.end or work.closing != 0


@routine(forceinline=False)
def character_start(work: Pass, at: int) -> int:
    """Return the start of the character that holds a byte."""
    text = work.text
    if work.utf8 and at < work.end and load8(text, at) & 0xC0 == 0x80:
        for start in range(max(at - 3, work.floor), at):
            if start + character_size(text, start, work.end) > at:
                return start
    return at


@routine(forceinline=False)
def next_character_start(work: Pass, at: int) -> int:
    """Return the first position from `at` on that is not inside a character."""
    while character_start(work, at) < at:
        at += 1
    return at


@routine
def whole_characters(work: Pass) -> int:
    """Return the window's end, or the start of a character that more bytes could finish."""
    if work.utf8 and not work.closing:
        for at in range(work.end - 1, max(work.end - 4, work.floor - 1), -1):
            byte = load8(work.text, at)
            if byte & 0xC0 != 0x80:
                size = 1 if not 0xC2 <= byte <= 0xF4 else 2 + (byte >= 0xE0) + (byte >= 0xF0)
                return at if at + size > work.end else work.end
    return work.end


@routine(forceinline=False)
def hide(work: Pass, start: int, end: int) -> None:
    """Mark a span as secret, as far as it lies in the window."""
    start, end = max(start, work.floor) - work.floor, min(end, work.end) - work.floor
    if start < end:
        if start > work.hidden_size:
            fill(work.hidden, work.hidden_size, start - work.hidden_size, 0)
        fill(work.hidden, start, end - start, 1)
        work.hidden_size = max(work.hidden_size, end)
