"""Judges a run with faults: its committed output must equal that of one undisturbed worker.

Two runs of the same code could agree on a wrong answer, so the input is also read back and
counted here, with Python's `re` for one rule.
"""

import re
from collections import Counter, defaultdict

import msgpack
import numpy as np

from tests.faults.load import is_usable
from tests.service.driver import Service, headers, table


class WrongOutput(AssertionError):
    """Something was lost, repeated or changed."""


def require_equal(what, got, expected):
    if got == expected:
        return
    got, expected = Counter(got), Counter(expected)
    extra, missing = list((got - expected).elements()), list((expected - got).elements())
    raise WrongOutput(
        f"{what}: {len(extra)} too many, such as {extra[:3]}; "
        f"{len(missing)} missing, such as {missing[:3]}"
        if extra or missing
        else f"{what}: out of order"
    )


def _by_source(matches):
    """Order across input partitions is free, and order within one is not."""
    return [repr(m) for m in sorted(matches, key=lambda m: (m["topic"], m["partition"]))]


def _rejections(service):
    rejected = service.read(service.rejections)
    return sorted(repr((headers(m), m.key(), m.value())) for m in rejected)


def _errors_by_brute_force(service):
    """Return (topic, partition, key, end) of each match of the rule `error`."""
    open_streams, texts = defaultdict(bytes), []
    for m in service.read(service.chunks):
        source = (service.chunks, m.partition(), m.key().decode())
        if m.value() is None:
            texts.append((source, open_streams.pop(source, b"")))
        else:
            open_streams[source] += m.value()
    for source in service.settings["scan"]["inputs"]:
        for m in service.read(source["topic"]) if source["framing"] == "records" else ():
            texts.append(((m.topic(), m.partition(), m.key() and m.key().decode()), m.value()))
    texts += open_streams.items()
    pattern = re.compile(rb"ERROR \d+;")
    return sorted(repr((*at, m.end())) for at, text in texts for m in pattern.finditer(text))


def _require_one_publisher(service):
    """Rivals would show as a second partition, or as versions or updates that go back."""
    history = defaultdict(list)
    for message in service.read(service.published):
        if b"#" not in message.key():
            head = msgpack.unpackb(message.value())
            history[head["model"]].append((message.partition(), head["version"], head["updates"]))
    for name, heads in history.items():
        partitions, versions, updates = map(list, zip(*heads, strict=True))
        require_equal(f"partitions of {name}'s policy", partitions, partitions[:1] * len(heads))
        require_equal(f"versions of {name}", versions, sorted(set(versions)))
        require_equal(f"updates of {name}", updates, sorted(updates))


def _policy_difference(got, expected):
    """Describe how two policies differ. Planned values may differ by 1e-6, and ties with them."""
    rows, wanted = table(got), table(expected)
    if rows.keys() != wanted.keys():
        return f"states {rows.keys() ^ wanted.keys()}"
    planned = expected["algorithm"] == "rmax"
    for state, (best, q, counts) in wanted.items():
        row = rows[state]
        close = planned and np.allclose(row[1], q, rtol=0, atol=1e-6) and row[2] == counts
        if row != (best, q, counts) and not close:
            return f"state {state}: {row}, not {(best, q, counts)}"
    return None


def _final_policies(service, updates):
    def complete():
        policies = service.policies()
        done = all(policies.get(name, {}).get("updates", 0) >= n for name, n in updates.items())
        return done and policies

    try:
        return service.until(complete, "final policies", deadline=60)
    except AssertionError as error:
        raise WrongOutput(f"transitions were lost: {error}") from None


def _undisturbed(service):
    """Return a service with the same inputs and rules, but a group and outputs of its own."""
    folder = service.folder / "undisturbed"
    folder.mkdir()
    twin = Service(service.bootstrap, folder)
    scan, learn = service.settings["scan"], service.settings["learn"]
    twin.configure(
        scan["rules"],
        learn["model"],
        scan=scan | {"output": twin.output},
        learn=learn | {"output": twin.published},
    )
    return twin


def judge(service):
    """Raise `WrongOutput` unless the output is right. Return how much the run covered."""
    topics = service.transitions, service.settings["learn"]["steps"]  # each step is one decision
    moves = [(m.key(), m.value()) for topic in topics for m in service.read(topic)]
    updates = Counter(key.decode() for key, value in moves if is_usable(key, value))
    with _undisturbed(service) as twin:
        twin.fork()
        service.settle()
        matches = service.matches()
        errors = (m for m in matches if m["rule"] == "error")
        found = sorted(repr((m["topic"], m["partition"], m["stream"], m["end"])) for m in errors)
        require_equal("matches, against re", found, _errors_by_brute_force(service))
        require_equal("aborted input", [m["end"] for m in matches if m["rule"] == "aborted"], [])
        twin.settle()
        require_equal("matches", _by_source(matches), _by_source(twin.matches()))

        expected, policies = _final_policies(twin, updates), _final_policies(service, updates)
        learned = sorted((name, policy["updates"]) for name, policy in policies.items())
        require_equal("updates", learned, sorted(updates.items()))

        def differences():
            found = ((name, _policy_difference(policies[name], expected[name])) for name in updates)
            return [f"{name}: {difference}" for name, difference in found if difference]

        def planned():
            expected.update(twin.policies())
            policies.update(service.policies())
            return not differences()

        try:
            service.until(lambda: not differences() or planned(), deadline=20)
        except AssertionError:
            raise WrongOutput(f"policies differ: {differences()}") from None
        _require_one_publisher(service)

        rejections = _rejections(service)
        require_equal("rejections", rejections, _rejections(twin))
        require_equal("rejections", [len(rejections)], [len(moves) - updates.total()])
    state = service.read(service.state_topic(service.chunks))
    return {
        "matches": len(matches),
        "updates": updates.total(),
        "rejections": len(rejections),
        "pages": len(policies["wide"]["pages"]),
        "compacted": min(m.offset() for m in state if m.key() == b"\0progress") > 10,
    }
