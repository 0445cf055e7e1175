"""The features of a state that is a vector: its own numbers, or the tiles that it lies in.

Tile coding follows Sutton and Barto (2018, section 9.5.4). Each tiling is a grid over the box,
displaced by odd multiples of a tile's width over the number of tilings. A tile's number is exact,
not hashed, and only the tiles that are visited take memory.
"""

import numpy as np

from fyke.core.jit import kernel
from fyke.core.records import Floats, Ints
from fyke.learning.options import LinearOptions


@kernel
def _tile(vectors: Floats, low: Floats, high: Floats, tiles: int, out: Ints) -> None:
    tilings = out.shape[1]
    for i in range(len(vectors)):
        for tiling in range(tilings):
            out[i, tiling] = tiling
        for axis in range(len(low)):
            share = (vectors[i, axis] - low[axis]) / (high[axis] - low[axis])
            fine = np.int64(min(share, 1.0) * (tiles * tilings)) if share > 0 else 0
            shift, stride = 0, (2 * axis + 1) % tilings
            whole, part = fine // tilings, fine % tilings
            for tiling in range(tilings):
                out[i, tiling] = out[i, tiling] * (tiles + 1) + whole + (part + shift >= tilings)
                shift += stride - (tilings if shift + stride >= tilings else 0)


class Features:
    """Gives each state `active` features, each a number and a strength."""

    def __init__(self, options: LinearOptions) -> None:
        self._low, self._high = np.array(options.low, float), np.array(options.high, float)
        self._tiles = options.tiles
        self.active = options.features or options.tilings

    def __call__(self, vectors: Floats) -> tuple[Ints, Floats]:
        """Return the features' numbers and strengths. A state outside the box is at its edge."""
        numbers = np.empty((len(vectors), self.active), np.int64)
        if not len(self._low):
            numbers[:] = np.arange(self.active)
            return numbers, vectors
        _tile(vectors, self._low, self._high, self._tiles, numbers)
        return numbers, np.ones(numbers.shape)
