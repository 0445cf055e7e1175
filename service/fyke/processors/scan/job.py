"""The jobs that a `[scan]` section asks for."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from fyke.core.records import from_pairs
from fyke.processors.base import Job, Layout, Processor, Store, Topic
from fyke.processors.scan.processor import Routes, ScanProcessor
from fyke.processors.scan.ruleset import Rulebook
from fyke.settings import Settings
from fyke.settings.scan import InputSettings, ScanSettings


@dataclass(kw_only=True)
class ScanJob(Job):
    """The scan of one input."""

    settings: ScanSettings
    source: InputSettings
    rulebook: Rulebook
    routes: Routes

    def warm_up(self) -> None:
        self.rulebook.rulesets[self.input].warm_up()
        trial, restored = self._processor(0), self._processor(0)
        value = b"{}" if self.source.field else b"\x1b[0m"
        deque(trial.process(self.input, from_pairs([(b"a", value), (b"b", None)]), 0), maxlen=0)
        for output in trial.checkpoint():
            if isinstance(output, Store):
                restored.restore(output.records)

    def open(self, partition: int, layout: Layout) -> Processor:
        return self._processor(partition)

    def refresh(self) -> None:
        if self.source is self.settings.inputs[0]:  # the inputs share one rulebook
            self.rulebook.refresh()

    def status(self) -> dict[str, Any]:
        ruleset = self.rulebook.rulesets[self.input]
        return {
            "rules": len(ruleset.rules),
            "reload_error": self.rulebook.error,
            "cache": ruleset.finder.stats(),
        }

    def _processor(self, partition: int) -> ScanProcessor:
        return ScanProcessor(self.settings, self.source, partition, self.rulebook, self.routes)


def make_jobs(settings: Settings) -> list[Job]:
    """Return the jobs of the settings, which share one rulebook."""
    scan, learn = settings.scan, settings.learn
    if scan is None:
        return []
    steps = scan.steps or (learn.steps if learn else None)
    steps_format = (
        learn.format_of(steps) if learn and steps and steps == learn.steps else scan.format
    )
    rulebook = Rulebook(scan, steps_format if steps else None)
    routes = Routes(steps or "", f"{settings.kafka.group}.chain")
    outputs = [Topic(name) for name in (scan.output, steps, scan.chain and routes.chain) if name]
    found: list[Job] = [
        ScanJob(
            source.topic,
            start_at_end=source.start == "latest",
            outputs=outputs,
            settings=scan,
            source=source,
            rulebook=rulebook,
            routes=routes,
        )
        for source in scan.inputs
    ]
    if scan.chain:
        from fyke.processors.scan.chain import ChainJob

        written = [Topic(scan.chain.output, compacted=True), Topic(scan.chain.flagged)]
        found.append(
            ChainJob(routes.chain, outputs=written, settings=scan.chain, format=scan.format)
        )
    return found
