"""Lazy prediction, partition by partition, from one copy of the model on the cluster."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Future

from gpuforest.dask import partitions
from gpuforest.dask.allocator import reusing_memory
from gpuforest.dask.cluster import submit
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.state import FittedState
from gpuforest.forest import Forest
from gpuforest.inputs.gpu import on_host


def send(model: BaseForest, state: FittedState, forest: Forest) -> Future:
    """An unfitted model, made fitted on the cluster, without what it knows of each training row.

    Scattered data is lost with its workers. As a task, the scheduler can make the model again.
    """
    light = replace(state, sample_weight=None, kept=None, oob_values=None)
    pickled = pickle.dumps(model._adopt(light, forest), pickle.HIGHEST_PROTOCOL)
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
        return submit(pickle.loads, pickled)


@reusing_memory()
def answer(model: BaseForest, method: str, partition: Any) -> np.ndarray:
    return on_host(getattr(model, method)(partition))


def _answer_if_any(model: BaseForest, method: str, partition: Any, empty: np.ndarray) -> np.ndarray:
    return answer(model, method, partition) if partitions.count_rows(partition) else empty


def lazily(model: Future, method: str, X: Any, empty: np.ndarray) -> da.Array:
    """Chunked like the rows of X. `empty` is the method's answer for no rows."""
    parts = partitions.delayed_partitions(X)
    lengths = X.chunks[0] if isinstance(X, da.Array) else [math.nan] * len(parts)
    task: Callable[..., Any] = dask.delayed(_answer_if_any)
    chunks = [
        da.from_delayed(task(model, method, part, empty), (length, *empty.shape[1:]), meta=empty)
        for part, length in zip(parts, lengths, strict=True)
    ]
    return da.concatenate(chunks, allow_unknown_chunksizes=True)
