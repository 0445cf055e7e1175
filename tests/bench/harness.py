"""What every benchmark shares: its options, its clock and its rows of results.

A benchmark is a module run as `python -m tests.bench.NAME`. It checks its results against its
peer's, and reports each figure with `Bench.row`. `python -m tests.bench` runs them all and writes
docs/benchmarks.md from the rows; a module's docstring stands there as its method.
"""

import argparse
import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass
class Row:
    feature: str
    """What was measured, such as "alerts, 64 KiB chunks"."""
    interface: str
    """One of library, command and Kafka."""
    value: float
    unit: str
    peer: str | None = None
    peer_value: float | None = None
    lower_is_better: bool = False
    headline: bool = False
    """Whether the ratio goes into the chart."""

    @property
    def ratio(self):
        """How many times better than the peer, or None without one."""
        if not (self.peer_value and self.value):
            return None
        return (self.value / self.peer_value) ** (-1 if self.lower_is_better else 1)


def figure(value):
    """Spell a measurement with about three digits."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


class Bench:
    """Add arguments to `parser`, call `parse`, then report rows."""

    def __init__(self, description):
        self.parser = argparse.ArgumentParser(description=description)
        self.parser.add_argument("--quick", action="store_true", help="small inputs, as a trial")
        self.parser.add_argument("--rows", type=Path, help="append the rows here, as JSON Lines")

    def parse(self):
        self.args = self.parser.parse_args()
        return self.args

    def row(self, *args, **options):
        row = Row(*args, **options)
        line = f"{row.feature:52} {row.interface:8} {figure(row.value):>10} {row.unit:14}"
        if row.ratio:
            line += f" {row.peer} {figure(row.peer_value)}  {row.ratio:.2f}x"
        print(line, flush=True)
        if self.args.rows:
            with self.args.rows.open("a") as file:
                print(json.dumps(asdict(row)), file=file)
        return row


def best_of(function, repeats=3):
    """Return the shortest time of some calls, in seconds, and the last call's result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result
