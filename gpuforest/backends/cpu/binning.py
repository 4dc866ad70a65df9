"""Each feature's codes, and X in them.

Private functions take blocks transposed, as (columns, rows), so that each column is contiguous.

Twin: kernels/binning.cu
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.cpu.rectangles import pieces
from gpuforest.backends.cpu.workers import Workers
from gpuforest.backends.interface import Binned
from gpuforest.inputs.matrix import Matrix, refuse_infinity

CELLS_PER_READ = 1 << 22
CELLS_IN_CACHE = 1 << 16
MISSING = np.iinfo(np.uint16).max


@dataclass(frozen=True, eq=False)
class Bins:
    """The codes of consecutive columns. The fields are those of `Binned`."""

    bin_start: NDArray[np.int64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    """The same array as `lower` where every value has its own code."""

    @property
    def code_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if np.diff(self.bin_start).max() <= 255 else np.uint16)

    @staticmethod
    def concatenate(parts: Sequence[Bins]) -> Bins:
        """The parts' columns, side by side."""
        sizes = np.concatenate([[0], *(np.diff(part.bin_start) for part in parts)])
        lower = upper = np.concatenate([part.lower for part in parts])
        if any(part.upper is not part.lower for part in parts):
            upper = np.concatenate([part.upper for part in parts])
        return Bins(np.cumsum(sizes), lower, upper)


def find_bins(block: NDArray[np.floating], max_bins: int, first_column: int = 0) -> Bins:
    """The codes of a (rows, columns) block that holds every row of its columns."""
    values = _checked(_transpose(block), first_column)
    values.sort(axis=1)
    return _bins_of_sorted(values, max_bins)[0]


def encode(block: NDArray[np.floating], bins: Bins, first_column: int = 0) -> np.ndarray:
    """The codes of a (rows, columns) block of the values that `bins` was found from."""
    values = _checked(_transpose(block), first_column)
    # Searching in ascending order stays in cache, which more than pays for the sort.
    ascending, places = _sort(values)
    found = np.empty(values.shape, np.uint16)
    for column, sought in enumerate(ascending):
        start, stop = bins.bin_start[first_column + column :][:2]
        found[column] = bins.upper[start:stop].searchsorted(sought)
    return _unsort(found, ascending, places).astype(bins.code_dtype, copy=False).T


