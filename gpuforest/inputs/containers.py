"""X as the user holds it, opened without copying."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from gpuforest import limits
from gpuforest.inputs.columns import Column, Values, from_array, from_series
from gpuforest.inputs.gpu import as_cupy, is_on_gpu, on_host
from gpuforest.threads import count_threads

FLOAT_TABLES = ({nw.Float32()}, {nw.Float64()})


@dataclass(frozen=True, eq=False)
class Source:
    """A 2-D container of features."""

    data: Any
    """A NumPy, SciPy or CuPy array, or a narwhals DataFrame."""
    labels: tuple[Any, ...] | None = None
    """The column labels, if it came as a table."""
    n_jobs: int | None = None
    """For copying it. None is all cores."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape

    @property
    def is_numeric(self) -> bool:
        """Whether `data` is one array of real numbers."""
        return not isinstance(self.data, nw.DataFrame) and self.data.dtype.kind in "biuf"

    def threads(self) -> int:
        return count_threads(self.n_jobs)

    def describe(self, index: int) -> str:
        return f"column {index if self.labels is None else self.labels[index]!r}"

    def column(self, index: int) -> Column:
        """One column, on the host."""
        if isinstance(self.data, nw.DataFrame):
            assert self.labels is not None
            # Narwhals is slower with these, and judges objects by the first few of them.
            if self.data.implementation.is_pandas():
                series = self.data.to_native().iloc[:, index]
                if isinstance(series.dtype, np.dtype):
                    return from_array(series.to_numpy())
            return from_series(self.data.get_column(self.labels[index]))
        if sparse.issparse(self.data):
            return Values(self.data[:, [index]].toarray().ravel())
        return from_array(on_host(self.data[:, index]))


def to_numpy(values: Any) -> np.ndarray:
    """Like `np.asarray`, but masked entries are missing and no value of a list is altered."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        exact = values.dtype.kind in "bf" or (values.dtype.kind in "iu" and values.itemsize < 8)
        return np.where(values.mask, np.nan if exact else np.array(None), values.data)
    array = np.asarray(on_host(values))
    if isinstance(values, list | tuple):
        # Beside text NumPy makes text of numbers and NaN; beside floats it rounds long integers.
        rounded = array.dtype.kind == "f" and (np.abs(array) >= limits.MAX_EXACT_INTEGER).any()
        if rounded or array.dtype.kind in "US":
            return np.array(values, dtype=object)
    return array


def open_features(X: Any, n_jobs: int | None = None) -> Source:
    """Check the container and the shape of X, but none of its values."""
    source = Source(X) if type(X) is np.ndarray else _open(X)
    shape = source.shape
    if len(shape) != 2 or 0 in shape:
        # scikit-learn words these errors, from an array that takes no memory.
        stand_in = source.data if type(source.data) is np.ndarray else np.broadcast_to(0.0, shape)
        check_array(stand_in, dtype=None, ensure_all_finite=False, input_name="X")
    limits.check("rows", shape[0], limits.MAX_ROWS)
    limits.check("features", shape[1], limits.MAX_FEATURES)
    if not isinstance(source.data, nw.DataFrame) and source.data.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if sparse.issparse(source.data) and source.data.format not in ("csr", "csc"):
        source = Source(source.data.tocsr(), source.labels)
    return Source(source.data, source.labels, n_jobs)


def _open(X: Any) -> Source:
    if sparse.issparse(X):
        return Source(X)
    if is_on_gpu(X):
        return Source(as_cupy(X))
    table = nw.from_native(X, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise ValueError("X is a lazy table. Collect or compute it first.")
    if not isinstance(table, nw.DataFrame):
        try:
            return Source(to_numpy(X))
        except ValueError as error:
            raise ValueError(f"X must be rows of equal length: {error}") from error
    labels = tuple(table.columns)
    if table.implementation.is_pandas():
        native = table.to_native()
        dtypes = set(native.dtypes)
        # Such a frame is usually one block of memory, which `to_numpy` does not copy.
        if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind != "O":
            return Source(native.to_numpy(), labels)
        if hasattr(native, "sparse") and {dtype.fill_value for dtype in native.dtypes} == {0}:
            return Source(native.sparse.to_coo(), labels)
    if table.implementation.is_polars() and set(table.schema.dtypes()) in FLOAT_TABLES:
        return Source(table.to_numpy(), labels)
    return Source(table, labels)
