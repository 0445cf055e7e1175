"""The one Markov chain of a scan: learned from every partition's steps, published, and watched.

All steps go to partition 0 of a topic of fyke's own, and this processor reads them there. It stores

    h                       MessagePack: [1, the version last published, the steps in that version]
    c + [previous, next]    the count of that step; the two rules' ids are a MessagePack array
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from fyke.core.errors import StateError
from fyke.core.records import Ints, Records, from_pairs, to_pairs
from fyke.learning import chain
from fyke.processors.base import Job, Layout, Output, Processor, Reject, Send, Store
from fyke.processors.scan.matches import keys_of, stream_name
from fyke.processors.scan.spelling import Spelling
from fyke.processors.scan.trails import Steps, unpack
from fyke.settings.scan import ChainSettings

VERSION = 1
PUBLISH_MS = 1000

_RULES_PER_SECOND = 250
_NAMES_BYTES = 300_000
_MOST_PUBLISHED = 12_000
_STORED_AT_ONCE = 4096


class RuleChain:
    """A chain whose nodes are rules, known by their ids."""

    def __init__(self, settings: ChainSettings) -> None:
        self.settings = settings
        self.chain = chain.Chain()
        self.steps = 0
        self._nodes: dict[str, int] = {}

    @property
    def names(self) -> list[str]:
        return list(self._nodes)

    def nodes(self, names: Iterable[str]) -> Ints:
        """Return each rule's node, new if need be."""
        return np.array([self._nodes.setdefault(n, len(self._nodes)) for n in names], np.int64)

    def learn(self, steps: Steps) -> Iterator[tuple[bytes | None, dict[str, Any], int]]:
        """Learn steps. For each unlikely one, yield its stream's key, its event and its index."""
        nodes = self.nodes(steps.names)
        chances = self.chain.observe(nodes[steps.previous], nodes[steps.following])
        self.steps += len(chances)
        unlikely = np.flatnonzero(chances < self.settings.threshold)
        for i, key in zip(unlikely.tolist(), keys_of(steps.records, unlikely), strict=True):
            event = {
                "chain": self.settings.name,
                "stream": stream_name(key),
                "previous": steps.names[steps.previous[i]],
                "rule": steps.names[steps.following[i]],
                "probability": float(chances[i]),
                "end": int(steps.end[i]),
            }
            yield key, event, i

    def record(self) -> dict[str, Any]:
        """Return the chain as it is published. If it is too large, the rarest parts are cut."""
        (previous, following, counts), chances = self.chain.transitions()
        steady, names = self.chain.steady_state(), self.names
        seen = np.bincount(np.concatenate([previous, following]), np.tile(counts, 2), len(steady))
        common = np.argsort(-seen, kind="stable")[: np.count_nonzero(seen)]
        sizes = np.cumsum([len(msgspec.json.encode(names[node])) + 26 for node in common])
        states = sorted(common[sizes <= _NAMES_BYTES].tolist(), key=names.__getitem__)
        index = np.full(len(steady), -1)
        index[states] = np.arange(len(states))
        previous, following = index[previous], index[following]
        kept = np.flatnonzero((previous >= 0) & (following >= 0))
        kept = kept[np.argsort(-counts[kept], kind="stable")[:_MOST_PUBLISHED]]
        kept = kept[np.lexsort([following[kept], previous[kept]])]
        return {
            "chain": self.settings.name,
            "steps": self.steps,
            "states": [names[node] for node in states],
            "steady": steady[states].tolist(),
            "from": previous[kept].tolist(),
            "to": following[kept].tolist(),
            "counts": counts[kept].tolist(),
            "probabilities": chances[kept].tolist(),
            "cut": len(kept) < len(counts),
        }


