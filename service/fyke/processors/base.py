"""What the worker and the file commands need from a job.

A `Job` is made once for each input topic and holds what its partitions share. It opens a
`Processor` for each partition, which is driven like this:

    restore* restored (process | gap | tick | checkpoint)*

All that the calls yield up to the end of a `checkpoint` commits in one transaction with the input
offsets. If that fails the processor is dropped, so it never has to undo anything. Every call on
every processor of a worker comes from one thread at a time, and each iterator is run to its end
before that processor's next call; other processors may run between two of its items.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fyke.core.records import Ints, Records

MAX_RECORD_BYTES = 900_000
"""The most that a key and value written by a processor may hold: under a broker's default limit."""

PIECE_BYTES = 4 << 20
"""About the most that one yielded item holds, so that the worker can apply back-pressure."""

RESERVED_PREFIX = b"\x00"
"""State keys that start with this are the worker's own. Processors neither see nor write them."""


class Send(NamedTuple):
    """Records for a topic."""

    topic: str
    records: Records
    partition: int | Ints | None = None
    """One for all or one each. None keeps the input's number, modulo the topic's count."""


class Store(NamedTuple):
    """Records for this partition of the compacted state topic. A null value deletes its key."""

    records: Records


class Reject(NamedTuple):
    """A record that cannot be used."""

    key: bytes | None
    value: bytes | None
    kind: str
    """One of a few fixed words, fit for a metric's label."""
    reason: str
    topic: str
    partition: int
    offset: int


Output = Send | Store | Reject


class Topic(NamedTuple):
    """A topic that a job writes, and the worker therefore creates."""

    name: str
    compacted: bool = False


class Layout(NamedTuple):
    """What a processor may know of the cluster."""

    partitions: Mapping[str, int]
    """The current partition count of every topic that the job reads or writes."""
    homes: int
    """The partition count of the transitions topic at fyke's first start; 0 without one."""


class Processor(ABC):
    """The state of one input partition, and the work on it."""

    @abstractmethod
    def restore(self, records: Records) -> None:
        """Take stored records in log order. The last value of a key wins."""

    @abstractmethod
    def restored(self) -> None:
        """Finish restoring, or raise `StateError`."""

    @abstractmethod
    def process(self, topic: str, records: Records, now: int) -> Iterable[Output]:
        """Take the next records of the input or of a side input. `now` is in epoch milliseconds."""

    @abstractmethod
    def gap(self, topic: str) -> Iterable[Output]:
        """Note that the next records of `topic` do not follow the last: some were never read."""

    @abstractmethod
    def tick(self, now: int, caught_up: bool) -> Iterable[Output]:
        """Do what time alone brings about. Called about ten times a second, so cheap when idle."""

    @abstractmethod
    def checkpoint(self) -> Iterable[Output]:
        """Yield what must commit with all that came before: at least the changes of state."""

    def status(self) -> dict[str, Any]:
        """Return a small snapshot in plain types, for metrics and the status page."""
        return {}

    counts: Counter[tuple[str, str]]
    """Events by (metric, label) since the worker last took them, which it does on each commit."""


@dataclass
class Job(ABC):
    """One input topic's work."""

    input: str
    start_at_end: bool = False
    """Where a partition with no stored offset starts."""
    side_inputs: list[str] = field(default_factory=list)
    """Topics of fyke's own whose partition n goes to the processor of the input's partition n."""
    outputs: list[Topic] = field(default_factory=list)

    @abstractmethod
    def warm_up(self) -> None:
        """Compile or load every kernel that the job can need, before the worker joins its group."""

    @abstractmethod
    def open(self, partition: int, layout: Layout) -> Processor:
        """Return an empty processor."""

    def refresh(self) -> None:  # noqa: B027
        """Look for changed files. Called about once a second, on a thread of its own."""

    def status(self) -> dict[str, Any]:
        """Return a small snapshot of what the partitions share, in plain types."""
        return {}
