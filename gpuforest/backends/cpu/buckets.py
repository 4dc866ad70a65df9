"""From a node's codes to at most 255 ordered buckets, and from a cut back to codes and values."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.hashing import RANDOM_CUT, Keys, hash_of

MOST_BUCKETS = 255

# In smaller nodes it is quicker to look up the value of every row than to search for a code.
ROWS_WORTH_BISECTING = 24


class Buckets:
    """The buckets of (rows, candidates, nodes) codes. Those of missing rows are arbitrary."""

    of_cells: NDArray[np.uint8]

    def __init__(self, codes: Codes, cells: np.ndarray) -> None:
        self.low, self.high = cells.min(axis=0), cells.max(axis=0)
        self.missing = None
        if codes.has_missing and self.high.max() == codes.missing:
            self.missing = cells == codes.missing
            self.high = np.maximum((cells * ~self.missing).max(axis=0), self.low)


class ZoomedBuckets(Buckets):
    """Equal runs of codes, as short as the node's range allows."""

    def __init__(self, codes: Codes, cells: np.ndarray) -> None:
        super().__init__(codes, cells)
        low, high = self.low, self.high
        shift = np.frexp(((high - low) >> 8).astype(np.float32))[1].astype(cells.dtype)
        shift += (high >> shift) - (low >> shift) >= MOST_BUCKETS
        self._shift, self._first = shift, low >> shift << shift
        self.of_cells = self.of_codes(cells)

    def of_codes(self, codes: np.ndarray) -> NDArray[np.uint8]:
        """The buckets of codes within each lane's range."""
        return ((codes - self._first) >> self._shift).astype(np.uint8, copy=False)


class RandomBuckets(Buckets):
    """Two buckets, on either side of a drawn value."""

    def __init__(self, codes: Codes, cells: np.ndarray, features: np.ndarray, keys: Keys) -> None:
        super().__init__(codes, cells)
        draw = (hash_of(hash_of(keys, RANDOM_CUT), features) >> 11) * 2.0**-53
        smallest, largest = codes.upper(features, self.low), codes.lower(features, self.high)
        self.point = _within(smallest * (1 - draw) + largest * draw, smallest, largest)
        if len(cells) > ROWS_WORTH_BISECTING:
            last = codes.last_at_most(features, self.low, self.high, self.point)
            above = cells > last.astype(cells.dtype)
        else:
            above = codes.lower(features, cells) > self.point
        self.of_cells = above.view(np.uint8)


def thresholds(
    codes: Codes, feature: np.ndarray, left: np.ndarray, right: np.ndarray, drawn: np.ndarray | None
) -> NDArray[np.float64]:
    """The thresholds between the highest codes on the left and the lowest on the right."""
    only_missing = right == codes.missing
    right = np.where(only_missing, left, right)
    point = drawn
    if point is None:
        below, above = codes.upper(feature, left), codes.lower(feature, right)
        point = _within(below / 2 + above / 2, below, above)
    threshold = codes.upper(feature, codes.last_at_most(feature, left, right, point))
    return np.where(only_missing, np.inf, np.where(threshold > point, threshold, point))


def _within(point: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.where((low <= point) & (point < high), point, low)
