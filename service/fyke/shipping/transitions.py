"""A file of transitions or steps as records, each for the partition where its model lives."""

import os
from collections.abc import Iterator
from io import BufferedReader

import numpy as np

from fyke.core.errors import FykeError
from fyke.core.keys import KeyTable
from fyke.core.records import NULL, Records, select
from fyke.learning.options import Options
from fyke.processors.base import MAX_RECORD_BYTES
from fyke.processors.learn.homes import home
from fyke.shipping.frames import keyed
from fyke.shipping.logs import LogReader


def read_transitions(
    file: BufferedReader, name: str, model: str | None, options: Options | None
) -> Iterator[Records]:
    """Yield MessagePack records keyed by `model`, or else by each one's own `model` field."""
    reader = LogReader(file, options, live=not os.path.isfile(name))
    for piece in reader:
        records = piece.records if model is None else keyed(piece.records, model.encode())
        problems = {
            "cannot be read as a transition": records.value_size <= 0,
            "names no model: give it a field `model`, or use --model": records.key_size == NULL,
            f"takes over {MAX_RECORD_BYTES:,} bytes": records.value_size > MAX_RECORD_BYTES,
        }
        for problem, found in problems.items():
            if found.any():
                where = reader.where(int(records.offset[found.argmax()]))
                raise FykeError(f"{name}: {where} {problem}")
        yield records._replace(timestamp=np.full(len(records.offset), -1, np.int64))


class Homes:
    """Sorts records by the partition that Kafka's Java client gives their keys."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._names = KeyTable()
        self._homes = np.empty(0, np.int64)

    def split(self, records: Records) -> Iterator[tuple[int, Records]]:
        """Yield each partition's records, in their order."""
        names = self._names.add_spans(records.data, records.key_start, records.key_size)
        if new := range(len(self._homes), len(self._names)):
            homes = [home(self._names.key(name), self._partitions) for name in new]
            self._homes = np.append(self._homes, homes)
        partitions = self._homes[names]
        for partition in np.flatnonzero(np.bincount(partitions)).tolist():
            yield partition, select(records, partitions == partition)
