"""Keep users' text from acting on a terminal."""

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_BIDI = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: f"\\x{code:02x}" for code in _CONTROLS if code != ord("\t")}
_ESCAPES |= {code: f"\\u{code:04x}" for code in _BIDI}


def harmless(text: str) -> str:
    """Return `text` with its control characters, tabs apart, spelled as escapes."""
    return text.translate(_ESCAPES)
