"""Launch the kernel that follows the out-of-bag error from tree to tree."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuforest.backends.cuda.bagging import mark_bags
from gpuforest.backends.cuda.errors import upload_errors
from gpuforest.backends.cuda.pieces import as_slice, check_finite, in_pieces
from gpuforest.backends.errors import Errors, Sums
from gpuforest.backends.interface import Query
from gpuforest.inputs.matrix import Matrix

if TYPE_CHECKING:
    from gpuforest.backends.cuda.predicting import CudaTrees


def curve(trees: CudaTrees, X: Matrix, query: Query, errors: Errors) -> Sums:
    """See `Trees.curve`."""
    device, forest = trees.device, trees.forest
    with device.active():
        kernels, struct = device.kernels("curves"), trees.struct(X, query.votes)

        def trace(rows: range) -> Sums:
            assert query.out_of_bag is not None
            table, keys = trees.read_keys(X, rows)
            in_bag = mark_bags(device, query.out_of_bag, range(forest.n_trees), rows)
            leaves = trees.find_leaves(X, keys, in_bag=in_bag)
            with device.stage("curve"):
                truth = upload_errors(device, kernels, errors, as_slice(rows))
                totals = device.zeros((forest.n_channels, len(rows)), "f8")
                changes = device.zeros((forest.n_trees, errors.bands + 1), "i8")
                arguments = struct, truth, leaves, len(rows), totals, changes
                kernels.map("trace_errors", len(rows), *arguments)
            check_finite(device, table)
            return device.download(changes)

        row_bytes = 2 * X.shape[1] * X.dtype.itemsize + 4 * forest.n_trees + 8 * forest.n_channels
        parts = in_pieces(device, range(X.shape[0]), trace, "Predicting one row", row_bytes)
        return sum(parts, start=next(parts))
