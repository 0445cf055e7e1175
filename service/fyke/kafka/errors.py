"""What can go wrong with a cluster, sorted by what the caller should do about it."""

from aiokafka.errors import kafka_errors

from fyke.core.errors import FykeError


class Refused(FykeError):
    """The cluster will not let this through until a person changes something."""


class Unsupported(Refused):
    """The broker does not know the request in any version that fyke speaks."""


class Interrupted(FykeError):
    """The work in hand is lost, but starting it again from the beginning may succeed."""


class Unavailable(Interrupted):
    """The same request may succeed in a moment."""


class NoAnswer(Unavailable):
    """A request was sent and no reply came, so it may have taken effect, or may yet."""


class Fenced(Interrupted):
    """Another producer took the transactional id, or the broker timed the transaction out."""


OFFSET_OUT_OF_RANGE = 1
UNKNOWN_TOPIC = 3
TOPIC_EXISTS = 36
INVALID_PARTITIONS = 37
CONCURRENT_TRANSACTIONS = 51
NOT_ATTEMPTED = 55

# Leaders and coordinators that are moving or loading, too few replicas, timeouts, quotas.
_PASSING = {3, 5, 6, 7, 8, 9, 13, 14, 15, 16, 19, 20, 41, 51, 56, 60, 72, 74, 75, 78, 89, 100}
_FENCED = {47, 90}
_DENIED = {29, 30, 31, 53}
_TOO_LARGE = "a record is larger than the topic's max.message.bytes; raise that to 1048588"
_REFUSED = {
    10: _TOO_LARGE,
    17: "the topic's name is not allowed",
    18: _TOO_LARGE,
    23: "the group is in use by consumers that are not fyke's; choose another kafka.group",
    24: "the group's name is not allowed",
    26: "kafka.session_timeout_ms is outside the broker's group.min/max.session.timeout.ms",
    32: "the topic does not accept the records' timestamps",
    35: "the broker is too old; fyke needs Kafka 2.8 or later",
    37: "the partition count is not allowed",
    38: "the replication factor is not allowed",
    40: "the topic's settings are not allowed",
    44: "a policy of the cluster forbids it",
    50: "kafka.transaction_timeout_ms is above the broker's transaction.max.timeout.ms",
    81: "the group is full (group.max.size)",
    87: "the broker finds a record invalid, as it does one with no key on a compacted topic",
}


def check(code: int, action: str, detail: str | None = None) -> None:
    """Raise what a reply's error code stands for. `action` completes the words "cannot ..."."""
    if not code:
        return
    name = kafka_errors[code].message if code in kafka_errors else f"error {code}"
    cause = f"{name}: {detail}" if detail else name
    if code in _DENIED:
        raise Refused(f"cannot {action}: no ACL allows it ({name})")
    if code in _REFUSED:
        raise Refused(f"cannot {action}: {_REFUSED[code]} ({cause})")
    if code in _FENCED:
        raise Fenced(f"cannot {action}: another producer took over, or the transaction timed out")
    raise (Unavailable if code in _PASSING else Interrupted)(f"cannot {action}: {cause}")
