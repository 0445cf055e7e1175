"""Finding one byte in a span, for kernels, with the C library's vectorised search."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fyke.core.memory import address

_I32, _I64 = ir.IntType(32), ir.IntType(64)


@intrinsic
def find_byte(_: Any, data: Any, at: Any, end: Any, byte: Any) -> Any:
    """Return the first position of `byte` from `at`, or `end`, which is not below `at`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = builder.sub(args[2], args[1])
        start = address(context, builder, signature.args[0], args[0], args[1], size)
        kind = ir.FunctionType(start.type, [start.type, _I32, _I64])
        memchr = cgutils.get_or_insert_function(builder.module, kind, "memchr")
        found = builder.call(memchr, [start, builder.trunc(args[3], _I32), size])
        distance = builder.sub(builder.ptrtoint(found, _I64), builder.ptrtoint(start, _I64))
        missing = cgutils.is_null(builder, found)
        return builder.select(missing, args[2], builder.add(args[1], distance))

    return types.int64(data, types.int64, types.int64, types.int64), generate
