"""Scan lines exactly once with Quix Streams and Hyperscan's wheel. For the benchmark only.

Takes the arguments of StreamsPeer, and runs in an environment of its own.
"""

import sys
from pathlib import Path

import hyperscan
import msgpack
from quixstreams import Application, message_context

_, bootstrap, group, source, output, _, rules = sys.argv[1:]
ids, patterns = zip(
    *(line.split("\t", 1) for line in Path(rules).read_text().splitlines()), strict=True
)
database = hyperscan.Database()
database.compile([pattern.encode() for pattern in patterns], flags=hyperscan.HS_FLAG_MULTILINE)


def scan(value, key, timestamp, _):
    ends = set()
    database.scan(value, lambda rule, start, end, flags, context: ends.add((rule, end)))
    if not ends:
        return ()
    at = message_context()
    where = {"topic": at.topic, "partition": at.partition, "offset": at.offset}
    found = ({"rule": ids[rule], "stream": key, "end": end} for rule, end in ends)
    return [msgpack.packb(match | where | {"timestamp": timestamp}) for match in found]


application = Application(
    bootstrap,
    consumer_group=group,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=0.1,
    loglevel="WARNING",
)
lines = application.dataframe(application.topic(source, value_deserializer="bytes"))
matches = lines.apply(scan, expand=True, metadata=True)
matches.to_topic(application.topic(output, value_serializer="bytes"))
application.run()
