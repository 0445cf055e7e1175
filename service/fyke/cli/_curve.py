"""A model's learning curve, measured at updates that lie evenly on a logarithmic axis.

It is drawn in Braille dots, which give a terminal two by four points a character.
"""

import shutil

import numpy as np

from fyke.core.records import Floats
from fyke.core.terminal import harmless
from fyke.learning.learner import Learner

_GROWTH = 1.15
_HEIGHT = 6
_MARGIN = 11
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_TITLES = (
    "value of exploiting, averaged over the visits",
    "reward per step",
    "change of a value per update",
)


class Curve:
    """Follows the first model of a learner."""

    def __init__(self) -> None:
        self.name = ""
        self._points: list[tuple[float, ...]] = []
        self._due, self._updates, self._reward = 10, 0, 0.0
        self._blocks = 0

    def follow(self, name: str, learner: Learner) -> None:
        self.name, self._learner = name, learner

    def room(self) -> int:
        """Measure if that is due, and return how many transitions may come before the next time."""
        if self._learner.summary().updates >= self._due:
            self.finish()
        # Blocks grow in any case, or a rare model among busy ones would keep them small for ever.
        self._blocks += 1
        return max(self._due - self._learner.summary().updates, self._blocks // 10)

    def finish(self) -> None:
        """Measure now."""
        summary = self._learner.summary()
        if summary.updates == self._updates:
            return
        entries = self._learner.policy().entries
        value = np.nan
        if not self._learner.options.dimensions:
            value = np.average(entries.values, weights=entries.counts.sum(axis=1))
        reward = (summary.reward - self._reward) / (summary.updates - self._updates)
        self._points.append((summary.updates, value, reward, summary.recent_change))
        self._updates, self._reward = summary.updates, summary.reward
        self._due = max(int(summary.updates * _GROWTH), summary.updates + 10)

    def lines(self) -> list[str]:
        """Return the charts, one under the other."""
        if not self._points:
            return []
        updates, *series = np.array(self._points).T
        width = min(max(shutil.get_terminal_size().columns, 40), 100) - _MARGIN - 2
        lines = ["", f"Learning curve of {harmless(self.name)}"]
        for title, values in zip(_TITLES, series, strict=True):
            if not np.isnan(values).any():
                lines += ["", " " * (_MARGIN + 1) + title, *_chart(np.log(updates), values, width)]
        first, last = f"{updates[0]:,.0f}", f"{updates[-1]:,.0f}"
        middle = "updates, logarithmic".center(width - len(first) - len(last))
        return [
            *lines,
            " " * _MARGIN + "└" + "─" * width,
            " " * (_MARGIN + 1) + first + middle + last,
        ]


def _chart(x: Floats, y: Floats, width: int) -> list[str]:
    low, high = y.min(), y.max()
    across = np.interp(np.linspace(x[0], x[-1], 2 * width + 1), x, y)
    level = np.rint((high - across) / (high - low or 1) * (4 * _HEIGHT - 1))
    rows = np.arange(4 * _HEIGHT)[:, None]
    dots = (rows >= np.minimum(level[:-1], level[1:])) & (rows <= np.maximum(level[:-1], level[1:]))
    cells = (dots.reshape(_HEIGHT, 4, width, 2) * _DOTS[:, None, :]).sum(axis=(1, 3))
    labels = {0: f"{high:.4g} ", _HEIGHT - 1: f"{low:.4g} "}
    return [
        labels.get(number, "").rjust(_MARGIN)
        + ("┤" if number in labels else "│")
        + "".join(chr(0x2800 + cell) if cell else " " for cell in row).rstrip()
        for number, row in enumerate(cells.tolist())
    ]
