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

    def among(self, rows: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The flat places and the features of the marks that (rows, nodes) rows have in `features`.

        Those are (nodes, candidates).
        """
        nodes, words = len(features), self._words.shape[1]
        wanted = np.zeros((nodes, 64 * words), bool)
        np.put_along_axis(wanted, features, True, axis=1)
        mask = np.packbits(wanted, axis=1, bitorder="little").view(np.uint64)
        found = []
        for part in pieces(len(rows), 2 * CELLS_PER_GATHER // mask.size):
            marks = self._words.take(rows[part], axis=0, mode="wrap")
            marks &= mask
            word = np.flatnonzero(marks != 0)
            found.append((word + part.start * mask.size, marks.take(word)))
        word, marks = map(np.concatenate, zip(*found, strict=True))
        # Peel the lowest bit off every word, until none is left.
        bits = [word[:0]]
        while len(word):
            below = marks - 1
            bits.append(word * 64 + np.bitwise_count(below & ~marks))
            marks &= below
            more = np.flatnonzero(marks != 0)
            word, marks = word.take(more), marks.take(more)
        bit = np.concatenate(bits)
        place = bit // (64 * words)
        return place, bit - place * (64 * words)

    def _unpack(self, words: np.ndarray) -> NDArray[np.bool_]:
        count = len(self._many_valued)
        return np.unpackbits(words.view(np.uint8), 1, count, bitorder="little").view(bool)


def _bit(features: np.ndarray) -> np.ndarray:
    return np.uint8(1) << (features.astype(np.uint8) & 7)
