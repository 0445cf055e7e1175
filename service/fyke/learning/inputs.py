"""Turns what a caller passes, in Python's or NumPy's types, into states, actions and columns."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fyke.core.records import Floats, Ints, as_array
from fyke.learning import transitions as t
from fyke.learning.index import unpack
from fyke.learning.options import Options
from fyke.learning.transitions import Flags, TransitionError, Transitions

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}").fullmatch
_LIMIT = 1 << 63


def as_state(state: Any) -> int | str:
    """Return the one spelling of a state: an int if it is an int64 in any guise, else a str."""
    if type(state) is not int:
        if isinstance(state, np.generic | np.ndarray) and not state.ndim:
            return as_state(state.item())
        if isinstance(state, str):
            if not _INTEGER(state):
                return str.__str__(state)
        elif isinstance(state, bool) or not (isinstance(state, numbers.Real) and state % 1 == 0):
            raise TransitionError(
                f"a state is an integer or a string, not {state!r:.60}; "
                "a vector of numbers needs the linear learner"
            )
        state = int(state)
    return state if -_LIMIT <= state < _LIMIT else str(state)


def as_action(options: Options, action: Any) -> int:
    """Return the index of an action that is given by name or by index."""
    names = options.action_names
    if isinstance(action, str):
        if action in names:
            return names.index(action)
    elif (
        isinstance(action, int | float | np.integer | np.floating)
        and 0 <= action < options.action_count
        and action % 1 == 0
    ):
        return int(action)
    known = ", ".join(names) or f"0 to {options.action_count - 1}"
    shown = action.item() if isinstance(action, np.generic) else action
    raise TransitionError(f"unknown action {shown!r:.60}: the actions are {known:.200}")


def as_mask(options: Options, mask: Any) -> Flags:
    """Return a flag for each action, from a list of the allowed ones or from flags.

    Flags are booleans, an int8 array as Gymnasium gives, or a 0 or 1 for each action where that
    repeats a number and so is no list of actions.
    """
    count = options.action_count
    if isinstance(mask, str | bytes) or not hasattr(mask, "__len__"):
        raise TransitionError(f"a mask is a list of the allowed actions, not {mask!r:.60}")
    if isinstance(mask, np.ndarray) and mask.dtype in (np.bool_, np.int8):
        are_flags = True
    else:
        mask = list(mask)
        are_flags = any(isinstance(item, bool | np.bool_) for item in mask) or (
            len(mask) == count and all(item in (0, 1) for item in mask) and len(set(mask)) < count
        )
    if are_flags:
        if np.shape(mask) != (count,):
            raise TransitionError(f"a mask of flags needs one for each of the {count} actions")
        return np.array(mask, np.bool_)
    flags = np.zeros(count, np.bool_)
    flags[[as_action(options, action) for action in mask]] = True
    return flags


def as_vectors(options: Options, states: Any) -> Floats:
    """Return one state or many as rows of numbers."""
    vectors = as_numbers(states, "a state")
    if vectors.ndim > 2 or (vectors.shape[-1] != options.dimensions and options.dimensions > 1):
        raise TransitionError(f"a state must be a vector of {options.dimensions} numbers")
    return vectors.reshape(-1, options.dimensions)


def is_column(value: Any) -> bool:
    """Tell an array or a list from a scalar."""
    return (
        hasattr(value, "__len__")
        and not isinstance(value, str | bytes)
        and getattr(value, "ndim", 1) > 0
    )


def _usable(array: NDArray[Any], kind: type[np.generic]) -> NDArray[Any]:
    """Return an array of the one type that kernels take, copying only if that takes it."""
    array = np.ascontiguousarray(array, kind)
    if array.flags.writeable and array.flags.aligned:
        return array
    return array.copy()


def as_numbers(values: Any, what: str) -> Floats:
    """Return anything numeric as an array of at least one dimension."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufO":
            return _usable(array, np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise TransitionError(f"{what} must be made of numbers, not {values!r:.60}")


def _integers(values: Any) -> Ints | None:
    """Return a numeric array as int64 if it holds nothing else."""
    if not hasattr(values, "dtype"):
        return None
    array = np.asarray(values)
    if array.dtype.kind == "i" or (
        array.dtype.kind in "uf" and np.all((np.abs(array) < _LIMIT) & (np.floor(array) == array))
    ):
        return _usable(array, np.int64)
    return None


def _items(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def state_column(values: Any, data: bytearray) -> tuple[Ints, Ints]:
    """Return states or ids as values and sizes, and add their text to `data`. None is ABSENT."""
    if (integers := _integers(values)) is not None:
        return integers, np.empty(0, np.int64)
    items = _items(values)
    value, size = np.empty((2, len(items)), np.int64)

    def read(items: list[Any]) -> bool:
        at = len(data)
        data.extend(msgspec.msgpack.encode(items))
        at += 1 if len(items) < 16 else 3 if len(items) < 1 << 16 else 5
        return unpack(as_array(data), np.array([at]), np.array([len(data)]), value, size)

    try:
        if read(items):
            return value, size
    except (TypeError, OverflowError, UnicodeError):
        pass
    read([item if item is None else as_state(item) for item in items])
    return value, size


def action_column(options: Options, values: Any, optional: bool = False) -> Ints:
    """Return actions as indices, where only an array of integers may still hold unknown ones."""
    if (integers := _integers(values)) is not None:
        return integers
    items = _items(values)
    try:
        index = {
            item: -1 if item is None and optional else as_action(options, item)
            for item in set(items)
        }
    except TypeError:
        raise TransitionError("an action is a name or an index") from None
    return np.fromiter(map(index.__getitem__, items), np.int64, len(items))


def _flag_column(values: Any, name: str) -> NDArray[np.uint8]:
    array = np.asarray(values)
    if array.dtype != np.bool_:
        array = as_numbers(values, name)
        if not np.all((array == 0) | (array == 1)):
            raise TransitionError(f"{name} must be true or false")
    return _usable(array, np.bool_).view(np.uint8)


def _mask_column(options: Options, values: Any) -> tuple[Flags, Flags]:
    """Return the masks, and which of them were given."""
    shape = len(values), options.action_count
    if getattr(values, "shape", None) == shape and values.dtype in (np.bool_, np.int8):
        return _usable(values, np.bool_), np.ones(len(values), np.bool_)
    masks = np.zeros(shape, np.bool_)
    for row, mask in zip(masks, values, strict=True):
        if mask is not None:
            row[:] = as_mask(options, mask)
    return masks, np.array([mask is not None for mask in values], np.bool_)


def as_columns(options: Options, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that are not None, at one length. A scalar stands for all transitions."""
    given = {name: value for name, value in given.items() if value is not None}
    columns, count = {}, None
    for name, value in given.items():
        if name.endswith("state") and options.dimensions:
            value = as_vectors(options, value)
        elif not is_column(value) or (name.endswith("mask") and not _holds_masks(value)):
            continue
        elif getattr(value, "ndim", 1) > 1 + name.endswith("mask"):
            raise TransitionError(f"{name} must be a scalar or an array of one dimension")
        if count not in (None, len(value)):
            lengths = f"{len(value)} values and {next(iter(columns))} has {count}"
            raise TransitionError(f"the arrays must be of one length, but {name} has {lengths}")
        columns[name], count = value, len(value)
    for name in given.keys() - columns.keys():
        if name == "id" and count not in (None, 1):
            raise TransitionError("id must be an array, with one id for each transition")
        value = given[name]
        if name.endswith("mask"):
            value = as_mask(options, value)
        elif name.endswith("state") or name == "id":
            value = as_state(value)
        value = np.array([value], object if isinstance(value, str) else None)
        columns[name] = value.repeat(1 if count is None else count, axis=0)
    return columns


def _holds_masks(value: Any) -> bool:
    first = next(iter(value), 0)
    return first is None or is_column(first)


def as_batch(options: Options, given: Mapping[str, Any]) -> Transitions:
    """Return the batch that `update`'s arguments spell."""
    columns, data = as_columns(options, given), bytearray()
    if missing := {"state", "action", "reward"} - columns.keys():
        raise TransitionError(f"{min(missing)} is missing")
    action = action_column(options, columns["action"])
    count = len(action)
    fields: dict[str, Any] = {"action": action, "reward": as_numbers(columns["reward"], "a reward")}
    if fields["reward"].ndim != 1:
        raise TransitionError("a reward must be one number")
    flags = _flag_column(columns.get("terminated", np.zeros(count, np.bool_)), "terminated")
    if "truncated" in columns:
        flags = flags | _flag_column(columns["truncated"], "truncated") * np.uint8(t.TRUNCATED)
    if options.dimensions:
        fields["state"] = fields["next_state"] = action
        fields["vector"] = columns.pop("state")
        fields["next_vector"] = columns.pop("next_state", np.full_like(fields["vector"], np.nan))
    elif "next_state" not in columns:
        fields["next_state"], fields["next_state_size"] = action, np.full(count, t.ABSENT)
    for name in ("state", "next_state", "id"):
        if name in columns:
            fields[name], fields[f"{name}_size"] = state_column(columns[name], data)
    if "next_action" in columns:
        fields["next_action"] = action_column(options, columns["next_action"], optional=True)
    for name, bit in (("mask", t.HAS_MASK), ("next_mask", t.HAS_NEXT_MASK)):
        if name in columns:
            fields[name], present = _mask_column(options, columns[name])
            flags = flags | present * np.uint8(bit)
    return Transitions(flags=flags, data=as_array(data), **fields)


class Single:
    """Fills one batch again and again with a plain transition, far sooner than `as_batch` can."""

    _WHOLE = frozenset({int, np.int64, np.int32})
    _REAL = _WHOLE | {float, np.float64, np.float32}
    _TRUTH = frozenset({bool, np.bool_, type(None)})

    def __init__(self, options: Options) -> None:
        self._options = options
        self._integers = np.zeros(6, np.int64)
        state, size, following, following_size, action, next_action = self._integers[:, None]
        self._batch = Transitions(
            state,
            action,
            np.zeros(1),
            following,
            np.zeros(1, np.uint8),
            state_size=size,
            next_state_size=following_size,
            next_action=next_action,
        )

    def __reduce__(self) -> tuple[type, tuple[Options]]:
        # In a plain copy the batch would no longer be a view of the integers.
        return Single, (self._options,)

    def __call__(
        self,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any,
        terminated: Any,
        truncated: Any,
        next_action: Any,
    ) -> Transitions | None:
        """Return the batch, or None if this takes `as_batch`."""
        options, batch, text = self._options, self._batch, b""
        integers: list[int] = []
        if options.dimensions or type(reward) not in self._REAL:
            return None
        if type(terminated) not in self._TRUTH or type(truncated) not in self._TRUTH:
            return None
        for value in (state, next_state):
            if type(value) in self._WHOLE:
                integers += value, t.INTEGER
            elif type(value) is str:
                start, text = len(text), text + value.encode()
                integers += start, len(text) - start
            elif value is None:
                integers += 0, t.ABSENT
            else:
                return None
        for value in (action, -1 if next_action is None else next_action):
            if type(value) is str:
                value = as_action(options, value)
            elif type(value) not in self._WHOLE:
                return None
            integers.append(value)
        try:
            self._integers[:], batch.reward[0] = integers, reward
        except OverflowError:
            return None
        batch.flags[0] = (t.TERMINATED if terminated else 0) | (t.TRUNCATED if truncated else 0)
        return batch._replace(data=as_array(bytearray(text))) if text else batch