class ChainProcessor(Processor):
    """Learns the steps of one partition. Only partition 0 ever has any."""

    def __init__(self, settings: ChainSettings, format: str, partition: int) -> None:
        self.counts = Counter()
        self._settings, self._partition = settings, partition
        self._encode = Spelling(format).value
        self._chain = RuleChain(settings)
        self._stored: dict[bytes | None, bytes | None] = {}
        self._version = self._published_steps = self._published_at = 0
        self._changed = False

    def restore(self, records: Records) -> None:
        self._stored.update(to_pairs(records))

    def restored(self) -> None:
        stored = {key: value for key, value in self._stored.items() if key and value}
        self._stored.clear()
        if not stored:
            return
        decode = msgspec.msgpack.decode
        try:
            head = decode(stored.pop(b"h", b""), type=tuple[int, int, int])
            if head[0] != VERSION:
                raise ValueError(f"its format is {head[0]}")
            pairs = [decode(key[1:], type=tuple[str, str]) for key in stored]
            counts = np.array([decode(value, type=int) for value in stored.values()], np.int64)
            nodes = self._chain.nodes(name for pair in pairs for name in pair)
            self._chain.chain.put(chain.Steps(nodes[0::2], nodes[1::2], counts))
        except ValueError as error:
            raise StateError(
                f"the stored chain is damaged, or from a later fyke: {error}"
            ) from None
        _, self._version, self._published_steps = head
        self._chain.steps = int(counts.sum())

    def process(self, topic: str, records: Records, now: int) -> Iterator[Output]:
        for (key, value), offset in zip(to_pairs(records), records.offset.tolist(), strict=True):
            try:
                steps, source, partition = unpack(value or b"")
            except ValueError as error:
                reason = f"these are not steps of a chain: {error}"
                yield Reject(key, b"", "chain", reason, topic, self._partition, offset)
                continue
            self._changed, flagged = True, []
            for stream, event, i in self._chain.learn(steps):
                event |= {"topic": source, "partition": partition}
                event |= {"offset": int(steps.records.offset[i])}
                event |= {"timestamp": int(steps.records.timestamp[i])}
                flagged.append((stream, self._encode(event)))
            if flagged:
                self.counts["flagged", self._settings.name] += len(flagged)
                yield Send(self._settings.flagged, from_pairs(flagged))

    def gap(self, topic: str) -> Iterable[Output]:
        return ()

    def tick(self, now: int, caught_up: bool) -> Iterator[Output]:
        # The steady state of a large chain takes a good part of a second.
        interval = PUBLISH_MS * (1 + self._chain.chain.size // _RULES_PER_SECOND)
        if self._chain.steps > self._published_steps and abs(now - self._published_at) >= interval:
            self._version += 1
            self._published_steps, self._published_at, self._changed = self._chain.steps, now, True
            record = self._encode(self._chain.record() | {"version": self._version})
            yield Send(self._settings.output, from_pairs([(self._settings.name.encode(), record)]))

    def checkpoint(self) -> Iterator[Output]:
        if not self._changed:
            return
        self._changed = False
        encode, names = msgspec.msgpack.encode, self._chain.names
        pairs = [(b"h", encode([VERSION, self._version, self._published_steps]))]
        changed = (column.tolist() for column in self._chain.chain.take_changed())
        for previous, following, count in zip(*changed, strict=True):
            pairs.append((b"c" + encode([names[previous], names[following]]), encode(count)))
        for first in range(0, len(pairs), _STORED_AT_ONCE):
            yield Store(from_pairs(pairs[first : first + _STORED_AT_ONCE]))


@dataclass(kw_only=True)
class ChainJob(Job):
    """The work on the topic of steps."""

    settings: ChainSettings
    format: str

    def warm_up(self) -> None:
        trial = chain.Chain()
        trial.observe(*np.indices((40, 40)).reshape(2, -1))
        trial.put(trial.take_changed())
        trial.steady_state()

    def open(self, partition: int, layout: Layout) -> Processor:
        return ChainProcessor(self.settings, self.format, partition)
