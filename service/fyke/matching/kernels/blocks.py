"""Structures that Python fills and kernels reach through one address.

Numba spends about 0.1 µs on each array that a call passes, and a scan needs dozens, so a call on a
short chunk would be mostly overhead. A `Block` is instead a row of 64-bit words, laid out by its
annotations: an integer takes a word, another block its address, and an array its address and its
length. Both sides use plain attributes. In a kernel, an array of integers is a column: its items
read as int64, and its indices do not wrap. `NUMBA_BOUNDSCHECK=1` checks them, vector loads too.
"""

import operator
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args, get_origin

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)
from numba.np.arrayobj import populate_array

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES = types.Array(types.uint8, 1, "C")
_Row = TypeVar("_Row")

Column8 = Annotated[Any, np.uint8]
Column16 = Annotated[Any, np.uint16]
Column32 = Annotated[Any, np.int32]
Column64 = Annotated[Any, np.int64]
Text = Annotated[Any, bytes]
"""A real array of bytes, for `fyke.core.memory`. The only kind that a kernel may replace."""


class Rows(np.ndarray, Generic[_Row]):
    """Annotates an array made by `Block.rows`: in a kernel, each item is a block of that kind."""


class _ColumnType(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"column({item})")


class _BlockType(types.Type):
    def __init__(self, block: type["Block"]) -> None:
        self.block = block
        super().__init__(f"block({block.__module__}.{block.__name__})")


register_model(_BlockType)(models.OpaqueModel)


@register_model(_ColumnType)
class _ColumnModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("data", types.voidptr), ("length", types.int64)])


class _Integer:
    def __init__(self, word: int) -> None:
        self.word = word

    def __get__(self, block: "Block", _: type) -> int:
        return block.words[self.word]

    def __set__(self, block: "Block", value: int) -> None:
        block.words[self.word] = int(value)


class _Reference:
    """Keeps an array or a block alive while its address is in use."""

    def __init__(self, name: str, word: int, dtype: Any) -> None:
        self.name, self.word, self.dtype = name, word, dtype

    def __set__(self, block: "Block", value: Any) -> None:
        if self.dtype is not None:
            value = np.ascontiguousarray(value, self.dtype)
            block.words[self.word + 1] = len(value)
        block.words[self.word] = value.address if self.dtype is None else value.ctypes.data
        block.__dict__[self.name] = value


class Block:
    """Subclass it with annotated fields. A field that is not given is 0, or empty."""

    fields: ClassVar[dict[str, tuple[int, Any]]]
    length: ClassVar[int]

    def __init_subclass__(cls) -> None:
        cls.fields, cls.length = {}, 0
        for name, annotation in cls.__annotations__.items():
            kind, dtype = _describe(annotation)
            field = (
                _Integer(cls.length) if annotation is int else _Reference(name, cls.length, dtype)
            )
            setattr(cls, name, field)
            cls.fields[name] = cls.length, kind
            cls.length += 1 if dtype is None else 2

    def __init__(self, **values: Any) -> None:
        memory = np.zeros(self.length, np.int64)
        self.words, self.address = memory.data, memory.ctypes.data
        for name, value in values.items():
            setattr(self, name, value)

    @classmethod
    def rows(cls, count: int) -> Any:
        """Make a zeroed array of blocks that hold only integers, as a structured array."""
        return np.zeros(count, [(name, np.int64) for name in cls.fields])

    @classmethod
    def opener(cls) -> Any:
        """Return a function for kernels, from a block's `address` to the block."""

        def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], I8.as_pointer())

        return intrinsic(lambda _, address: (_BlockType(cls)(types.int64), generate))


def _describe(annotation: Any) -> tuple[Any, Any]:
    """Return a field's type in kernels, and its dtype if it is an array."""
    if annotation is int:
        return types.int64, None
    if get_origin(annotation) is Rows:
        (row,) = get_args(annotation)
        return _ColumnType(_BlockType(row)), row.rows(0).dtype
    if get_origin(annotation) is Annotated:
        item = get_args(annotation)[1]
        return (_BYTES, np.uint8) if item is bytes else (_ColumnType(numba.from_dtype(item)), item)
    return _BlockType(annotation), None


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = _BlockType

    def generic_resolve(self, owner: _BlockType, name: str) -> Any:
        return owner.block.fields.get(name, (0, None))[1]


