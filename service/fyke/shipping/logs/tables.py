"""CSV: finds the header and the separator, and hands the rows to the kernel."""

import csv
import re

import msgspec
import numpy as np

from fyke.core.records import Bytes, Ints, as_array
from fyke.shipping.logs import cells
from fyke.shipping.logs.names import LogError, meaning, refuse_unclear_end

TITLE_LINES = 100
_SEPARATORS = ",;\t|"
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|\Z)")
_ROWS = 1 << 15
_KINDS = {
    **dict.fromkeys(("state", "next_state", "episode", "model"), cells.LABEL),
    **dict.fromkeys(("terminated", "truncated"), cells.FLAG),
    **dict.fromkeys(("probability", "time"), cells.OPTIONAL_REAL),
    **dict.fromkeys(("mask", "next_mask"), cells.LIST),
    **dict.fromkeys(("id", "next_action"), cells.OPTIONAL_LABEL),
    "action": cells.LABEL,
    "reward": cells.REAL,
}
_TROUBLES = {
    cells.TOO_MANY_CELLS: "the row has more cells than the header: quote a cell that holds {!r}",
    cells.OPEN_QUOTE: "a quote is opened and never closed",
    cells.AMBIGUOUS: "a number such as 1,234 or 1.234 could hold decimals or thousands: write "
    "numbers with a decimal point and nothing between the thousands",
}


class Table:
    """Reads the rows under a header. The lines above the header are passed over."""

    def __init__(self, head: bytes, vectors: bool, named_actions: bool) -> None:
        self.header_bytes, self.header_line, separator, titles = _find_header(head)
        refuse_unclear_end(titles)
        names = [meaning(title) for title in titles]
        kinds = _KINDS | (dict.fromkeys(("state", "next_state"), cells.LIST) if vectors else {})
        if named_actions:
            kinds |= {"action": cells.NAME, "next_action": cells.OPTIONAL_NAME}
        for name in kinds:
            if names.count(name) > 1:
                raise LogError(f"line {self.header_line}: two columns are called {name}")
        keys = [msgspec.msgpack.encode(name) if name else b"" for name in names]
        self._columns = cells.Columns(
            ord(separator),
            np.array([kinds[name] if name else cells.IGNORED for name in names]),
            as_array(b"".join(keys)),
            np.cumsum([0, *map(len, keys)]),
        )
        self._notes = np.zeros(2, np.int64)

    def read(self, data: Bytes, final: bool, line: int) -> tuple[Bytes, Ints, int, int]:
        """Return some rows as maps, their spans and lines, the bytes used and the next line."""
        columns, notes = self._columns, self._notes
        spans, work = np.empty((3, _ROWS), np.int64), np.empty(128, np.uint8)
        room = cells.GROWTH * len(data) + (len(columns.keys) + 8) * min(_ROWS + 1, len(data))
        out, text = np.empty(room + 64, np.uint8), np.empty_like(data)
        scratch = out, spans, text, work, notes
        had_comma = notes[cells.COMMA_SEEN]
        count, used, after = cells.read_rows(data, final, line, columns, *scratch)
        # A later number such as 0,5 settles how the earlier ones are read.
        unsure = notes[cells.TROUBLE] == cells.AMBIGUOUS
        has_comma = notes[cells.COMMA_SEEN] or (unsure and self._shows_comma(data[used:], final))
        if has_comma and not had_comma:
            notes[:] = 1, 0
            count, used, after = cells.read_rows(data, final, line, columns, *scratch)
        if notes[cells.TROUBLE]:
            trouble = _TROUBLES[notes[cells.TROUBLE]].format(chr(columns.separator))
            raise LogError(f"line {after}: {trouble}")
        return out[: spans[:2, count - 1].sum() if count else 0], spans[:, :count], used, after

    def _shows_comma(self, data: Bytes, final: bool) -> bool:
        rows = data.tobytes().decode(errors="replace").splitlines()[: None if final else -1]
        numeric = np.flatnonzero(np.isin(self._columns.kinds, (cells.REAL, cells.OPTIONAL_REAL)))
        clear = re.compile(r"[-+−]?(?:0?,\d+|\d+,(?:\d{1,2}|\d{4,}))").fullmatch
        try:
            table = list(csv.reader(rows, delimiter=chr(self._columns.separator)))
        except csv.Error:
            return False
        return any(clear(row[i].strip()) for row in table for i in numeric if i < len(row))


def _find_header(head: bytes) -> tuple[int, int, str, list[str]]:
    """Return where the header ends, its line, the separator and the titles."""
    for number, match in zip(range(1, TITLE_LINES + 1), _LINE.finditer(head), strict=False):
        line = match[1].decode(errors="replace")
        for separator in _SEPARATORS:
            try:
                titles = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            names = set(map(meaning, titles))
            if {"state", "action", "reward"} <= names and "\0" not in line:
                return match.end(), number, separator, titles
    raise LogError(
        "this is not JSON Lines or MessagePack, nor CSV in UTF-8 with a header that names state, "
        f"action and reward in its first {TITLE_LINES} lines"
    )
