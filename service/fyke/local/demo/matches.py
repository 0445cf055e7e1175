"""The first scene: logs cut at random places, whose matches Python's `re` finds in the whole."""

import random
import re
import tomllib
from bisect import bisect_left, bisect_right
from collections import Counter, deque
from itertools import pairwise
from typing import Any

from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from fyke.local.demo.scene import ACCENT, Scene, Shipment, Stage, Verdict
from fyke.local.simulator import chatter

_STREAMS = ("web-1", "web-2", "api-1", "api-2")
_LINES_A_SECOND = 100
_MOST_LINES = 50_000
_SHOWN = 7
_CUT = ("¦", "bold black on yellow")


def _entry(rng: random.Random) -> str:
    if rng.random() > 0.04:
        return chatter(rng)
    user = rng.choice(["oracle", "admin", "guest"])
    part = rng.choice(["orders", "users", "stock"])
    address = f"203.0.113.{rng.randrange(1, 255)}"
    faults = [
        f"WARN Invalid user {user} from {address} port {rng.randrange(1024, 65536)}",
        f"WARN {address} POST /{part} {rng.choice([404, 500, 502, 503])} {rng.randrange(900)}ms",
        f"WARN query on {part} took {rng.randrange(500, 5000)}ms",
        f'ERROR Traceback:\n  File "{part}.py", line {rng.randrange(1, 400)}',
    ]
    return rng.choice(faults)


class Matches(Scene):
    """Several logs at once, in small chunks."""

    def __init__(self, stage: Stage, seconds: float) -> None:
        assert stage.settings.scan is not None
        rules = tomllib.loads(stage.settings.scan.rules.read_text(encoding="utf-8"))["rule"]
        self._topic = stage.settings.scan.inputs[0].topic
        self._shipments = {}
        self.expected: dict[tuple[str, str, int], int] = {}
        """The start of each match that should come, by stream, rule and end."""
        lines = min(_MOST_LINES, int((seconds + 5) * _LINES_A_SECOND))
        for stream in _STREAMS:
            text = "".join(f"{_entry(stage.rng)}\n" for _ in range(lines)).encode()
            self._shipments[stream] = Shipment(stage, self._topic, stream, text, longest=200)
            for rule in rules:
                for match in re.finditer(rule["pattern"].encode(), text):
                    self.expected[stream, rule["id"], match.end()] = match.start()
        self._seen: Counter[tuple[str, str, int]] = Counter()
        self._crossed = 0
        self._rows: deque[tuple[str, str, str, Text]] = deque(maxlen=_SHOWN)

    def advance(self, share: float) -> None:
        for shipment in self._shipments.values():
            shipment.advance(share)

    def see(self, record: dict[str, Any]) -> None:
        if record.get("topic") != self._topic:
            return
        stream, rule, end = key = record["stream"], record["rule"], record["end"]
        self._seen[key] += 1
        start, shipment = self.expected.get(key, end), self._shipments[stream]
        inside = shipment.cuts[bisect_right(shipment.cuts, start) : bisect_left(shipment.cuts, end)]
        self._crossed += bool(inside)
        bounds = pairwise([start, *inside, end])
        pieces = (Text(shipment.text[a:b].decode().replace("\n", "↵")) for a, b in bounds)
        self._rows.append((stream, f"{end:,}", rule, Text.assemble(_CUT).join(pieces)))

    def answered(self) -> bool:
        return self._seen.total() >= len(self.expected)

    def verdict(self) -> Verdict:
        found = len(self._seen.keys() & self.expected.keys())
        return Verdict(
            self._seen == Counter(self.expected.keys()),
            f"Scanning: {found:,} of {len(self.expected):,} matches found, "
            f"{self._crossed:,} across a cut, {self._seen.total() - found} wrong or repeated",
        )

    def __rich__(self) -> Panel:
        table = Table(box=None, padding=(0, 1, 0, 0), header_style="dim", expand=True)
        table.add_column("stream", width=6)
        table.add_column("end", width=7, justify="right")
        table.add_column("rule", width=12, style=ACCENT)
        table.add_column("match", ratio=1, no_wrap=True)
        for row in [*self._rows, *[()] * (_SHOWN - len(self._rows))]:
            table.add_row(*row)
        chunks = sum(shipment.chunks_sent for shipment in self._shipments.values())
        totals = (
            f"{chunks:,} chunks, {self._seen.total():,} matches, {self._crossed:,} across a cut "
        )
        return Panel(
            table,
            title="[bold]Scanning four logs, cut at random places",
            subtitle=Text.assemble(totals, _CUT),
            title_align="left",
            subtitle_align="right",
        )
