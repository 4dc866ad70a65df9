"""Errors of predictions, and the integers in which they are summed.

One scale would let a wild outlier round every other error to zero. So a term goes to one of a few
*bands* by its own size, and each band has its own scale. docs/importance.md gives the rule.

Twin: kernels/errors.cuh
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Sums = NDArray[np.int64]
SumsByBatch = Generator[Sums, None, None]

BAND_BITS = 16
MAX_BANDS = 8
# Rounding can carry a mean of the most trees this far outside its targets, relative to their size.
ROUNDING = 2.0**-28


@dataclass(frozen=True, eq=False)
class Errors:
    """What predictions are compared with, and how."""

    y: NDArray[np.int32] | Floats
    """As in `Targets`."""
    weight: Floats | None
    """(rows,) below 1."""
    n_classes: tuple[int, ...]
    """Of each output. Empty in a regressor."""
    squared: bool
    """Squared differences of values; else 1 for a wrong class."""
    exponent: int
    """A row's error, over all outputs, is below 2**exponent."""
    bands: int

    @staticmethod
    def of(
        y: np.ndarray, n_classes: tuple[int, ...], squared: bool, weight: Floats | None = None
    ) -> Errors:
        if n_classes:
            largest, bands = 2.0 * len(n_classes), 1
        else:
            low, high = y.min(), y.max()
            reach = (y.max(axis=0) - y.min(axis=0)).max() + ROUNDING * max(-low, high)
            largest, bands = reach * reach * y.shape[1], MAX_BANDS
        if weight is not None:
            lightest, heaviest = _exponent(weight.min()), _exponent(weight.max())
            weight = np.ldexp(weight, -heaviest)
            bands = min(MAX_BANDS, bands + (heaviest - lightest) // BAND_BITS)
        return Errors(y, weight, n_classes, squared, _exponent(largest), bands)

    @property
    def bits(self) -> int:
        """A term becomes an integer of at most this many bits, so all rows fit an int64."""
        return 62 - len(self.y).bit_length()

    @property
    def channel_start(self) -> NDArray[np.int32]:
        """(outputs + 1,) where each output's channels begin."""
        return np.cumsum([0, *(self.n_classes or [1] * self.y.shape[1])], dtype=np.int32)

    def to_integers(self, terms: Floats) -> tuple[NDArray[np.int32], Sums]:
        """The band and the amount of each term in [-1, 1]."""
        bands = -np.frexp(terms)[1] // BAND_BITS
        np.minimum(np.maximum(bands, 0, out=bands), self.bands - 1, out=bands)
        return bands, np.rint(np.ldexp(terms, self.bits + BAND_BITS * bands)).astype(np.int64)

    def to_floats(self, bands: NDArray[np.integer], amounts: Sums) -> Floats:
        return np.ldexp(amounts.astype(np.float64), -self.bits - BAND_BITS * bands)

    def winners(self, shares: Floats) -> NDArray[np.intp]:
        """(rows, outputs) the channel of each output's first highest share."""
        parts = pairwise(self.channel_start.tolist())
        return np.stack([start + shares[:, start:stop].argmax(axis=1) for start, stop in parts], 1)


def add_columns(terms: Floats) -> Floats:
    """Each row's sum from left to right, an order that `sum` does not promise."""
    if terms.shape[1] > 8:
        return terms.cumsum(axis=1)[:, -1]
    return sum(terms.T[1:], start=terms[:, 0])


def _exponent(value: float) -> int:
    return int(np.frexp(value)[1])
