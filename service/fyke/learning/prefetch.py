"""Lets a kernel ask early for memory that it will soon need.

A batch says which rows its transitions will touch. In a table larger than the cache, fetching them
a few transitions ahead makes an update several times as fast.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

AHEAD = 12
"""How many transitions early to ask."""
CACHED = 1 << 15
"""A table of no more items than this is in the cache anyway."""

_I8, _I32 = ir.IntType(8), ir.IntType(32)


@intrinsic
def prefetch(_: Any, array: Any, row: Any, offset: Any) -> Any:
    """Ask for the byte at `offset` in a row of an array. It may lie outside the array."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        fields = context.make_array(array)(context, builder, args[0])
        at = builder.add(builder.mul(args[1], builder.extract_value(fields.strides, 0)), args[2])
        pointer = builder.gep(builder.bitcast(fields.data, _I8.as_pointer()), [at])
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])
        return context.get_dummy_value()

    return types.none(array, types.int64, types.int64), generate