def bin_matrix(X: Matrix, max_bins: int, threads: int) -> Binned:
    """Find the codes of X and encode it, a few columns at a time. One sort serves for both."""
    X = X.by_columns()
    rows, features = X.shape

    def bin_columns(columns: slice) -> tuple[list[Bins], np.ndarray, _Nonzeros | None]:
        values, nonzeros = _read(X, columns, max_bins)
        values = _checked(values, columns.start)
        codes = np.empty(values.shape, np.uint16)
        parts = []
        for part in pieces(len(values), CELLS_IN_CACHE // values.shape[1]):
            workers.check()
            found, codes[part] = _bin(values[part], max_bins)
            parts.append(found)
        return parts, codes, nonzeros

    shared_out = max(CELLS_IN_CACHE // rows, -(-features // threads))
    groups = pieces(features, min(CELLS_PER_READ // rows, shared_out))
    codes = np.empty((features, rows), np.uint8)
    parts = []
    with Workers(threads) as workers:
        results = workers.map(bin_columns, groups)
        for columns, (more, found, nonzeros) in zip(groups, results, strict=True):
            if any(part.code_dtype.itemsize > codes.itemsize for part in more):
                narrow, codes = codes[: columns.start], np.empty(codes.shape, np.uint16)
                codes[: columns.start] = np.where(narrow == 255, np.uint16(MISSING), narrow)
            # Narrowing keeps missing the largest value.
            if nonzeros is None:
                codes[columns] = found
            else:
                codes[columns] = found[:, -1:].astype(codes.dtype)
                codes[columns].ravel()[nonzeros.places] = found.take(nonzeros.slots)
            parts += more
    bins = Bins.concatenate(parts)
    return Binned(codes.T, bins.bin_start, bins.lower, bins.upper)


def _transpose(block: np.ndarray) -> np.ndarray:
    if block.flags.f_contiguous:
        return block.T
    values = np.empty(block.shape[::-1], block.dtype)
    for rows in pieces(len(block), 512):
        values[:, rows] = block[rows].T
    return values


def _checked(values: np.ndarray, first_column: int) -> np.ndarray:
    """A copy without negative zeros, of columns that hold no infinity."""
    infinite = np.isinf(values).any(axis=1)
    if infinite.any():
        refuse_infinity(first_column + int(infinite.argmax()))
    return np.asarray(values) + 0


class _Nonzeros(NamedTuple):
    """Flat indices of the same values in full columns, and in shortened ones."""

    places: NDArray[np.int64]
    slots: NDArray[np.int64]


def _read(X: Matrix, columns: slice, max_bins: int) -> tuple[np.ndarray, _Nonzeros | None]:
    """Some columns. If mostly zeros, they are shortened to their other values and a zero or more.

    Those have the same bins as the full columns, as long as every value has its own code.
    """
    rows, count = X.shape[0], columns.stop - columns.start
    if sparse.issparse(X.data) and X.data.has_canonical_format:
        stored = X.data[:, columns] if X.kept is None else X.data[:, columns][X.kept]
        bounds, others = stored.indptr, stored.data
        places = np.repeat(np.arange(count) * rows, np.diff(bounds)) + stored.indices
    else:
        values = _transpose(X.block(columns=columns))
        if np.count_nonzero(nonzero := values != 0) > values.size // 4:
            return values, None
        places = np.flatnonzero(nonzero)
        bounds, others = places.searchsorted(np.arange(count + 1) * rows), values.take(places)
    lengths = np.diff(bounds)
    if lengths.max() >= min(rows, max_bins):
        return _transpose(X.block(columns=columns)), None
    shortened = np.zeros((count, lengths.max() + 1), X.dtype)
    offsets = np.arange(count) * shortened.shape[1] - bounds[:-1]
    slots = np.arange(len(places)) + np.repeat(offsets, lengths)
    shortened.ravel()[slots] = others
    return shortened, _Nonzeros(places, slots)


def _bin(values: np.ndarray, max_bins: int) -> tuple[Bins, NDArray[np.uint16]]:
    ascending, places = _sort(values)
    bins, opens = _bins_of_sorted(ascending, max_bins)
    found = opens.astype(np.uint16)
    found[:, 0] = 0
    np.cumsum(found.ravel(), out=found.ravel())  # Flat, as that frees the GIL; it may wrap round.
    return bins, _unsort(found - found[:, :1], ascending, places)


def _sort(values: np.ndarray) -> tuple[np.ndarray, NDArray[np.int64]]:
    """Each column ascending, NaN last, and the flat places that the values came from.

    Sorting integers that hold a value's leading bits and its place is much faster than `argsort`.
    """
    keys = values.astype(np.float64)
    keys[np.isnan(values)] = np.inf
    places = keys.view(np.int64)
    flip = places >> 63
    flip &= np.iinfo(np.int64).max
    places ^= flip
    low_bits = (1 << values.size.bit_length()) - 1
    places &= ~low_bits
    places |= np.arange(values.size).reshape(values.shape)
    places.sort(axis=1)
    places &= low_bits
    ascending = values.take(places)
    # Values that differ only in the bits given up are neighbours, so a merge sort is quick.
    for column in np.flatnonzero((ascending[:, 1:] < ascending[:, :-1]).any(axis=1)):
        order = ascending[column].argsort(kind="stable")
        ascending[column], places[column] = ascending[column, order], places[column, order]
    return ascending, places


def _unsort(found: np.ndarray, ascending: np.ndarray, places: np.ndarray) -> NDArray[np.uint16]:
    """Put the codes of sorted values back where the values came from."""
    found[np.isnan(ascending)] = MISSING
    codes = np.empty_like(found)
    codes.ravel()[places.ravel()] = found.ravel()
    return codes


def _bins_of_sorted(values: np.ndarray, max_bins: int) -> tuple[Bins, NDArray[np.bool_]]:
    """The bins of sorted columns, and marks on the values that begin a code."""
    present = ~np.isnan(values)
    opens = present.copy()
    opens[:, 1:] &= values[:, 1:] != values[:, :-1]
    crowded = []
    if values.shape[1] > max_bins:
        crowded = [
            column for column, marks in enumerate(opens) if np.count_nonzero(marks) > max_bins
        ]
    for column in crowded:
        _merge_values(opens[column], int(np.count_nonzero(present[column])), max_bins)

    first = np.flatnonzero(opens)
    lower = upper = values.take(first).astype(np.float64)
    if crowded:
        closes = present.copy()
        closes[:, :-1] &= opens[:, 1:] | ~present[:, 1:]
        upper = values.take(np.flatnonzero(closes)).astype(np.float64)
    bin_start = first.searchsorted(np.arange(len(values) + 1) * values.shape[1])
    return Bins(bin_start, lower, upper), opens


def _merge_values(opens: NDArray[np.bool_], present: int, max_bins: int) -> None:
    """Of the marks where a sorted column's distinct values begin, keep those that begin a code."""
    tail = max_bins // 64
    bounds = np.flatnonzero(np.append(opens[:present], True))
    bounds = bounds[tail : len(bounds) - tail]
    group = bounds[:-1] + bounds[1:]
    group >>= 1
    group -= bounds[0]
    group *= max_bins - 2 * tail
    group //= bounds[-1] - bounds[0]
    opens[bounds[1:-1]] = group[1:] != group[:-1]
