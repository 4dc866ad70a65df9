"""The feature matrix as the back ends read it: one dense block at a time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Matrix:
    """Numbers of any real dtype and layout, never converted or made dense as a whole."""

    data: Any
    """A 2-D NumPy array or memory map, a SciPy CSR or CSC array, or a CuPy array."""
    kept: NDArray[np.intp] | None = None
    """The rows of `data` that take part, ascending; None for all."""

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.data.shape
        return (rows if self.kept is None else len(self.kept)), columns

    @property
    def dtype(self) -> np.dtype:
        """The dtype of every block: float32 if that holds each value exactly, else float64."""
        narrow = np.can_cast(self.data.dtype, np.float32)
        return np.dtype(np.float32 if narrow else np.float64)

    @property
    def on_device(self) -> bool:
        return hasattr(self.data, "__cuda_array_interface__")

    def block(self, rows: slice = slice(None), columns: slice = slice(None)) -> Any:
        """A dense block in any layout, where the data lives. It may be a view: do not write."""
        if self.kept is None:
            block = self.data[rows, columns]
        elif self.on_device:
            from gpuforest.inputs.gpu import beside  # which imports the back ends, and they this

            block = self.data[beside(self.kept[rows], self.data), columns]
        elif getattr(self.data, "format", None) == "csr":
            block = self.data[self.kept[rows]][:, columns]
        else:
            block = self.data[:, columns][self.kept[rows]]
        block = block.astype(self.dtype, copy=False)
        return block.toarray() if sparse.issparse(block) else block

    def by_rows(self) -> Matrix:
        """In a form whose blocks of rows cost only their own size to read."""
        return Matrix(self.data.tocsr(), self.kept) if sparse.issparse(self.data) else self

    def by_columns(self) -> Matrix:
        """In a form whose blocks of columns cost only their own size to read."""
        return Matrix(self.data.tocsc(), self.kept) if sparse.issparse(self.data) else self


def refuse_infinity(column: int) -> NoReturn:
    """The back ends look for infinities as they read X, which spares a pass over it."""
    raise ValueError(f"Input X contains infinity in column {column}. Use NaN for a missing value.")
