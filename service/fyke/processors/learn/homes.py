"""Where a model lives, and what its records are called on the policies topic."""

from aiokafka.partitioner import murmur2


def home(name: bytes, partitions: int) -> int:
    """Return the partition that Kafka's Java client gives a key."""
    return (murmur2(name) & 0x7FFFFFFF) % partitions


def page_key(head: bytes, number: int) -> bytes:
    """Return the key of one page of the policy whose head record has the key `head`."""
    return b"%b#%d" % (head, number)
