"""Deal the rows into as few shares as fit a worker, ideally one, and the trees among threads."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any

import numpy as np
from distributed import Future, get_client, get_worker

from gpuforest.backends.cpu.binning import Bins
from gpuforest.backends.cuda import CudaBackend
from gpuforest.backends.interface import Binned, Targets
from gpuforest.dask import cluster
from gpuforest.dask.allocator import reusing_memory
from gpuforest.dask.cluster import measured, submit
from gpuforest.dask.preparing import Columns, Labelled, Prepared
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.state import FittedState
from gpuforest.estimators.training import TrainingData
from gpuforest.forest import Forest
from gpuforest.inputs.matrix import Matrix

# Dask starts to spill at 60% of a worker's memory.
USABLE_MEMORY = 0.6
# What growing one tree takes beside the codes, roughly, on either back end.
TREE_BYTES_PER_ROW = 200

Rows = np.ndarray | slice


@measured
@dataclass(frozen=True, eq=False)
class Data:
    """One share of the rows, ready to grow trees on."""

    state: FittedState
    """With the share's own bags."""
    binned: Binned
    targets: Targets


@dataclass(frozen=True, eq=False)
class Share:
    """One share of the rows, as the client knows it."""

    rows: Future | slice
    """Which of the rows of positive weight it holds."""
    n_rows: int
    slots: list[str]
    copies: dict[str, Future]
    """Its `Data`, by worker."""
    forests: list[tuple[Future, range]]
    """Its trees, which are numbered from zero in every share."""


def count_shares(model: BaseForest, prepared: Prepared, most_rows: int | None) -> int:
    rows = prepared.state.bags.rows
    if most_rows is not None:
        return -(-rows // int(most_rows))
    row_bytes = prepared.state.schema.n_features * prepared.code_bytes
    workers = cluster.threads_by_worker()
    asked = [submit(rows_that_fit, model.device, row_bytes, near=worker) for worker in workers]
    fitting = min(get_client().gather(asked))
    if rows <= fitting:
        return 1
    n_shares = -(-rows // max(1, int(fitting)))
    warnings.warn(
        f"A worker has memory for about {int(fitting):,} of the {rows:,} rows, so each tree is "
        f"grown on one of {n_shares:,} random shares of them. Set max_rows_per_worker to choose.",
        stacklevel=3,
    )
    return n_shares


def rows_that_fit(device: str, row_bytes: int) -> float:
    """On this worker. The host holds the codes twice while it joins them."""
    worker, backend = get_worker(), cluster.worker_backend(device)
    host = USABLE_MEMORY * (worker.memory_manager.memory_limit or math.inf)
    trees = worker.state.nthreads * TREE_BYTES_PER_ROW
    if not isinstance(backend, CudaBackend):
        return host / (2 * row_bytes + trees)
    with backend.device.active():
        card = USABLE_MEMORY * backend.device.free_bytes()
    return min(host / (2 * row_bytes), card / (worker.state.nthreads * row_bytes + trees))


def grow(model: BaseForest, prepared: Prepared, n_shares: int) -> list[Share]:
    """Start the growing. With more shares than trees, the last shares have none."""
    threads, bags = cluster.threads_by_worker(), prepared.state.bags
    workers = list(threads)
    n_trees = list(map(len, cluster.divide(model.n_estimators, n_shares)))
    dealt = submit(deal_rows, bags.seed, bags.rows, n_shares) if n_shares > 1 else None
    shares = []
    for index in range(n_shares if model.oob_score else len(n_trees)):
        # A worker that has several shares finishes with one before it fetches the next.
        first: dict[str, Any] = {"priority": -index}
        own = workers[index::n_shares] or [workers[index % len(workers)]]
        slots = cluster.slots({worker: threads[worker] for worker in own})
        runs = cluster.divide(n_trees[index] if index < len(n_trees) else 0, len(slots))
        slots = slots[: max(1, len(runs))]

        rows: Future | slice = slice(None)
        columns = prepared.columns
        if dealt is not None:
            rows = submit(getitem, dealt, index)
            columns = get_client().map(take_share, columns, rows=rows, pure=False, **first)
        arguments = model, prepared.labelled, columns, rows, index
        copies = {
            worker: submit(join_columns, *arguments, near=worker, **first) for worker in set(slots)
        }
        forests = [
            (submit(grow_trees, model, copies[worker], trees, near=worker, **first), trees)
            for worker, trees in zip(slots, runs, strict=False)
        ]
        n_rows = len(range(index, bags.rows, n_shares))
        shares.append(Share(rows, n_rows, slots, copies if model.oob_score else {}, forests))
    return shares


def deal_rows(seed: int, rows: int, n_shares: int) -> list[np.ndarray]:
    """Random, so that the order of the data and its partitions make no difference."""
    shuffled = np.random.RandomState(seed % 2**32).permutation(rows)
    return [np.sort(shuffled[share::n_shares]) for share in range(n_shares)]


def take_share(columns: Columns, rows: np.ndarray) -> Columns:
    return replace(columns, codes=columns.codes[rows])


def join_columns(
    model: BaseForest, labelled: Labelled, columns: list[Columns], rows: Rows, share: int
) -> Data:
    """`columns` hold only the share's `rows` already."""
    bins = Bins.concatenate([group.bins for group in columns])
    codes = np.empty((len(columns[0].codes), len(bins.bin_start) - 1), bins.code_dtype, "F")
    start = 0
    for group in columns:
        part = codes[:, start : start + group.codes.shape[1]]
        part[:] = group.codes
        if group.codes.dtype != codes.dtype:
            part[part == np.iinfo(group.codes.dtype).max] = np.iinfo(codes.dtype).max
        start += part.shape[1]

    everything = labelled.targets
    weight = None if everything.weight is None else everything.weight[rows]
    bags = model._bags(labelled.state.bags.seed + share, len(codes))
    return Data(
        replace(labelled.state, bags=bags, sample_weight=None, kept=None),
        Binned(codes, bins.bin_start, bins.lower, bins.upper),
        replace(everything, y=everything.y[rows], weight=weight),
    )


@reusing_memory()
def grow_trees(model: BaseForest, data: Data, trees: range) -> Forest:
    backend = cluster.worker_backend(model.device)
    training = TrainingData(Matrix(data.binned.codes), data.targets, data.state.bags)
    return model._grow(backend, data.state, training, trees, data.binned).to_host()
