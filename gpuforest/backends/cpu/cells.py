"""All of X, for reads of single cells from anywhere in it."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.cpu.reading import Block, Indices, SparseCells, cells_per_row
from gpuforest.inputs.matrix import Matrix

CELLS_PER_CHECK = 1 << 20
# Up to either of these sizes, a dense copy of sparse X is little or no larger than `SparseCells`.
FEW_CELLS = 1 << 24
CELLS_PER_STORED_CELL = 16


class Cells:
    """A cell's place is its row's offset plus its column's. Dense X is read where it lies."""

    def __init__(self, X: Matrix) -> None:
        """Infinity raises ValueError."""
        X = X.by_rows()
        step = max(1, CELLS_PER_CHECK // cells_per_row(X))
        chunks = [slice(start, start + step) for start in range(0, X.shape[0], step)]
        self.has_missing = sum(Block.read(X, chunk).has_missing for chunk in chunks) > 0
        self._kept, self._dtype = X.kept, X.dtype
        self._flat: np.ndarray | SparseCells
        data = X.data
        if sparse.issparse(data):
            data = sparse.csr_array(data, dtype=X.dtype, copy=True)
            rows, width = data.shape
            if rows * width > max(FEW_CELLS, CELLS_PER_STORED_CELL * data.nnz):
                data.sum_duplicates()
                places = np.repeat(np.arange(rows) * width, np.diff(data.indptr)) + data.indices
                self._flat = SparseCells(places, data.data, 0.0)
                self._row_step, self._column_step = width, 1
                return
            data = data.toarray()

        if not data.flags.aligned or any(n < 0 or n % data.itemsize for n in data.strides):
            data = np.array(data, order="C")
        self._row_step, self._column_step = (n // data.itemsize for n in data.strides)
        last = (data.shape[0] - 1) * self._row_step + (data.shape[1] - 1) * self._column_step
        self._flat = as_strided(data, (last + 1,), (data.itemsize,), writeable=False)

    def row_offsets(self, rows: Indices) -> Indices:
        return (rows if self._kept is None else self._kept.take(rows)) * self._row_step

    def column_offsets(self, columns: Indices) -> Indices:
        return columns * self._column_step

    def take(self, places: Indices) -> NDArray[np.floating]:
        return self._flat.take(places, mode="wrap").astype(self._dtype, copy=False)
