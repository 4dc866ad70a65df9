"""Dask arrays and DataFrames as lists of partitions, each of some rows and all the columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import narwhals as nw
import numpy as np
from dask.dataframe.dispatch import concat
from distributed import Future, get_client
from scipy import sparse

from gpuforest.dask.cluster import submit
from gpuforest.inputs.containers import Source, to_numpy


def is_distributed(values: Any) -> bool:
    return isinstance(values, da.Array | dd.DataFrame | dd.Series)


def in_whole_rows(values: Any) -> Any:
    """An array with its columns in one chunk, of known width. Anything else as it is."""
    if not isinstance(values, da.Array) or values.ndim != 2:
        return values
    if math.isnan(values.shape[1]):
        values = values.copy().compute_chunk_sizes()
    return values.rechunk({1: -1})


def outline(X: Any, rows: int = 0) -> Source:
    """The shape and labels of X, over values that take no memory."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array or a DataFrame for X, but it is {X.ndim}D.")
    if isinstance(X, da.Array):
        return Source(np.broadcast_to(0.0, (rows, X.shape[1])))
    labels = tuple(nw.from_native(X._meta).columns)
    return Source(np.broadcast_to(0.0, (rows, len(labels))), labels)


def persist_together(*collections: Any) -> list[Any]:
    """Computed once and as one, so that X and y from one shuffle or merge keep one row order."""
    persisted = list(map(in_whole_rows, collections))
    # Dask does not optimise arrays and frames as one expression.
    for kind in (da.Array, dd.DataFrame | dd.Series):
        places = [place for place, values in enumerate(persisted) if isinstance(values, kind)]
        if places:
            found = dask.persist(*(persisted[place] for place in places), scheduler=get_client())
            for place, values in zip(places, found, strict=True):
                persisted[place] = values
    return persisted


def delayed_partitions(values: Any) -> list[Any]:
    return list(
        values.to_delayed().ravel() if isinstance(values, da.Array) else values.to_delayed()
    )


def partitions_of(values: Any) -> list[Future]:
    return get_client().compute(delayed_partitions(values))


def on_one_worker(values: Any) -> Any:
    """A collection as a future of the whole. Anything else as it is."""
    return submit(join_rows, partitions_of(values)) if is_distributed(values) else values


def count_rows(partition: Any) -> int:
    return partition.shape[0]


def take_rows(partition: Any, rows: np.ndarray) -> Any:
    if hasattr(partition, "iloc"):
        return partition.iloc[rows]
    return partition.tocsr()[rows] if sparse.issparse(partition) else partition[rows]


def take_columns(partition: Any, columns: range) -> Any:
    which = slice(columns.start, columns.stop)
    if hasattr(partition, "iloc"):
        return partition.iloc[:, which]
    return partition.tocsr()[:, which] if sparse.issparse(partition) else partition[:, which]


def join_rows(partitions: Sequence[Any]) -> Any:
    """Empty partitions are left out, because their dtypes may be guesses."""
    partitions = list(filter(count_rows, partitions)) or partitions[:1]
    if hasattr(partitions[0], "iloc"):
        # Unlike pandas', this keeps a column categorical when the partitions' levels differ.
        return concat(partitions, uniform=True, ignore_index=True, ignore_order=True)
    if sparse.issparse(partitions[0]):
        return sparse.vstack(partitions, format="csc")
    return np.concatenate(list(map(to_numpy, partitions)))