def _word(builder: Any, block: Any, index: int, kind: Any = I64) -> Any:
    return builder.bitcast(builder.gep(block, [I64(8 * index)]), kind.as_pointer())


@lower_getattr_generic(_BlockType)
def _get_field(context: Any, builder: Any, owner: _BlockType, block: Any, name: str) -> Any:
    index, kind = owner.block.fields[name]
    if kind == types.int64:
        return builder.load(_word(builder, block, index))
    data = builder.load(_word(builder, block, index, I8.as_pointer()))
    if isinstance(kind, _BlockType):
        return data
    length = builder.load(_word(builder, block, index + 1))
    if kind != _BYTES:
        return cgutils.make_anonymous_struct(builder, [data, length])
    array = context.make_array(kind)(context, builder)
    return populate_array(array, data, [length], [I64(1)], I64(1), None)._getvalue()


@lower_setattr_generic(_BlockType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    (owner, given), (block, value) = signature.args, args
    index, kind = owner.block.fields[name]
    if kind == _BYTES:
        array = context.make_array(given)(context, builder, value)
        builder.store(array.data, _word(builder, block, index, I8.as_pointer()))
        builder.store(array.nitems, _word(builder, block, index + 1))
    else:
        builder.store(
            context.cast(builder, value, given, types.int64), _word(builder, block, index)
        )


@templates.infer_global(operator.getitem)
class _GetItem(templates.AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        if isinstance(column := args[0], _ColumnType):
            item = column.item if isinstance(column.item, _BlockType) else types.int64
            return item(column, types.int64)
        return None


@templates.infer_global(operator.setitem)
class _SetItem(templates.AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        if isinstance(args[0], _ColumnType):
            return types.none(args[0], types.int64, types.int64)
        return None


@templates.infer_global(len)
class _Length(templates.AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return types.int64(args[0]) if isinstance(args[0], _ColumnType) else None


def place(context: Any, builder: Any, kind: Any, column: Any, index: Any, count: Any = 1) -> Any:
    """In an intrinsic, return the address of `count` items of a column."""
    data, length = (builder.extract_value(column, part) for part in (0, 1))
    if numba.config.BOUNDSCHECK:
        count = I64(count) if isinstance(count, int) else count
        for edge in (index, count, builder.add(index, count)):
            cgutils.do_boundscheck(context, builder, edge, builder.add(length, I64(1)))
    if isinstance(kind.item, _BlockType):
        return builder.gep(data, [builder.mul(index, I64(8 * kind.item.block.length))])
    return builder.gep(builder.bitcast(data, ir.IntType(kind.item.bitwidth).as_pointer()), [index])


@lower_builtin(operator.getitem, _ColumnType, types.int64)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    item, pointer = signature.args[0].item, place(context, builder, signature.args[0], *args)
    if isinstance(item, _BlockType):
        return pointer
    return context.cast(builder, builder.load(pointer), item, types.int64)


@lower_builtin(operator.setitem, _ColumnType, types.int64, types.int64)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = place(context, builder, signature.args[0], args[0], args[1])
    builder.store(context.cast(builder, args[2], types.int64, signature.args[0].item), pointer)
    return context.get_dummy_value()


@lower_builtin(len, _ColumnType)
def _length(_: Any, builder: Any, __: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)


@intrinsic
def move(_: Any, column: Any, to: Any, start: Any, count: Any) -> Any:
    """Move `count` items within a column of integers."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        ends = (place(context, builder, column, args[0], index, args[3]) for index in args[1:3])
        cgutils.raw_memmove(builder, *ends, args[3], column.item.bitwidth // 8)

    return types.none(column, types.int64, types.int64, types.int64), generate
