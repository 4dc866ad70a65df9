"""Launch the kernels that permute features among out-of-bag rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda.bagging import mark_bags
from gpuforest.backends.cuda.device import Device
from gpuforest.backends.cuda.errors import upload_errors
from gpuforest.backends.cuda.kernels import MAX_GRID_Y, Kernels, Struct, blocks_for
from gpuforest.backends.cuda.pieces import as_slice, check_finite, in_pieces, upload_table
from gpuforest.backends.cuda.sources import C_NAMES, Variant
from gpuforest.backends.errors import Errors, Sums, SumsByBatch
from gpuforest.backends.interface import Bags
from gpuforest.inputs.matrix import Matrix

if TYPE_CHECKING:
    from gpuforest.backends.cuda.predicting import CudaTrees

THREADS = 256
# A few rows for each thread spread the cost of clearing and flushing a block's counters.
ROWS_PER_BLOCK = 2 * THREADS
# Staging more would leave a multiprocessor too few blocks.
MAX_STAGED_BYTES = 32 * 1024
# Enough work to fill a card many times over. The host holds a batch's sums too.
BYTES_PER_BATCH = 1 << 27


def permute(
    trees: CudaTrees, X: Matrix, bags: Bags, errors: Errors, groups: NDArray[np.int32]
) -> SumsByBatch:
    """See `Trees.permute`. Any row may be a donor, so the keys of all rows must fit the card."""
    device, forest = trees.device, trees.forest
    n_features = len(groups)
    sums_shape = errors.bands, n_features + 1, forest.n_channels
    staged_bytes = THREADS * (n_features | 1) * X.dtype.itemsize
    staged = staged_bytes <= MAX_STAGED_BYTES

    with device.active():
        kernels = device.kernels("permuting", variant=Variant(value=C_NAMES[X.dtype]))
        struct = trees.struct(X, None if errors.squared else errors.n_classes)
        truth = upload_errors(device, kernels, errors)
        alone = np.array_equal(groups, np.arange(n_features))
        table = {"groups": None if alone else device.upload(groups), "keys": _all_keys(trees, X)}

        def sum_rises(batch: range) -> Sums:
            rings = _make_rings(device, kernels, bags, batch)
            sums = device.zeros((len(batch), *sums_shape), "i8")
            permutation = kernels.struct(
                "Permutation", **table, features=n_features, staged=staged, sums=sums
            )
            grid = blocks_for(rings["pitch"], ROWS_PER_BLOCK), len(batch)
            arguments = struct, truth, rings, permutation
            with device.stage("permuting"):
                kernels.launch("sum_rises", grid, THREADS, *arguments, shared=staged * staged_bytes)
            return device.download(sums)

        tree_bytes = 4 * bags.rows + 8 * int(np.prod(sums_shape))
        most = min(MAX_GRID_Y, BYTES_PER_BATCH // tree_bytes)
        every_tree = range(forest.n_trees)
        yield from in_pieces(device, every_tree, sum_rises, "Permuting a tree", tree_bytes, most)


def _all_keys(trees: CudaTrees, X: Matrix) -> Any:
    """(rows, features), made a piece at a time so that the card never holds X twice."""
    device, kernels = trees.device, trees.kernels(X)
    keys = device.empty(X.shape, f"i{X.dtype.itemsize}")

    def fill(rows: range) -> None:
        table, part = upload_table(device, kernels, X.block(as_slice(rows))), keys[as_slice(rows)]
        kernels.map("make_keys", part.size, table, part)
        check_finite(device, table)

    with device.stage("upload"):
        row_bytes = X.shape[1] * X.dtype.itemsize
        list(in_pieces(device, range(X.shape[0]), fill, "Reading one row", row_bytes))
    return keys


def _make_rings(device: Device, kernels: Kernels, bags: Bags, trees: range) -> Struct:
    with device.stage("shuffling"):
        in_bag = mark_bags(device, bags, trees, range(bags.rows))
        ranks, counts = device.empty(in_bag.shape, "i4"), device.empty(len(trees), "i4")
        kernels.launch("rank_rows", len(trees), THREADS, in_bag, bags.rows, ranks, counts)
        pitch = int(device.download(counts).max())
        rings = kernels.struct(
            "Rings",
            seed=bags.seed,
            first_tree=trees.start,
            pitch=pitch,
            counts=counts,
            rows=device.empty((len(trees), pitch), "i4"),
        )
        grid = blocks_for(bags.rows, THREADS), len(trees)
        kernels.launch("fill_rings", grid, THREADS, in_bag, bags.rows, ranks, rings)
    return rings
