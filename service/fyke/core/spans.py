"""Copy many spans of bytes at once, so that NumPy can lay out whole records."""

import numpy as np

from fyke.core.jit import kernel
from fyke.core.memory import copy
from fyke.core.records import Bytes, Ints


@kernel
def scatter(out: Bytes, places: Ints, data: Bytes, starts: Ints, sizes: Ints) -> None:
    """Copy each span that is not empty to its place in `out`. The caller checks the bounds."""
    for i in range(len(sizes)):
        if sizes[i] > 0:
            copy(out, places[i], data, starts[i], sizes[i])


def packed_starts(sizes: Ints) -> Ints:
    """Return where spans of these sizes start when they lie end to end."""
    return np.cumsum(sizes) - sizes


def gather(data: Bytes, starts: Ints, sizes: Ints) -> Bytes:
    """Return the spans end to end. No size is negative."""
    out = np.empty(sizes.sum(), np.uint8)
    scatter(out, packed_starts(sizes), data, starts, sizes)
    return out
