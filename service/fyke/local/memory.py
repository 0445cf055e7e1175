"""librdkafka's in-memory cluster: a stand-in for Kafka on a machine without Java.

It speaks Kafka's protocol, groups and transactions included, but it neither isolates nor fences,
keeps only the last few megabytes of a partition, and makes each topic when it is first named.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def memory_cluster() -> Iterator[str]:
    """Yield the address of a cluster that lives in this process."""
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    try:
        [broker] = owner.list_topics(timeout=30).brokers.values()
        yield f"{broker.host}:{broker.port}"
    finally:
        del owner
