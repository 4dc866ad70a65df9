"""The index from leaves to rows on the device, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda.bagging import mark_bags
from gpuforest.backends.cuda.kernels import Struct, blocks_for
from gpuforest.backends.cuda.pieces import as_slice, check_finite, in_pieces
from gpuforest.backends.cuda.predicting import CudaTrees
from gpuforest.backends.interface import Bags
from gpuforest.inputs.matrix import Matrix

Members = NDArray[np.int32]

WARP = 32
# A key, and the room that sorting it takes.
BYTES_TO_SORT = 16


class CudaLeafIndex:
    """The `LeafIndex` on one card. Its kernels are compiled when the first one is built."""

    def __init__(
        self,
        trees: CudaTrees,
        leaves: Any,
        ranks: Members | None,
        weight: NDArray[np.float64] | None,
    ) -> None:
        self._trees, self._device = trees, trees.device
        device, leaf_start = trees.device, trees.forest.leaf_start
        rows, n_trees = leaves.shape
        self._groups: tuple[Members | None, Any] = None, None
        with device.active(), device.stage("indexing"):
            self._kernels = device.kernels("neighbours")
            index = self._index = self._kernels.struct(
                "LeafIndex",
                leaf_start=device.upload(leaf_start),
                start=device.zeros(int(leaf_start[-1]) + 1, "i8"),
                members=device.empty(leaves.size, "i4"),
                running=None if weight is None else device.empty(leaves.size, "i8"),
                rows=rows,
                trees=n_trees,
            )
            park = partial(self._park_leaves, leaves)
            list(in_pieces(device, range(rows), park, "Indexing one row", 4 * n_trees))
            fill = partial(self._list_members, device.upload(ranks))
            list(in_pieces(device, range(n_trees), fill, "Indexing one tree", BYTES_TO_SORT * rows))
            if weight is not None:
                arguments = index, device.upload(weight), index["running"]
                self._kernels.map("weigh_members", WARP * int(leaf_start[-1]), *arguments)
            device.synchronize()  # Other threads, on other streams, may use the index next.

    def _park_leaves(self, leaves: Any, rows: range) -> None:
        index, part = self._index, self._device.upload(leaves[as_slice(rows)])
        arguments = index, part, rows.start, len(rows), index["members"]
        self._kernels.map("park_leaves", part.size, *arguments)

    def _list_members(self, ranks: Any, trees: range) -> None:
        index, leaf_start = self._index, self._trees.forest.leaf_start
        keys = self._device.empty(len(trees) * index["rows"], "u8")
        span = trees.start, len(trees)
        self._kernels.map("key_members", keys.size, index, ranks, *span, keys)
        self._device.sort(keys)
        threads = max(keys.size, int(leaf_start[trees.stop] - leaf_start[trees.start]))
        lists = index["members"], index["start"]
        self._kernels.map("list_members", threads, index, keys, *span, *lists)

    def walk(self, X: Matrix) -> Any:
        def find(rows: range) -> Any:
            table, keys = self._trees.read_keys(X, rows)
            leaves = self._trees.find_leaves(X, keys, by_tree=False)
            check_finite(self._device, table)
            # Pieces make way for the next, and the queries then go up in pieces too.
            return leaves if len(rows) == X.shape[0] else self._device.download(leaves)

        row_bytes = 2 * X.shape[1] * X.dtype.itemsize + 4 * self._index["trees"]
        with self._device.active():
            self._trees.struct(X)  # The forest must fit whole: smaller pieces would not help it.
            parts = in_pieces(self._device, range(X.shape[0]), find, "Walking one row", row_bytes)
            return self._device.join(list(parts))

    def in_bag(self, bags: Bags, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        device = self._device

        def mark(trees: range) -> NDArray[np.bool_]:
            marks = device.download(mark_bags(device, bags, trees, range(bags.rows)))
            return (marks[:, rows // 32] >> rows % 32 & 1).astype(np.bool_)

        with device.active():
            every_tree, tree_bytes = range(self._index["trees"]), blocks_for(bags.rows, 8)
            return device.join(list(in_pieces(device, every_tree, mark, "One bag", tree_bytes))).T

    def quantiles(self, leaves: Any, own: Members | None, levels: NDArray[np.float64]) -> Members:
        def find(queries: Struct, piece: slice) -> np.ndarray:
            result = self._device.empty((queries["count"], len(levels)), "i4")
            arguments = self._index, queries, self._device.upload(levels), len(levels), result
            self._kernels.map("find_quantiles", WARP * result.size, *arguments)
            return self._device.download(result)

        return np.concatenate(self._ask(find, leaves, own, 4 * len(levels)))

    def shares(self, leaves: Any, own: Members, bounds: Members) -> NDArray[np.float64]:
        def find(queries: Struct, piece: slice) -> np.ndarray:
            result = self._device.empty(bounds[piece].shape, "f8")
            probes = self._device.upload(bounds[piece]), bounds.shape[1]
            arguments = self._index, queries, *probes, result
            self._kernels.map("find_shares", WARP * result.size, *arguments)
            return self._device.download(result)

        return np.concatenate(self._ask(find, leaves, own, 12 * bounds.shape[1]))

    def nearest(self, leaves: Any, own: Members | None, k: int) -> tuple[Members, Members]:
        def find(queries: Struct, piece: slice) -> np.ndarray:
            result = self._device.zeros((2, queries["count"], k), "i4")
            self._merge("find_nearest", queries, k, result[0], result[1])
            return self._device.download(result)

        members, counts = np.concatenate(self._ask(find, leaves, own, 8 * k), axis=1)
        return members, counts

    def squares(self, leaves: Any, own: Members, groups: Members) -> NDArray[np.int64]:
        def add(queries: Struct, piece: slice) -> np.ndarray:
            sums = self._device.empty(queries["count"], "i8")
            self._merge("add_squares", queries, on_device, sums)
            return self._device.download(sums)

        # Each piece of a table asks with the groups of all its rows, which go up only once.
        source, on_device = self._groups
        if source is not groups:
            with self._device.active():
                on_device = self._device.upload(groups)
            self._groups = groups, on_device
        return np.concatenate(self._ask(add, leaves, own, 8))

    def _merge(self, kernel: str, queries: Struct, *arguments: Any) -> None:
        shape = queries["count"], self._index["trees"], self._kernels.size_of("Cursor")
        cursors = self._device.empty(shape, "u1")
        self._kernels.map(kernel, WARP * len(cursors), self._index, queries, cursors, *arguments)

    def _ask(
        self,
        question: Callable[[Struct, slice], np.ndarray],
        leaves: Any,
        own: Members | None,
        answer_bytes: int,
    ) -> list[np.ndarray]:
        """The answers for pieces of the queries."""
        device = self._device

        def ask(rows: range) -> np.ndarray:
            piece = as_slice(rows)
            queries = self._kernels.struct(
                "Queries",
                leaves=device.upload(leaves[piece]),
                own=None if own is None else device.upload(own[piece]),
                count=len(rows),
            )
            return question(queries, piece)

        row_bytes = (4 + self._kernels.size_of("Cursor")) * self._index["trees"] + answer_bytes
        with device.active(), device.stage("neighbours"):
            return list(in_pieces(device, range(len(leaves)), ask, "One query", row_bytes))
