"""Logs and rule sets of our own, made from a seed, for benchmarks that are given none.

A log mixes the lines of invented programs, in four common layouts. Each program has messages of
its own, whose fields are drawn afresh for every line, so nothing can learn the log by heart. The
rule sets have the shapes of real ones: alerts, secrets, log templates, syslog filters anchored at
both ends, and detections with counted gaps.
"""

import functools
import random
import re

import numpy as np

_WORDS = """accepted account address agent allocate archive attempt backend backup batch binding
block broker bucket buffer cache certificate channel check checkpoint client closed cluster commit
compaction complete config connect connection consumer container created credential daemon database
deleted device digest disk driver election endpoint entry event expired failed fetch file finished
flush follower gateway group handler header health host image index instance interface job journal
key leader lease limit listener loaded lock manager member memory message metadata module mount
network node offset opened packet partition peer pending policy pool port process proxy queue quota
received record recovery registered reload remote removed replica request resolved response retry
route schedule secret segment sending server service session shard snapshot socket started state
stopped storage stream sync table task thread timer token transaction update upstream user volume
waiting worker""".split()  # noqa: SIM905
_LINKS = ["for", "from", "to", "on", "in", "of", "with", "after", "is", "was", "not", "by"]
_NAMES = ["root", "admin", "deploy", "www-data", "postgres", "backup", "guest", "oracle", "test"]
_PROGRAMS, _MESSAGES = 60, 25

# In a line's mould, \1 is a digit and \2 a hex digit. A field is a mould and a pattern.
_D, _H = "\1", "\2"
_FIELDS = [
    (lambda r: _D * r.randint(1, 6), "[[:digit:]]+"),
    (lambda r: _D * r.randint(1, 3), "[0-9]{1,5}"),
    (lambda r: f"10.{_D}{_D}.1{_D}{_D}.{_D * r.randint(1, 2)}", "[.:[:xdigit:]]+"),
    (lambda r: "0x" + _H * r.choice([4, 8, 12]), "0x[[:xdigit:]]+"),
    (lambda r: "-".join(_H * n for n in (8, 4, 4, 4, 12)), "[-0-9a-f]{36}"),
    (lambda r: "/".join(["", "var", *r.sample(_WORDS, r.randint(1, 4))]), "[^[:space:]]+"),
    (lambda r: r.choice(_NAMES), "[._[:alnum:]-]+"),
    (lambda r: f"{r.choice(_WORDS)}_{_D * 9}", r"\w+"),
    (lambda r: f"{_D}.{_D * 3}s", r"[0-9.]+s"),
    (lambda r: f"({r.choice(_WORDS)}={_D * 2})", r"\([^)]*\)"),
]
_TROUBLE = [
    (0.02, "Failed password for {name} from 10.\1\1.1\1\1.\1\1 port 4\1\1\1\1 ssh2"),
    (0.005, "Failed password for invalid user {word} from 10.\1.\1\1.\1 port 5\1\1\1\1 ssh2"),
    (0.005, "java.net.SocketException: Connection reset by {word}"),
    (0.002, "GET /{word}/\1\1\1 status: 50\1 took \1\1\1\1 ms"),
    (0.001, "FATAL {word} {word}: permission denied"),
    (0.001, "notified {name}@example.org about {word}"),
    (0.0003, "Out of memory: killed process \1\1\1\1 ({word})"),
    (0.0002, "using {word}_api_key = '" + _H * 32 + "'"),
]


@functools.cache
def _catalogue():
    """Return (program, parts) for every message. A part is text, or an index of `_FIELDS`."""
    r, messages = random.Random(0), []
    for word in r.sample(_WORDS, _PROGRAMS):
        for _ in range(_MESSAGES):
            parts = [r.choice(_WORDS).capitalize()]
            for _ in range(r.randint(2, 8)):
                roll = r.random()
                if roll < 0.25:
                    field = r.randrange(len(_FIELDS))
                    parts += [r.choice([" ", f" {r.choice(_WORDS)}=", ": "]), field]
                else:
                    parts.append(" " + r.choice(_WORDS if roll < 0.8 else _LINKS))
            messages.append((word + "d", parts))
    return messages


