"""Some rows of X, in the form that a walk reads: cells numbered row after row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.inputs.matrix import Matrix, refuse_infinity

Indices = NDArray[np.intp]

# With this many flags for each stored cell, few reads of the other cells need a search.
FLAGS_PER_STORED_CELL = 32
# Up to either of these sizes, making sparse rows dense is quicker than searching them.
FEW_COLUMNS = 1 << 12
FEW_CELLS = 1 << 17


class SparseCells:
    """Reads like a 1-D array of `fill` that holds `values` at the ascending `places`."""

    def __init__(self, places: Indices, values: np.ndarray, fill: float) -> None:
        self.places, self.values, self._fill = places, values, fill
        self._mask = (1 << (FLAGS_PER_STORED_CELL * len(places)).bit_length()) - 1
        self._maybe_stored = np.zeros(self._mask + 1, dtype=np.bool_)
        self._maybe_stored[places & self._mask] = True

    def take(self, cells: Indices, mode: Any = "wrap") -> np.ndarray:
        result = np.full(len(cells), self._fill, dtype=self.values.dtype)
        unsure = self._maybe_stored.take(cells & self._mask, mode=mode).nonzero()[0]
        wanted = cells.take(unsure)
        found = self.places.searchsorted(wanted)
        stored = self.places.take(found, mode="clip") == wanted
        result[unsure[stored]] = self.values.take(found[stored])
        return result


@dataclass(frozen=True, eq=False)
class Block:
    """Rows that are free of infinity."""

    cells: NDArray[np.floating] | SparseCells
    """(rows * width,)"""
    width: int
    has_missing: bool

    @staticmethod
    def read(X: Matrix, rows: slice) -> Block:
        """Sparse X should be `by_rows()`. Its rows stay sparse if that takes less room."""
        n_rows, width = X.shape
        cells: NDArray[np.floating] | SparseCells
        if cells_per_row(X) < width and len(range(n_rows)[rows]) * width > FEW_CELLS:
            chosen = X.data[rows if X.kept is None else X.kept[rows]]
            part = sparse.csr_array(chosen, dtype=X.dtype, copy=True)
            part.sum_duplicates()
            places = np.repeat(np.arange(part.shape[0]) * width, np.diff(part.indptr))
            cells = SparseCells(places + part.indices, values := part.data, 0.0)
        else:
            # An array over a received buffer may be misaligned, which memory views cannot read.
            cells = values = np.require(X.block(rows), requirements=["C", "A", "E"]).reshape(-1)

        finite = bool(np.isfinite(values).all())
        if not finite and len(infinite := np.flatnonzero(np.isinf(values))):
            place = cells.places[infinite[0]] if isinstance(cells, SparseCells) else infinite[0]
            refuse_infinity(int(place % width))
        return Block(cells, width, not finite)


def cells_per_row(X: Matrix) -> int:
    """The room that a row takes in a `Block`, on average."""
    n_rows, width = X.data.shape
    if not sparse.issparse(X.data) or width <= FEW_COLUMNS:
        return width
    return min(width, 1 + FLAGS_PER_STORED_CELL * X.data.nnz // max(n_rows, 1))
