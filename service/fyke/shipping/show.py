"""Records of any topic as JSON Lines.

A line is the record's value alone, unless that would hide what the record says: a rejection shows
its headers too. Deletions, which have no value, are left out unless every field is asked for.
"""

import json

import msgspec
import numpy as np

from fyke.core.memory import grown
from fyke.core.records import NULL, Records, as_array, select
from fyke.kafka.decode import headers
from fyke.shipping import json_kernel
from fyke.shipping.json_kernel import Lines


class _AnyObject(msgspec.Struct, gc=False):
    """Decoding into this checks an object's grammar and keeps nothing of it."""


_OBJECTS = msgspec.json.Decoder(_AnyObject)


def _are_objects(lines: memoryview) -> bool:
    try:
        _OBJECTS.decode_lines(lines)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


class Printer:
    """Turns decoded records into lines. What it returns is valid until its next call."""

    def __init__(self, every_field: bool = False) -> None:
        self._every_field = every_field
        self._out = np.empty(0, np.uint8)

    def shown(self, records: Records) -> Records:
        """Return the records that get a line."""
        present = records.value_size != NULL
        if self._every_field or present.all():
            return records
        return select(records, present | _have_headers(records))

    def lines(self, records: Records, partition: int) -> bytes | memoryview:
        """Return a line for each record."""
        if not len(records.offset):
            return b""
        with_headers = _have_headers(records)
        if not self._every_field and not with_headers.any():
            lines = self._spell(records)
            return lines.out.data[: lines.ends[-1]]
        values = self._each(records)
        keys = self._each(
            records._replace(value_start=records.key_start, value_size=records.key_size), True
        )
        rows = zip(keys, values, records.offset.tolist(), records.timestamp.tolist(), strict=True)
        shown = []
        for i, (key, value, offset, timestamp) in enumerate(rows):
            found = headers(records, i) if with_headers[i] else []
            if self._every_field:
                line = b'{"partition":%d,"offset":%d,"timestamp":%d,"headers":{%s},'
                line %= (partition, offset, timestamp, _members(found))
            elif any(name == "reason" for name, _ in found):
                line = b"{%s," % _members(found, numbers=("partition", "offset"))
            else:
                shown.append(value + b"\n")
                continue
            shown.append(b'%s"key":%s,"value":%s}\n' % (line, key, value))
        return b"".join(shown)

    def as_json(self, records: Records) -> Records:
        """Return the records with their values in JSON."""
        lines = self._spell(records)
        sizes = np.diff(lines.ends, prepend=0)
        data = np.concatenate((records.data, lines.out[: sizes.sum()]))
        starts = len(records.data) + lines.ends - sizes
        return records._replace(data=data, value_start=starts, value_size=sizes - 1)

    def _each(self, records: Records, as_text: bool = False) -> list[bytes]:
        lines = self._spell(records, as_text)
        return lines.out[: lines.ends[-1] - 1].tobytes().split(b"\n")

    def _spell(self, records: Records, as_text: bool = False) -> Lines:
        count, size = len(records.value_size), int(np.maximum(records.value_size, 0).sum())
        self._out = grown(self._out, size * json_kernel.GROWTH + count * json_kernel.LINE_BYTES)
        lines = Lines(
            self._out,
            np.empty(count, np.int64),
            np.full(count, json_kernel.TEXT if as_text else json_kernel.UNKNOWN, np.uint8),
            np.empty(size // 5),
            np.empty(0, np.uint8),
            np.empty(json_kernel.MAX_DEPTH, np.int64),
        )
        floats = json_kernel.write_lines(records, lines)
        if _mark_false_objects(lines) or floats:
            spelled = msgspec.json.encode(lines.floats[:floats].tolist())
            json_kernel.write_lines(records, lines._replace(spelled=as_array(spelled)))
        return lines


def _mark_false_objects(lines: Lines) -> bool:
    """Have text that only looks like a JSON object quoted, and tell whether there was any."""
    view, objects = lines.out.data, np.flatnonzero(lines.kinds == json_kernel.JSON)
    if len(objects) == len(lines.kinds) and _are_objects(view[: lines.ends[-1]]):
        return False
    starts = np.concatenate(([0], lines.ends))
    false = [i for i in objects.tolist() if not _are_objects(view[starts[i] : starts[i + 1]])]
    lines.kinds[false] = json_kernel.TEXT
    return bool(false)


def _have_headers(records: Records) -> np.ndarray:
    """In a batch, a record's count of headers follows its value."""
    return records.data[records.value_start + np.maximum(records.value_size, 0)] != 0


def _members(found: list[tuple[str, bytes | None]], numbers: tuple[str, ...] = ()) -> bytes:
    """Spell headers as the inside of an object."""
    members: dict[str, int | str | None] = {}
    for name, value in found:
        if value is not None and name in numbers and value.isdigit() and len(value) < 20:
            members[name] = int(value)
        else:
            members[name] = None if value is None else value.decode(errors="replace")
    return json.dumps(members, separators=(",", ":"))[1:-1].encode()
