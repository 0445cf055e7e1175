"""A saved stream is the matcher's saved stream, behind the second pass's state if there is any.

0xF1   version (1)   size of the state (4 bytes, little-endian)   the state   the matcher's
"""

import numpy as np

from fyke.core.records import Bytes, Ints
from fyke.matching.streams import SavedStreamError

MARK, VERSION, HEADER = 0xF1, 1, 6


def split(data: Bytes, starts: Ints, sizes: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Return the starts and sizes of the second pass's states, and then of the matcher's."""
    marked = np.flatnonzero(sizes > HEADER)
    marked = marked[data[starts[marked]] == MARK]
    own, skipped = np.zeros_like(sizes), np.zeros_like(sizes)
    headers = data[starts[marked, None] + np.arange(HEADER)]
    own[marked] = headers[:, 2:].copy().view("<u4")[:, 0]
    skipped[marked] = HEADER + own[marked]
    if len(other := marked[headers[:, 1] != VERSION]):
        cause = f"is not in version {VERSION} of the format, which this fyke reads"
        raise SavedStreamError(f"a saved stream {cause}", int(other[0]))
    if len(short := marked[skipped[marked] > sizes[marked]]):
        raise SavedStreamError("a saved stream is damaged", int(short[0]))
    return starts + HEADER * (own > 0), own, starts + skipped, sizes - skipped


def write_headers(out: Bytes, starts: Ints, own_sizes: Ints) -> None:
    """Begin each saved stream, given the size of its second pass's state."""
    out[starts], out[starts + 1] = MARK, VERSION
    sizes = own_sizes.astype("<u4").view(np.uint8).reshape(-1, 4)
    out[starts[:, None] + np.arange(2, HEADER)] = sizes
