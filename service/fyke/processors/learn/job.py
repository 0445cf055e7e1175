"""The jobs of the `[learn]` section: one for the transitions, and one for the steps."""

import msgspec

from fyke import learning
from fyke.core.keys import KeyTable
from fyke.core.records import from_pairs
from fyke.learning.options import Options
from fyke.processors.base import Job, Layout, Processor, Send, Store, Topic
from fyke.processors.learn.processor import LearnProcessor, PlanningTime
from fyke.processors.learn.router import StepsProcessor
from fyke.processors.learn.transcode import to_json
from fyke.settings.learn import LearnSettings


def forwarded_topic(group: str, settings: LearnSettings) -> str:
    """Return the topic that carries records to their models' homes."""
    return f"{group}.forwarded.{settings.input}"


class LearnJob(Job):
    """Learns the transitions, and publishes policies."""

    def __init__(self, settings: LearnSettings, group: str) -> None:
        self._settings, self._forwarded = settings, forwarded_topic(group, settings)
        self._planning = PlanningTime()
        outputs = [Topic(settings.output, compacted=True), Topic(self._forwarded)]
        super().__init__(settings.input, side_inputs=[self._forwarded], outputs=outputs)

    def open(self, partition: int, layout: Layout) -> Processor:
        return LearnProcessor(self._settings, self._forwarded, partition, layout, self._planning)

    def warm_up(self) -> None:
        KeyTable().reserve(100, 100)
        for options in set(self._settings.model.values()):
            learning.warm_up(options)
        _rehearse(self._settings, next(iter(self._settings.model.values())))


class StepsJob(Job):
    """Sends steps to their models' homes. `LearnJob` warms up all that it needs."""

    def __init__(self, settings: LearnSettings, group: str) -> None:
        assert settings.steps is not None
        self._settings, self._forwarded = settings, forwarded_topic(group, settings)
        super().__init__(settings.steps, outputs=[Topic(self._forwarded)])

    def open(self, partition: int, layout: Layout) -> Processor:
        return StepsProcessor(self._settings, self._forwarded, partition, layout)

    def warm_up(self) -> None:
        pass


def _rehearse(settings: LearnSettings, options: Options) -> None:
    """Take a model of this kind through learning, publishing and a restore."""
    settings = msgspec.structs.replace(settings, model={"m": options})
    job, layout = LearnJob(settings, "warm"), Layout({settings.output: 1}, 1)
    state = [0.0] * options.dimensions or "s"
    reward = options.reward_range[0] if options.reward_range else 0.0
    fields = {"state": state, "action": 0, "reward": reward, "id": 1, "terminated": True}

    def records(topic: str, **more: object) -> Send:
        value = msgspec.msgpack.encode(fields | more)
        is_json = settings.format_of(topic) == "json"
        return Send(topic, from_pairs([(b"m", to_json(value) if is_json else value)]))

    first, second = job.open(0, layout), job.open(0, layout)
    first.restored()
    inputs = [records(settings.input, next_state=state, mask=[0], next_mask=[0])]
    if settings.steps:
        steps = StepsJob(settings, "warm").open(0, layout)
        sent = steps.process(*records(settings.steps, episode=1)[:2], 0)
        inputs += [item for item in sent if isinstance(item, Send)]
    for item in inputs:
        list(first.process(item.topic, item.records, 0))
    saved = list(first.checkpoint())
    list(first.tick(1 << 42, True))
    first.status()
    for change in saved:
        assert isinstance(change, Store)
        second.restore(change.records)
    second.restored()
    list(second.tick(0, True))
