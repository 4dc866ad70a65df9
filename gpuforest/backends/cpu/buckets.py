"""From a node's codes to at most 255 ordered buckets, and from a cut back to codes and values."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.hashing import RANDOM_CUT, Keys, hash_of
from gpuforest.backends.cpu.rectangles import Block
from gpuforest.backends.cpu.thresholds import within

MOST_BUCKETS = 255
BIT_LENGTH = np.array([number.bit_length() for number in range(256)], np.uint8)

# In smaller nodes it is quicker to look up the value of every row than to search for a code.
ROWS_WORTH_BISECTING = 16


def zoom(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The smallest shift that leaves no more than `MOST_BUCKETS` between two codes."""
    shift = BIT_LENGTH.take((high - low) >> 8).astype(low.dtype)
    shift += (high >> shift) - (low >> shift) >= MOST_BUCKETS
    return shift


class Buckets:
    """A block's codes in (candidates, nodes) features, and their buckets."""

    of_cells: NDArray[np.uint8]
    """(rows, candidates, nodes); missing rows have a bucket of their own, after the others."""
    last: NDArray[np.uint8]
    """(candidates, nodes) no row has a later bucket."""

    def __init__(self, codes: Codes, block: Block, features: NDArray[np.int64]) -> None:
        self.cells = cells = codes.of_block(block, features)
        self.low, self.high = cells.min(axis=0), cells.max(axis=0)
        self.has_missing = self.high == codes.missing
        self._missing = None
        if codes.has_missing and self.has_missing.any():
            self._missing = cells == codes.missing
            # Adding one takes missing round to zero.
            self.high = (cells + 1).max(axis=0) - 1

    def _settle(self, of_cells: NDArray[np.uint8], last: NDArray[np.uint8]) -> None:
        """Take the buckets of the rows that are not missing, and add the rest."""
        self.of_cells, self.last = of_cells, last + self.has_missing
        if self._missing is not None:
            of_cells *= ~self._missing
            of_cells += self._missing * self.last

    def point(self, lanes: NDArray[np.intp]) -> NDArray[np.float64]:
        """The values drawn for these lanes, if any were."""
        return np.zeros(len(lanes))


class ZoomedBuckets(Buckets):
    """Equal runs of codes, as short as the node's range allows."""

    def __init__(self, codes: Codes, block: Block, features: NDArray[np.int64]) -> None:
        super().__init__(codes, block, features)
        shift = zoom(self.low, self.high)
        buckets = self.cells >> shift
        buckets -= self.low >> shift
        last = (self.high >> shift) - (self.low >> shift)
        self._settle(buckets.astype(np.uint8, copy=False), last.astype(np.uint8))


class RandomBuckets(Buckets):
    """Two buckets, on either side of a drawn value."""

    def __init__(self, codes: Codes, block: Block, features: NDArray[np.int64], keys: Keys) -> None:
        super().__init__(codes, block, features)
        draw = (hash_of(hash_of(keys, RANDOM_CUT), features) >> 11).view(np.int64) * 2.0**-53
        smallest, largest = codes.upper(features, self.low), codes.lower(features, self.high)
        self._point = within(smallest * (1 - draw) + largest * draw, smallest, largest)
        if block.width > ROWS_WORTH_BISECTING:
            last = codes.last_at_most(features, self.low, self.high, self._point)
            above = self.cells > last.astype(self.cells.dtype)
        else:
            above = codes.lower(features, self.cells) > self._point
        self._settle(above.view(np.uint8), (self.low < self.high).view(np.uint8))

    def point(self, lanes: NDArray[np.intp]) -> NDArray[np.float64]:
        return self._point.take(lanes)
