"""Where X differs from each feature's usual code, such as that of zero."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.cpu.codes import CELLS_PER_GATHER, Codes
from gpuforest.backends.cpu.rectangles import pieces
from gpuforest.backends.interface import Rules

CELLS_PER_READ = 1 << 20
DENSEST_ENTRIES = 0.12

Known = Callable[[NDArray[np.int64], NDArray[np.int64]], tuple[np.ndarray, np.ndarray]]
"""Of (entries, nodes) features in these nodes of a block: which surely vary, and which only may."""


def entries_if_few(codes: Codes, rules: Rules) -> sparse.csr_array | None:
    """(features, rows) the codes that are not usual, if it is quicker to search only those."""
    rows, features = codes.matrix.shape
    if codes.usual_share.mean() < 1 - DENSEST_ENTRIES or codes.has_missing or rules.extra_trees:
        return None
    places = np.concatenate(
        [
            part.start * rows + np.flatnonzero(codes.matrix.T[part] != codes.usual[part, None])
            for part in pieces(features, CELLS_PER_READ // rows)
        ]
    )
    feature, row = np.divmod(places, rows)
    index = sparse.get_index_dtype(maxval=max(rows, len(row)))
    starts = feature.searchsorted(np.arange(features + 1)).astype(index)
    return sparse.csr_array(
        (codes.matrix[row, feature], row.astype(index), starts), (features, rows)
    )


class Marks:
    """A bit for each row and feature, set where the code is not the feature's usual one.

    Combining the bits of a node's rows shows for 64 features at once which are constant in it.
    """

    def __init__(self, codes: Codes, entries: sparse.csr_array | None) -> None:
        rows, features = codes.matrix.shape
        self._bytes = np.zeros((rows, -(-features // 64) * 8), np.uint8)
        if entries is None:
            for part in pieces(self._bytes.shape[1], CELLS_PER_READ // (8 * rows)):
                plane = np.zeros_like(self._bytes[:, part], order="F")
                for bit in range(8):
                    columns = slice(8 * part.start + bit, 8 * part.stop, 8)
                    unusual = codes.matrix[:, columns] != codes.usual[columns]
                    plane[:, : unusual.shape[1]] |= unusual * np.uint8(1 << bit)
                self._bytes[:, part] = plane
        else:
            feature, row = entries.tocoo().coords
            place = row * np.int64(self._bytes.shape[1]) + (feature >> 3)
            np.add.at(self._bytes.ravel(), place, _bit(feature))
        self._words = self._bytes.view(np.uint64)
        # All the marked rows of a feature share one code if it has just two, and none is missing.
        n_codes = np.diff(codes.bin_start) + codes.has_missing
        self._many_valued = n_codes > 2

    def known(self, rows: NDArray[np.int64]) -> tuple[Known, float]:
        """What the marks tell of (rows, nodes) rows, and the share of features that may vary."""
        width, nodes = rows.shape
        words = self._words.shape[1]
        some, every = np.empty((2, nodes, words), np.uint64)
        for part in pieces(nodes, 2 * CELLS_PER_GATHER // (width * words)):
            # Reductions are quick along a long innermost axis, or across one.
            if (part.stop - part.start) * words < 16:
                marks = self._words.take(rows.T[part], axis=0, mode="wrap")
                marks = marks.transpose(0, 2, 1).copy().transpose(2, 0, 1)
            else:
                marks = self._words.take(rows[:, part], axis=0, mode="wrap")
            np.bitwise_or.reduce(marks, axis=0, out=some[part])
            np.bitwise_and.reduce(marks, axis=0, out=every[part])
        sure, unsure = self._unpack(some ^ every), self._unpack(every) & self._many_valued

        def known(features: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            places = features + nodes * sure.shape[1]
            return sure.take(places), unsure.take(places)

        return known, (np.count_nonzero(sure) + np.count_nonzero(unsure)) / sure.size

    def of_lanes(self, rows: np.ndarray, real: np.ndarray, features: np.ndarray) -> np.ndarray:
        """(nodes, candidates, rows) marks of (nodes, rows) rows in (nodes, candidates) features."""
        marks = np.empty((*features.shape, rows.shape[1]), np.uint8)
        starts = np.multiply(rows, self._bytes.shape[1], order="C")[:, None]
        offsets = features[:, :, None] >> 3
        for nodes in pieces(len(marks), CELLS_PER_GATHER // marks[0].size):
            for part in pieces(marks.shape[1], CELLS_PER_GATHER // rows.shape[1]):
                index = starts[nodes] + offsets[nodes, part]
                self._bytes.take(index, out=marks[nodes, part], mode="wrap")
        marks &= _bit(features)[:, :, None]
        marks *= np.ascontiguousarray(real).view(np.uint8)[:, None]
        return marks != 0

    def _unpack(self, words: np.ndarray) -> NDArray[np.bool_]:
        count = len(self._many_valued)
        return np.unpackbits(words.view(np.uint8), 1, count, bitorder="little").view(bool)


def _bit(features: np.ndarray) -> np.ndarray:
    return np.uint8(1) << (features.astype(np.uint8) & 7)
