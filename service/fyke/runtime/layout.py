"""The topics that a worker's jobs need: created, checked, and kept in step with their inputs."""

import logging
from collections.abc import Sequence

from fyke.core.errors import StateError
from fyke.kafka.connect import Cluster
from fyke.kafka.encode import BATCH_BYTES
from fyke.kafka.errors import Refused, Unsupported
from fyke.kafka.identity import topic_ids
from fyke.kafka.topics import COMPACTED, add_partitions, ensure_topic, topic_config
from fyke.processors.base import Job, Layout, Topic
from fyke.runtime.stored import Origin, settle_origin
from fyke.settings.kafka import check_name

log = logging.getLogger("fyke.worker")

_MISSES_TO_BELIEVE = 3
_AFTER_DELETION = "If it is an input, run `fyke reset` before starting again"


class Topics:
    """What is known of the topics. `homes_of` names the input whose partitions are homes."""

    def __init__(self, cluster: Cluster, jobs: Sequence[Job], homes_of: str | None) -> None:
        self.settings = cluster.settings
        self.counts: dict[str, int] = {}
        self.limits: dict[str, int] = {}
        """The largest batch that each topic takes."""
        self.ids: dict[str, bytes] = {}
        self.origins: dict[str, Origin] = {}
        self.layout = Layout(self.counts, 0)
        self._cluster = cluster
        self._jobs = jobs
        self._homes_of = homes_of
        self._misses = 0
        self._short: set[tuple[str, int]] = set()

    async def prepare(self) -> None:
        """Create what is missing, and refuse what would lose state."""
        cluster, counts = self._cluster, self.counts
        for job in self._jobs:
            counts[job.input] = await ensure_topic(cluster, job.input)
        await self._check_ids()
        for job in self._jobs:
            state, count = self.settings.state_topic(job.input), counts[job.input]
            for topic in self._companions(job):
                await self._prepare(Topic(topic, topic == state), count, vital=True)
                if counts[topic] < count:
                    await self._grow(topic, job.input)
            self.origins[job.input] = await settle_origin(
                cluster, job.input, count, job.start_at_end, self.ids.get(job.input)
            )
        widest = max(counts[job.input] for job in self._jobs)
        outputs = [topic for job in self._jobs for topic in job.outputs]
        for output in dict.fromkeys([*outputs, Topic(self.settings.rejected)]):
            await self._prepare(output, widest, vital=False)
        if self._homes_of:
            homes = self.origins[self._homes_of].partitions
            if counts[self._homes_of] < homes:
                raise StateError(
                    f"{self._homes_of} has {counts[self._homes_of]} partitions, but models live on "
                    f"the {homes} that it had at first: add partitions, then run `fyke reset`"
                )
            self.layout = Layout(counts, homes)

    async def refresh(self) -> None:
        """Notice added partitions, and add as many to the topics that go with them."""
        counts = await self._cluster.refresh(self.counts)
        # A broker that has just started may not have heard of a topic, or of its new partitions.
        shrunk = [topic for topic, count in counts.items() if count < self.counts[topic]]
        self._misses = self._misses + 1 if shrunk else 0
        if self._misses >= _MISSES_TO_BELIEVE:
            raise StateError(f"topic {shrunk[0]} was deleted. {_AFTER_DELETION}")
        await self._check_ids()
        self.counts.update({topic: max(n, self.counts[topic]) for topic, n in counts.items()})
        for job in self._jobs:
            for topic in self._companions(job):
                if self.counts[topic] >= (wanted := self.counts[job.input]):
                    continue
                try:
                    await self._grow(topic, job.input)
                except Refused as error:
                    if (topic, wanted) not in self._short:
                        self._short.add((topic, wanted))
                        log.error("%s. The new partitions wait until then", error)

    def workable(self) -> dict[str, int]:
        """Return how many partitions of each input have all that they need."""
        return {
            job.input: min(self.counts[topic] for topic in (job.input, *self._companions(job)))
            for job in self._jobs
        }

    async def _check_ids(self) -> None:
        vital = [topic for job in self._jobs for topic in (job.input, *self._companions(job))]
        for topic, current in (await topic_ids(self._cluster, vital)).items():
            if self.ids.setdefault(topic, current) != current:
                raise StateError(f"topic {topic} was deleted and recreated. {_AFTER_DELETION}")

    def _companions(self, job: Job) -> list[str]:
        return [self.settings.state_topic(job.input), *job.side_inputs]

    async def _grow(self, topic: str, like: str) -> None:
        if not self.settings.create_topics:
            raise Refused(
                f"{topic} has {self.counts[topic]} partitions and create_topics is off: "
                f"give it {self.counts[like]}, as {like} has"
            )
        self.counts[topic] = await add_partitions(self._cluster, topic, self.counts[like])
        log.info("%s now has %d partitions, like %s", topic, self.counts[topic], like)

    async def _prepare(self, wanted: Topic, partitions: int, vital: bool) -> None:
        topic, compacted = wanted
        try:
            check_name(topic)
        except ValueError as error:
            raise Refused(str(error)) from None
        config = COMPACTED if compacted else None
        self.counts[topic] = await ensure_topic(self._cluster, topic, partitions, config)
        try:
            actual = await topic_config(self._cluster, topic, "cleanup.policy", "max.message.bytes")
        except Refused as error:
            if vital and compacted and not isinstance(error, Unsupported):
                raise
            return
        self.limits[topic] = min(int(actual["max.message.bytes"]), BATCH_BYTES)
        policy = actual["cleanup.policy"]
        if compacted:
            fits, advice = policy == "compact", "set it to compact"
        else:
            fits, advice = "compact" not in policy, "set it to delete"
        if not fits:
            message = f"{topic} has cleanup.policy={policy}, so Kafka may drop records: {advice}"
            if vital:
                raise StateError(message)
            log.warning("%s", message)
