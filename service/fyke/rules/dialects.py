"""Patterns of grep and of Oniguruma, which grok uses, spelled again in fyke's syntax.

Only tokens that mean something else are changed. Errors are left for the parser to name.
"""

import re
from collections.abc import Iterable

from fyke.matching.syntax.atoms import CLASS

_COUNT = r"\{(?:[0-9]+,?[0-9]*|,[0-9]+)\}"
_BRACKET = r"\[\^?+\]?+(?:\[:\w+:\]|\[\..\.\]|\[=.=\]|[^\]])*+\]"
_POSIX_TOKEN = re.compile(rf"{_BRACKET}|\\.|{_COUNT}|.", re.S)
_BASIC_TOKEN = re.compile(rf"{_BRACKET}|\\\{{[0-9,]+\\\}}|\\.|.", re.S)
_POSIX_MEMBER = re.compile(r"(\[:\w+:\])|\[[.=](.)[.=]\]|([\\\[])")
_ONIGURUMA_TOKEN = re.compile(
    rf"{CLASS}|\\[pPx]\{{[^}}]*\}}|\\x\w\w|\\u\w{{4}}|\\.|\(\?[imx-]+[:)]|\(\?(?:<\w+>|<?.)"
    rf"|[*+?][?+]?|{_COUNT}\??|.",
    re.S,
)
_REPEAT = re.compile(rf"[*+?]|{_COUNT}")
_GNU = {"\\<": r"(?<!\w)(?=\w)", "\\>": r"(?<=\w)(?!\w)", "\\`": "^", "\\'": "$"}
_ONIGURUMA = {"\\h": "[0-9A-Fa-f]", "\\H": "[^0-9A-Fa-f]", "\\e": r"\x1b", "\\Z": "$"}


def from_extended(pattern: str) -> str:
    """Respell a pattern of `grep -E`."""
    return _join(map(_posix, _POSIX_TOKEN.findall(pattern)))


def from_basic(pattern: str) -> str:
    """Respell a pattern of plain `grep`, in which operators take a backslash."""
    tokens = _BASIC_TOKEN.findall(pattern)
    spelled = []
    for before, token, after in zip(["\\(", *tokens], tokens, [*tokens[1:], "\\)"], strict=False):
        opens, closes = before in ("\\(", "\\|"), after in ("\\)", "\\|")
        if token in ("\\(", "\\)", "\\|", "\\+", "\\?") or token.startswith("\\{"):
            spelled.append(token.replace("\\", ""))
        elif (
            token in ("(", ")", "|", "+", "?", "{", "}")
            or (token == "^" and not opens)
            or (token == "$" and not closes)
            or (token == "*" and (opens or spelled[-1] == "^"))
        ):
            spelled.append("\\" + token)
        else:
            spelled.append(_posix(token))
    return _join(spelled)


def from_fixed(text: str) -> str:
    """Return the pattern that matches `text` and nothing else."""
    return re.escape(text)


def from_oniguruma(pattern: str) -> str:
    """Respell a pattern in Ruby's syntax."""
    return _join(map(_oniguruma, _ONIGURUMA_TOKEN.findall(pattern)))


def _posix(token: str) -> str:
    if token[0] == "[" and len(token) > 1:  # inside, a backslash is itself
        return "[" + _POSIX_MEMBER.sub(lambda m: m[1] or re.escape(m[2] or m[3]), token[1:])
    if token[0] == "\\" and len(token) > 1:
        if token[1] in "123456789":
            return f"(?:{token})"  # a digit that follows is not part of the number
        return _GNU.get(token) or (token if token[1] in "wWsSbB" else re.escape(token[1]))
    return token


def _oniguruma(token: str) -> str:
    if token[0] == "[":
        return re.sub(r"\\.", lambda m: {"\\h": "0-9A-Fa-f", "\\e": r"\x1b"}.get(m[0], m[0]), token)
    if re.fullmatch(r"\(\?[imx-]+[:)]", token):
        return token.replace("m", "s")
    if token.startswith("\\u"):
        return f"\\x{{{token[2:]}}}"
    return _ONIGURUMA.get(token, token)


def _join(tokens: Iterable[str]) -> str:
    """Put tokens together, with a group around what is repeated twice, as in `a?*`."""
    out: list[str] = []
    opened: list[int] = []
    last_item, repeated = -1, False
    for token in tokens:
        if _REPEAT.match(token):
            if last_item < 0:
                continue  # grep repeats the empty text
            if repeated:
                out[last_item] = "(?:" + out[last_item]
                out[-1] += ")"
            token, repeated = token.replace("{,", "{0,"), True
        else:
            last_item, repeated = len(out), False
            if token == ")" and not opened:
                token = "\\)"
            elif token == ")":
                last_item = opened.pop()
            elif token[0] == "(" and token[-1] != ")":
                opened.append(len(out))
                last_item = -1
            elif token == "|":
                last_item = -1
        out.append(token)
    return "".join(out)
