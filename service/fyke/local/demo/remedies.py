"""The closing scene: a service that only writes a log, and a policy learned from that text."""

from rich.console import Group
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from fyke.local import simulator
from fyke.local.demo.scene import PolicyScene, Shipment, Stage, Verdict

_INCIDENTS = 2000
_SHOWN = 6
_LEVELS = {"ERROR": "red", "WARN": "yellow", "FATAL": "bold red", "recovered": "green"}


class Remedies(PolicyScene):
    """Rules read failures as states, remedies as actions and outcomes as rewards."""

    def __init__(self, stage: Stage) -> None:
        assert stage.settings.scan is not None
        text = "".join(simulator.log(_INCIDENTS, stage.rng.getrandbits(32))).encode()
        super().__init__(stage, "remedies", simulator.matrices(), text.count(b" WARN "))
        topic = stage.settings.scan.inputs[1].topic
        self._shipment = Shipment(stage, topic, "service.log", text, longest=1000)

    def advance(self, share: float) -> None:
        # Slowly at first, while the policy is still changing its mind.
        self._shipment.advance(share**3)

    def verdict(self) -> Verdict:
        return self.judged("Remedies", simulator.FAILURES)

    def __rich__(self) -> Panel:
        return Panel(
            Group(self._log(), "", self._values()),
            title="[bold]Learning from a log alone: which remedy suits which failure",
            subtitle=self.progress(),
            title_align="left",
            subtitle_align="right",
        )

    def _log(self) -> Text:
        sent = self._shipment.bytes_sent
        lines = self._shipment.text[max(0, sent - 1000) : sent].decode().split("\n")[:-1]
        log = Text("\n".join([*[""] * _SHOWN, *lines][-_SHOWN:]), no_wrap=True)
        log.highlight_regex(r"\S+Z |INFO \d.*", "dim")
        for word, style in _LEVELS.items():
            log.highlight_words([word], style)
        return log

    def _values(self) -> Table:
        table = Table(box=None, header_style="dim", expand=True, pad_edge=False)
        table.add_column("\nexpected reward", no_wrap=True)
        for remedy in self.actions:
            table.add_column(remedy.replace(" ", "\n", 1), justify="right", ratio=1)
        for failure in simulator.FAILURES:
            values, best = self.published("q", failure) or [], self.published("best", failure)
            cells = (
                Text(f" {value:+.2f} ", "bold black on green" if action == best else "dim")
                for action, value in enumerate(values)
            )
            table.add_row(failure, *cells)
        return table
