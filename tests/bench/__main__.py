"""Run every benchmark, one after another, and write docs/benchmarks.md and its chart."""

import argparse
import ast
import html
import json
import math
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tests.bench.harness import Row, figure
from tests.support import ROOT

INTRODUCTION = """# Benchmarks

`make bench` writes this page. `python -m tests.bench.NAME` runs one section, and its `--help` tells
how to give it other logs or rules. A ratio above 1 means that fyke is better, and comes from a peer
timed in the same run. The peers need Debian's `libhyperscan5` and `ripgrep`, Maven, and a JDK of
version 22 or later.

Measured on {machine}.

![The headline ratios](benchmarks.svg)
"""


def benchmarks():
    """Return each benchmark's docstring by its name."""
    sources = {
        path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("[!_]*.py"))
    }
    return {
        name: ast.get_docstring(ast.parse(source))
        for name, source in sources.items()
        if "= Bench(" in source
    }


def machine():
    info = Path("/proc/cpuinfo").read_text()
    model = next(line for line in info.splitlines() if "model name" in line).split(": ")[1]
    vectors = "AVX-512" if "avx512f" in info else "AVX2" if "avx2" in info else "no AVX2"
    software = f"Python {platform.python_version()} and Numba {version('numba')}"
    return f"{os.cpu_count()} cores of an {model} ({vectors}), with {software}"


def section(name, method, rows):
    lines = [f"## {name.replace('_', ' ').capitalize()}", "", method, ""]
    lines += ["| Feature | Interface | fyke | Unit | Peer | Peer's | Ratio |"]
    lines += ["|---|---|--:|---|---|--:|--:|"]
    for row in rows:
        peer = (
            [row.peer, figure(row.peer_value), f"{figure(row.ratio)}×"] if row.ratio else [""] * 3
        )
        cells = [row.feature, row.interface, figure(row.value), row.unit, *peer]
        escaped = (
            cell.replace("|", r"\|").replace("*", r"\*").replace("[", r"\[") for cell in cells
        )
        lines.append(f"| {' | '.join(escaped)} |")
    return "\n".join(lines) + "\n"


def chart(rows):
    """Draw each ratio as a bar from parity, on a logarithmic scale."""
    logs = [math.log2(row.ratio) for row in rows]
    low, high = math.floor(min(0, *logs)), math.ceil(max(1, *logs))
    height = 24 * len(rows) + 44

    def x(log):
        return round(440 + 360 * (log - low) / (high - low))

    parts = [f'<rect width="860" height="{height}" fill="white"/>']
    for tick in range(low, high + 1):
        colour = "#ddd" if tick else "#555"
        parts += [f'<path d="M{x(tick)} 8V{height - 28}" stroke="{colour}"/>']
        parts += [f'<text x="{x(tick)}" y="{height - 12}" text-anchor="middle">{2**tick:g}×</text>']
    for index, (row, log) in enumerate(zip(rows, logs, strict=True)):
        y, (left, right) = 14 + 24 * index, sorted([x(0), x(log)])
        label, colour = (
            html.escape(f"{row.feature}, against {row.peer}"),
            "#1b7f79" if log > 0 else "#b3402a",
        )
        parts += [f'<text x="430" y="{y + 12}" text-anchor="end">{label}</text>']
        parts += [f'<rect x="{left}" y="{y}" width="{right - left}" height="16" fill="{colour}"/>']
        parts += [f'<text x="{right + 6}" y="{y + 12}">{figure(row.ratio)}×</text>']
    frame = f'viewBox="0 0 860 {height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resume", action="store_true", help="keep the sections that have rows")
    resume, folder = parser.parse_args().resume, ROOT / "build/bench"
    folder.mkdir(parents=True, exist_ok=True)
    sections, headlines = [INTRODUCTION.format(machine=machine())], []
    for name, method in benchmarks().items():
        saved = folder / f"{name}.jsonl"
        if not (resume and saved.exists()):
            partial = saved.with_suffix(".partial")
            partial.unlink(missing_ok=True)
            command = [sys.executable, "-m", f"tests.bench.{name}", "--rows", partial]
            subprocess.run(command, cwd=ROOT, check=True)
            partial.replace(saved)
        rows = [Row(**json.loads(line)) for line in saved.read_text().splitlines()]
        sections.append(section(name, method, rows))
        headlines += [row for row in rows if row.headline and row.ratio]
    (ROOT / "docs/benchmarks.md").write_text("\n".join(sections))
    (ROOT / "docs/benchmarks.svg").write_text(chart(headlines))


if __name__ == "__main__":
    main()