def _logged():
    """Return the messages that the log holds: a third of those that rules are written for."""
    return _catalogue()[::3]


def _header(r, program):
    time = f"1{_D}:3{_D}:4{_D}"
    level = r.choices(["INFO", "WARN", "DEBUG", "ERROR"], [80, 8, 10, 2])[0]
    layout = sum(program.encode()) % 4
    if layout == 0:
        return f"{r.choice(['Jun', 'Jul', 'Dec'])} 1{_D} {time} node{_D} {program}[{_D * 5}]: "
    if layout == 1:
        source = f"{program.capitalize()}{r.choice(_WORDS).capitalize()}"
        return f"2024-07-2{_D} {time},{_D * 3} - {level} [main:{source}@{_D * 3}] - "
    if layout == 2:
        return f"03-1{_D} {time}.{_D * 3} {_D * 4} {_D * 5} {level[0]} {program.capitalize()}: "
    return f"2024-05-1{_D}T{time}Z {level} {program}.{r.choice(_WORDS)} [req-{_H * 8}-{_H * 4}] "


def log(size, seed=0):
    """Return whole lines that come to at least `size` bytes."""
    r, moulds = random.Random(seed), []
    messages = _logged()
    weights = [1 / (10 + rank * 7 % len(messages)) for rank in range(len(messages))]
    for program, parts in r.choices(messages, weights, k=min(size // 50 + 1, 20_000)):
        text = "".join(part if isinstance(part, str) else _FIELDS[part][0](r) for part in parts)
        for share, trouble in _TROUBLE:
            if r.random() < share:
                text = trouble.format(name=r.choice(_NAMES), word=r.choice(_WORDS))
        moulds.append(f"{_header(r, program)}{text}\n".encode())
    rng, sizes = np.random.default_rng(seed), np.array([len(mould) for mould in moulds])
    lines = rng.integers(len(moulds), size=size // sizes.min() + 1)
    lines = lines[: np.cumsum(sizes[lines]).searchsorted(size) + 1]
    text = np.frombuffer(bytearray().join([moulds[line] for line in lines.tolist()]), np.uint8)
    for start in range(0, len(text), 1 << 22):
        part = text[start : start + (1 << 22)]
        for hole, digits in ((1, b"0123456789"), (2, b"0123456789abcdef")):
            holes = np.flatnonzero(part == hole)
            drawn = rng.integers(len(digits), size=len(holes), dtype=np.uint8)
            part[holes] = np.frombuffer(digits, np.uint8)[drawn]
    return text.tobytes()


_ALERTS = {
    "login": r"Failed password for (invalid user )?\S+ from \d+\.\d+\.\d+\.\d+",
    "memory": r"(?i)out of memory|oom[- ]kill",
    "panic": r"(?i)\bpanic(ked)?\b",
    "crash": r"(segfault|general protection) (at|ip) [0-9a-f]+",
    "exception": r"\b[A-Z][A-Za-z]+(Exception|Error)\b",
    "network": r"(?i)connection (refused|reset|timed out)",
    "server-error": r"status[:=] ?5\d\d\b",
    "space": r"(?i)no space left|quota exceeded",
    "cloud-key": r"\b(AKIA|ASIA)[0-9A-Z]{16}\b",
    "card": r"\b\d{4}([ -]\d{4}){3}\b",
    "mail": r"[\w.+-]+@[\w-]+\.[a-z]{2,4}\b",
    "lock": r"(?i)dead ?lock",
    "fatal": r"\b(FATAL|CRITICAL)\b",
    "probe": r"(?i)possible (break-in|syn flood)",
    "slow": r"took \d{4,} ?ms",
    "denied": r"(?i)(permission|access) denied",
    "disk": r"I/O error|bad sector",
    "certificate": r"(?i)certificate (has |is )?(expired|revoked)",
    "stack": r"^\s+at [\w.$]+\(\w+\.java:\d+\)",
    "identity": r"\b\d{3}-\d{2}-\d{4}\b",
}
_DENSE = [r"\d", r"\b[a-z]{4,}", r"=\S+", r"^.{100,}"]


def _spell(parts, field):
    return "".join(
        re.escape(p).replace("\\ ", " ") if isinstance(p, str) else field(p) for p in parts
    )


def _secrets(r):
    bodies = ["[a-z0-9]{32}", "[a-f0-9]{40}", r"[\w-]{24,64}", "[A-Za-z0-9+/]{80,200}={0,2}"]
    names = {r.choice(_WORDS)[:4] + r.choice(_WORDS)[-3:] for _ in range(100)}
    for name in [*sorted(names), "(?:key|token|secret|credential)"]:
        yield rf"""(?i)[\w.-]{{0,40}}{name}[ \w.-]{{0,20}}["']?\s{{0,3}}(?:=|:|=>)\s{{0,3}}["']?{r.choice(bodies)}(?:["'\s]|$)"""  # noqa: E501
    for _ in range(120):
        prefix = "".join(r.choices("abcdefghijklmnopqrstuvwxyz", k=r.randint(2, 5)))
        yield rf"\b{r.choice([prefix, prefix.upper()])}{r.choice('_-')}{r.choice(bodies)}\b"


def _detections(r):
    shapes = [
        r"(?i)\\{a}\\[a-z0-9]{{8}}\.exe$",
        r"{a}.{{0,12}}(?:/c|/r).+{b}.+&&",
        r"(?i){a}.*&&\s?{b}.*\|",
        r"\s--{a}\s+[^\s-]{{0,20}}{b}",
        r"https?://{a}\.[0-9]{{1,3}}\.[0-9]{{1,3}}",
        r"\${a}\[\s*\d{{1,3}}\s*\]\s*\+",
        r"{a} .{{2,64}} -{b} .{{1,32}}\\",
        r"\\{a}_[0-9a-f]{{2,4}}",
    ]
    for index in range(104):
        yield shapes[index % len(shapes)].format(a=r.choice(_WORDS), b=r.choice(_WORDS))
    yield from (
        ".*".join([re.escape(mark)] * count)
        for mark, count in zip("+{^/", (12, 8, 5, 9), strict=True)
    )
    yield from (r"^[A-Za-z0-9]{16}$", r"0x[0-9a-f]{12}", r"\w+`\w+`", r" [0-7]{7,13}")


@functools.cache
def rule_sets():
    """Return sets of rules by name, each a mapping from ids to patterns."""
    r = random.Random(1)
    stamp = r"^(\w{3} [ :0-9]{11}|[0-9T:.+-]{32}) [._[:alnum:]-]+ "
    sets = {
        "one-literal": [_ALERTS["login"]],
        "one-class": [r"\b\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3}\b"],
        "secrets": list(_secrets(r)),
        "templates": [_spell(parts, lambda _: ".*").removesuffix(".*") for _, parts in _logged()],
        "syslog": [
            rf"{stamp}{program}\[[0-9]+\]: {_spell(parts, lambda field: _FIELDS[field][1])}$"
            for program, parts in _catalogue()
        ],
        "detections": list(_detections(r)),
        "dense": _DENSE,
    }
    named = {n: {f"{n}-{i}": pattern for i, pattern in enumerate(s)} for n, s in sets.items()}
    return {"alerts": dict(_ALERTS), **named}


def many_rules(count, seed=0):
    """Return so many different rules, of all the shapes in `rule_sets`."""
    r = random.Random(seed)
    patterns = [
        pattern
        for name, rules in rule_sets().items()
        if name != "dense"
        for pattern in rules.values()
    ]
    word = re.compile("|".join(sorted(_WORDS, key=len, reverse=True)))
    rules = set()
    while len(rules) < count:
        rules.add(word.sub(lambda _: r.choice(_WORDS), r.choice(patterns)))
    return sorted(rules)
