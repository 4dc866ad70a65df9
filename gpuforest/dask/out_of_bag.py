"""Out-of-bag predictions, made from the codes that the workers already hold."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from distributed import Future, get_client
from numpy.typing import NDArray

from gpuforest.backends.cpu.bagging import bag_counts
from gpuforest.backends.interface import Binned
from gpuforest.dask import cluster
from gpuforest.dask.allocator import reusing_memory
from gpuforest.dask.cluster import submit
from gpuforest.dask.growing import Data, Share
from gpuforest.dask.predicting import answer
from gpuforest.dask.preparing import Prepared
from gpuforest.estimators.base import BaseForest
from gpuforest.inputs.matrix import Matrix
from gpuforest.slicing import take_trees

# Values are larger than codes, so they are made in blocks; but each block draws the bags again.
CELLS_PER_BLOCK = 1 << 22
MOST_BLOCKS = 16


def predict(fitted: Future, prepared: Prepared, shares: list[Share], n_channels: int) -> np.ndarray:
    """(rows, channels) for every row of the user's X, given the fitted model on the cluster."""
    client, state = get_client(), prepared.state
    pending, first_tree = [], 0
    for share in shares:
        own = range(first_tree, first_tree + sum(len(trees) for _, trees in share.forests))
        first_tree = own.stop
        runs = zip(share.slots, cluster.divide(share.n_rows, len(share.slots)), strict=False)
        pending.append(
            [
                submit(predict_rows, fitted, share.copies[worker], own, rows, near=worker)
                for worker, rows in runs
            ]
        )
    values = np.empty((state.bags.rows, n_channels))
    for share, pieces in zip(shares, pending, strict=True):
        values[client.gather(share.rows)] = np.concatenate(client.gather(pieces))
    if state.kept is None:
        return values

    # Rows of weight zero are out of every bag.
    rest = [submit(answer, fitted, "_predict_values", rows) for rows in prepared.unweighted]
    dropped = np.concatenate(client.gather(rest))
    everything = np.empty((len(values) + len(dropped), n_channels))
    everything[state.kept] = values
    everything[np.delete(np.arange(len(everything)), state.kept)] = dropped
    return everything


@reusing_memory()
def predict_rows(model: BaseForest, data: Data, own: range, rows: range) -> NDArray[np.float64]:
    """Some rows of a share, by its `own` trees that did not draw them and by all the others."""
    backend, bags = cluster.worker_backend(model.device), data.state.bags
    forest, query = model._forest, model._query(data.state)
    n_others = forest.n_trees - len(own)
    own_trees = backend.load(take_trees(forest, own)) if own else None
    ends = range(own.start), range(own.stop, forest.n_trees)
    others = [(backend.load(take_trees(forest, trees)), len(trees)) for trees in ends if trees]

    values, totals = np.zeros((2, len(rows), forest.n_channels))
    cells = len(rows) * data.binned.codes.shape[1]
    for block in cluster.divide(len(rows), min(MOST_BLOCKS, -(-cells // CELLS_PER_BLOCK))):
        place, taken = slice(block.start, block.stop), rows[block.start : block.stop]
        matrix = _values_of_codes(data.binned, taken)
        if own_trees is not None:
            outside = replace(query, out_of_bag=bags, first_row=taken.start)
            values[place] = own_trees.predict(matrix, outside)
        for trees, count in others:
            totals[place] += count * trees.predict(matrix, query)
    if not n_others:
        return values
    answered = np.zeros((len(rows), 1))
    for tree in range(len(own)):
        answered += bag_counts(bags, tree)[rows.start : rows.stop, None] == 0
    return (totals + np.nan_to_num(values) * answered) / (n_others + answered)


def _values_of_codes(binned: Binned, rows: range) -> Matrix:
    """No threshold divides a code, so any of its values goes where the training row would."""
    codes = binned.codes[rows.start : rows.stop]
    present = codes != np.iinfo(codes.dtype).max
    places = np.where(present, binned.bin_start[:-1] + codes, len(binned.lower))
    return Matrix(np.append(binned.lower, np.nan)[places])
