"""Random patterns, each with its meaning spelled out by brute force and apart from fyke's parser.

A meaning is a function from a text and a set of positions to the set of positions that a match
from any of them can reach. A text is a string with a lone surrogate for each invalid byte.
"""

import re
from itertools import accumulate


def _word(char):
    return re.fullmatch(r"\w", char, re.ASCII) is not None


def _one(test):
    return lambda text, starts: {at + 1 for at in starts if at < len(text) and test(text[at])}


def _where(test):
    """`test` sees the characters on both sides, or empty strings at the text's edges."""
    return lambda text, starts: {
        at for at in starts if test(text[max(at - 1, 0) : at], text[at : at + 1])
    }


_SETS = {
    **{letter: letter.__eq__ for letter in "aaabbbc é€😀"},
    r"\n": "\n".__eq__,
    r"\r": "\r".__eq__,
    ".": lambda c: c not in "\r\n",
    "(?s:.)": lambda c: True,
    "[ab]": "ab".__contains__,
    "[^a]": "a".__ne__,
    "[^é\\n]": lambda c: c not in "é\n",
    "[b-é]": lambda c: "b" <= c <= "é",
    r"\w": _word,
    r"\W": lambda c: not _word(c),
    r"\s": " \t\n\v\f\r".__contains__,
    "(?i:k)": "kK\u212a".__contains__,
    "(?i:É)": "éÉ".__contains__,
}
_PLACES = {
    "^": lambda before, after: before in ("", "\n") or (before == "\r" and after != "\n"),
    "$": lambda before, after: after in ("", "\r") or (after == "\n" and before != "\r"),
    r"\A": lambda before, _: not before,
    r"\z": lambda _, after: not after,
    r"\b": lambda before, after: _word(before) != _word(after),
    r"\B": lambda before, after: _word(before) == _word(after),
}
_PIECES = [
    *(text.encode() for text in [*"aaaaabbbbc  \n\rkKé€É😀\u212a", "\r\n", "abc", "abab"]),
    *(b"\xff", b"\xc3", b"\xe2\x82", b"\xa9", b"\xf0\x9f\x98", b"\xed\xa0\x80"),
]


def _sequence(meanings):
    def match(text, starts):
        for meaning in meanings:
            starts = meaning(text, starts)
        return starts

    return match


def _repeat(body, least, most):
    def match(text, starts):
        reached = starts = _sequence([body] * least)(text, starts)
        turns = least
        while starts and turns != most:
            starts, turns = body(text, starts) - reached, turns + 1
            reached = reached | starts
        return reached

    return match


def _look(r):
    spelled, test = r.choice(list(_SETS.items()))
    behind, negated = r.random() < 0.5, r.random() < 0.5

    def holds(before, after):
        char = before if behind else after
        return bool(char and test(char)) != negated

    return f"(?{'<' * behind}{'!' if negated else '='}{spelled})", _where(holds)


def random_pattern(r, depth=3, assertions=True):
    """Return a pattern and its meaning."""
    roll = r.random()
    if depth == 0 or roll < 0.15:
        roll = r.random()
        if assertions and roll < 0.12:
            spelled, test = r.choice(list(_PLACES.items()))
            return spelled, _where(test)
        if assertions and roll < 0.18:
            return _look(r)
        if roll < 0.45:
            word = r.choice(["a", "b", "ab", "abc", "abab", "ba", ""])
            return f"(?:{word})", _sequence([_one(letter.__eq__) for letter in word])
        spelled, test = r.choice(list(_SETS.items()))
        return spelled, _one(test)
    if roll < 0.45:
        least = r.choice([0, 0, 1, 1, 2, 3])
        most = r.choice([None, None, least, least + 1, least + 3, least + 70 * (depth == 1)])
        spelled, body = random_pattern(r, depth - 1, assertions)
        count = f"{{{least},{'' if most is None else most}}}"
        count = {"{0,}": "*", "{1,}": "+", "{0,1}": "?"}.get(count, count)
        return f"(?:{spelled}){count}{r.choice(['', '?'])}", _repeat(body, least, most)
    parts = [random_pattern(r, depth - 1, assertions) for _ in range(r.randint(2, 3))]
    spellings, meanings = zip(*parts, strict=True)
    if roll < 0.62:
        return f"({'|'.join(spellings)})", lambda *where: set().union(
            *(m(*where) for m in meanings)
        )
    return "".join(spellings), _sequence(meanings)


def random_rules(r, count, assertions=True):
    """Return patterns, of which some share a start, and their meanings."""
    rules = []
    for _ in range(count):
        spelled, meaning = random_pattern(r, assertions=assertions)
        if rules and r.random() < 0.4:
            start, first = r.choice(rules)
            spelled, meaning = start + spelled, _sequence([first, meaning])
        rules.append((spelled, meaning))
    return [rule[0] for rule in rules], [rule[1] for rule in rules]


def random_text(r, pieces):
    kinds = r.choice([_PIECES, _PIECES, _PIECES[:14], _PIECES[:9]])
    return b"".join(r.choices(kinds, k=pieces))


def random_cuts(r, text):
    """Return a text in chunks, some of them empty."""
    cuts = sorted(r.choices(range(len(text) + 1), k=r.randint(0, 6)))
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]


def true_ends(meanings, data, since=0):
    """Return the sorted (end, rule) of the matches that start at or after byte `since`."""
    text = data.decode("utf-8", "surrogateescape")
    offsets = [0, *accumulate(len(char.encode("utf-8", "surrogateescape")) for char in text)]
    starts = {at for at, offset in enumerate(offsets) if offset >= since}
    return sorted(
        (offsets[at], rule) for rule, match in enumerate(meanings) for at in match(text, starts)
    )
