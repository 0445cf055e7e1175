"""Random patterns and texts, and ways to feed a finder."""

import os
import re

ROUNDS = int(os.environ.get("FYKE_TEST_ROUNDS", "1"))
"""Multiplies the number of random cases, for a long run."""

ATOMS = ["a", "a", "b", "b", "c", " ", ".", "[ab]", "[^a]", r"\w", r"\s", r"\S", r"\n", "(?i:A)"]
ASSERTIONS = ["^", "$", r"\b", r"\B", "(?=a)", "(?!b)", "(?<=a)", "(?<![ab])", r"\A", r"\z"]
REPEATS = ["*", "+", "?", "{2}", "{1,3}", "{0,2}", "{2,}"]


class Patterns:
    """Writes patterns that Python's `re` reads alike, with no repeat of what can be empty."""

    def __init__(self, rng, atoms=ATOMS, assertions=ASSERTIONS, irregular=False, lazy=True):
        self.rng, self.atoms, self.assertions = rng, atoms, assertions
        self.irregular, self.lazy = irregular, lazy

    def one(self):
        self.count, self.closed = 0, []
        return self._part(3)[0]

    def _part(self, depth):
        """Return a pattern, and whether it can be empty."""
        rng = self.rng
        kind = rng.random()
        if depth == 0 or kind < 0.15:
            if self.assertions and rng.random() < 0.15:
                return rng.choice(self.assertions), True
            return rng.choice(self.atoms), False
        if self.irregular and rng.random() < 0.3:
            return self._irregular(depth)
        if kind < 0.68:
            parts = [self._part(depth - 1) for _ in range(rng.randint(2, 3))]
            texts, empty = zip(*parts, strict=True)
            if kind < 0.53:
                return "".join(texts), all(empty)
            return f"(?:{'|'.join(texts)})", any(empty)
        if kind < 0.78:
            self.count += 1
            name = f"g{self.count}"
            body, empty = self._part(depth - 1)
            self.closed.append(name)
            return f"(?P<{name}>{body})", empty
        body, empty = self._part(depth - 1)
        if empty:
            return body, empty
        repeat = rng.choice(REPEATS)
        lazy = "?" if self.lazy and rng.random() < 0.3 else ""
        return f"(?:{body}){repeat}{lazy}", repeat in ("*", "?", "{0,2}")

    def _irregular(self, depth):
        rng = self.rng
        kind = rng.choice(["(?=", "(?!", "(?>", "(?<=", "(?<!", "same", "if"])
        if kind in ("(?<=", "(?<!"):
            return kind + rng.choice(self.atoms) + rng.choice(self.atoms) + ")", True
        if kind in ("same", "if"):
            if not self.closed:
                return "a", False
            name = rng.choice(self.closed)
            return (f"(?P={name})", True) if kind == "same" else (f"(?({name})a|b)", False)
        body, empty = self._part(depth - 1)
        return f"{kind}{body})", empty or kind != "(?>"


def python(pattern):
    return re.compile(pattern.replace(r"\z", r"\Z").encode(), re.M)


def random_text(rng, letters=(b"a", b"a", b"b", b"b", b"c", b" ", b"\n"), most=30):
    return b"".join(rng.choices(letters, k=rng.randint(0, most)))


def cut(rng, text):
    places = sorted(rng.choices(range(len(text) + 1), k=rng.choice([1, 2, 5, len(text)])))
    return [text[a:b] for a, b in zip([0, *places], [*places, len(text)], strict=True)]


def feed(finder, chunks, restore=False, **options):
    """Return all the findings of a stream, which with `restore` is saved after each chunk."""
    stream, found = finder.stream(**options), []
    for chunk in chunks:
        found += stream.feed(chunk)
        if restore:
            stream = finder.stream(stream.save(), **options)
    return in_order(found + stream.close())


def in_order(findings):
    return sorted(findings, key=lambda f: (f.end, f.rule, f.start or 0))


def every_way(finder, text, **options):
    """Return a text's findings, which must be the same whole, by bytes, and cut anywhere."""
    whole = feed(finder, [text], **options)
    assert feed(finder, [text[i : i + 1] for i in range(len(text))], True, **options) == whole
    for place in range(1, len(text), max(len(text) // 40, 1)):
        assert feed(finder, [text[:place], text[place:]], **options) == whole, place
    return whole


def lines_of(text):
    """Yield each line's number, start and text."""
    start = 0
    for number, line in enumerate(text.splitlines(keepends=True), 1):
        yield number, start, line.rstrip(b"\r\n")
        start += len(line)


def all_matches(pattern, text):
    """Return every (start, end) at which a pattern can match, by trying each."""
    spans = []
    for end in range(len(text) + 1):
        ending = python(rf"(?:{pattern})(?=(?s:.){{{len(text) - end}}}\z)")
        spans += [(start, end) for start in range(end + 1) if ending.match(text, start)]
    return spans
