"""A forest on the device, and prediction with it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest.backends.cuda.bagging import mark_bags
from gpuforest.backends.cuda.curves import curve
from gpuforest.backends.cuda.device import Device
from gpuforest.backends.cuda.kernels import MAX_GRID_Y, Kernels, Struct, blocks_for
from gpuforest.backends.cuda.permuting import permute
from gpuforest.backends.cuda.pieces import (
    as_slice,
    check_finite,
    in_pieces,
    starts_of,
    upload_table,
)
from gpuforest.backends.cuda.sources import C_NAMES, Variant
from gpuforest.backends.errors import Errors, Sums, SumsByBatch
from gpuforest.backends.interface import Bags, Query
from gpuforest.forest import Forest
from gpuforest.inputs.matrix import Matrix

THREADS = 256
TILE_ROWS = 128
# About as many deep trees as L2 holds.
TILE_TREES = 8
# Staging more would leave a multiprocessor too few blocks, and copy features that no walk reads.
MAX_STAGED_BYTES = 32 * 1024

USED_TO_PREDICT = ("feature", "threshold", "missing_left", "children", "leaf_class", "values")


class CudaTrees:
    """The `Trees` on one card."""

    def __init__(self, device: Device, forest: Forest) -> None:
        """The arrays of `forest`, other than `split_start`, may be on the host or the device."""
        self.device = device
        self._source = forest
        self._derived: dict[object, Any] = {}
        self._lock = threading.Lock()

    @cached_property
    def forest(self) -> Forest:
        """With the arrays that a walk reads on the device, which they need not fit until then."""
        with self.device.active(), self.device.stage("upload"):
            arrays = self._source.arrays()
            uploaded = {name: self.device.upload(arrays[name]) for name in USED_TO_PREDICT}
            return replace(self._source, **uploaded)

    @property
    def n_trees(self) -> int:
        return self._source.n_trees

    def to_host(self) -> Forest:
        with self.device.active():
            return download_forest(self.device, self._source)

    def predict(self, X: Matrix, query: Query) -> Any:
        def average(rows: range) -> Any:
            table, keys = self.read_keys(X, rows)
            trees = self.struct(X, query.votes)
            in_bag = None
            if query.out_of_bag is not None:
                training = range(query.first_row + rows.start, query.first_row + rows.stop)
                in_bag = mark_bags(self.device, query.out_of_bag, range(trees["count"]), training)
            leaves = self.find_leaves(X, keys, in_bag=in_bag)
            with self.device.stage("averaging"):
                means = self.device.empty((len(rows), trees["channels"]), "f8")
                self.kernels(X).map("average_trees", means.size, trees, leaves, len(rows), means)
            check_finite(self.device, table)
            return means

        return self.stream(X, average, 8 * self.forest.n_channels)

    def apply(self, X: Matrix) -> Any:
        def walk(rows: range) -> Any:
            table, keys = self.read_keys(X, rows)
            leaves = self.find_leaves(X, keys, by_tree=False)
            check_finite(self.device, table)
            return leaves

        return self.stream(X, walk)

    def permute(self, X: Matrix, bags: Bags, errors: Errors, groups: np.ndarray) -> SumsByBatch:
        return permute(self, X, bags, errors, groups)

    def curve(self, X: Matrix, query: Query, errors: Errors) -> Sums:
        return curve(self, X, query, errors)

    def stream(self, X: Matrix, work: Callable[[range], Any], result_bytes: int = 0) -> Any:
        """The results of `work` on pieces of X's rows, joined where X is."""
        device = self.device
        row_bytes = 2 * X.shape[1] * X.dtype.itemsize + 4 * self.forest.n_trees + result_bytes

        def deliver(rows: range) -> Any:
            result = work(rows)
            with device.stage("download"):
                return result if X.on_device else device.download(result)

        with device.active():
            self.struct(X)  # The forest must fit whole: smaller pieces would not help it.
            parts = in_pieces(device, range(X.shape[0]), deliver, "Predicting one row", row_bytes)
            return device.join(list(parts))

    def kernels(self, X: Matrix) -> Kernels:
        return self.device.kernels("predicting", variant=Variant(value=C_NAMES[X.dtype]))

    def struct(self, X: Matrix, votes: tuple[int, ...] | None = None) -> Struct:
        """The `Trees` of walking.cuh, for X's precision."""
        forest = self.forest
        with self._lock:
            if (X.dtype, votes) not in self._derived:
                self._derived[X.dtype, votes] = self.kernels(X).struct(
                    "Trees",
                    split_start=self.device.upload(forest.split_start),
                    steps=self._steps(X),
                    children=forest.children,
                    leaf_class=forest.leaf_class if forest.is_classifier else None,
                    values=forest.values if votes is None else self._votes(X, votes),
                    count=forest.n_trees,
                    channels=forest.n_channels,
                )
                self.device.synchronize()  # Other threads may use it next, on other streams.
            return self._derived[X.dtype, votes]

    def _steps(self, X: Matrix) -> Any:
        if X.dtype not in self._derived:
            forest, kernels = self.forest, self.kernels(X)
            steps = self.device.empty((len(forest.feature), kernels.size_of("Step")), "u1")
            splits = forest.feature, forest.threshold, forest.missing_left, forest.children
            kernels.map("pack_steps", len(steps), len(steps), *splits, steps)
            self._derived[X.dtype] = steps
        return self._derived[X.dtype]

    def _votes(self, X: Matrix, classes: tuple[int, ...]) -> Any:
        shares = self.forest.values
        votes = self.device.empty(shares.shape, "f8")
        starts = self.device.upload(starts_of(np.array(classes)).astype(np.int32))
        arguments = shares, len(shares), starts, len(classes), votes
        self.kernels(X).map("cast_votes", len(shares), *arguments)
        return votes

    def read_keys(self, X: Matrix, rows: range) -> tuple[Struct, Any]:
        """These rows as a table, to check for infinity once all work is queued, and as keys."""
        with self.device.stage("upload"):
            table = upload_table(self.device, self.kernels(X), X.block(as_slice(rows)))
            keys = self.device.empty((len(rows), X.shape[1]), f"i{X.dtype.itemsize}")
            self.kernels(X).map("make_keys", keys.size, table, keys)
        return table, keys

    def find_leaves(self, X: Matrix, keys: Any, by_tree: bool = True, in_bag: Any = None) -> Any:
        """(trees, rows) leaves, or (rows, trees); -1 where `in_bag` has a bit."""
        (rows, features), trees = keys.shape, self.forest.n_trees
        leaves = self.device.empty((trees, rows) if by_tree else (rows, trees), "i4")
        row_bytes = (features | 1) * keys.dtype.itemsize
        staged = 32 * row_bytes <= MAX_STAGED_BYTES
        tile_rows = min(rows, TILE_ROWS)
        if staged:
            tile_rows = min(tile_rows, MAX_STAGED_BYTES // row_bytes // 32 * 32)
        tile_trees = max(TILE_TREES, THREADS // tile_rows, blocks_for(trees, MAX_GRID_Y))
        walk = self.kernels(X).struct(
            "Walk",
            keys=keys,
            rows=rows,
            features=features,
            tile_rows=tile_rows,
            tile_trees=tile_trees,
            staged=staged,
            in_bag=in_bag,
            leaves=leaves,
            row_step=1 if by_tree else trees,
            tree_step=rows if by_tree else 1,
        )
        grid = blocks_for(rows, tile_rows), blocks_for(trees, tile_trees)
        shared = staged * tile_rows * row_bytes
        with self.device.stage("walking"):
            self.kernels(X).launch(
                "find_leaves", grid, THREADS, self.struct(X), walk, shared=shared
            )
        return leaves


def download_forest(device: Device, forest: Forest) -> Forest:
    with device.stage("download"):
        return Forest(
            **{
                name: array if isinstance(array, np.ndarray) else device.download(array)
                for name, array in forest.arrays().items()
            }
        )
