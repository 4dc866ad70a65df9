"""Turn a grown batch into a forest: number the splits, then give the leaves their values."""

from __future__ import annotations

from typing import Any

from gpuforest.backends.cuda.device import Device
from gpuforest.backends.cuda.kernels import Kernels, Struct, blocks_for
from gpuforest.backends.cuda.pieces import starts_of
from gpuforest.forest import Forest

# A warp takes as many leaves as hold about this many rows.
ROWS_PER_WARP = 1024
WARPS_PER_BLOCK = 4


def finish_trees(
    device: Device, kernels: Kernels, fit: Struct, bag_rows: Any, lone_rows: int
) -> Forest:
    trees = len(bag_rows)
    scan_threads = min(1024, 32 * blocks_for(fit["tree_stride"], 1024))
    with device.stage("numbering"):
        middles_before = device.empty(len(fit["middles"]), "i4")
        kernels.launch("count_middles", trees, scan_threads, fit, middles_before)
        split_counts = device.download(fit["split_counts"])
        split_start = starts_of(split_counts)
        starts = device.upload(split_start)
        n_splits = int(split_start[-1])
        n_leaves = n_splits + trees
        splits = {
            "feature": device.empty(n_splits, "i4"),
            "threshold": device.empty(n_splits, "f8"),
            "missing_left": device.empty(n_splits, "?"),
            "needs_float64": device.empty(n_splits, "?"),
            "children": device.empty((n_splits, 2), "i4"),
        }
        first, rows = device.empty(n_leaves, "u4"), device.empty(n_leaves, "i4")
        grid = blocks_for(max(1, int(split_counts.max())), 256), trees
        found = fit, middles_before, bag_rows, starts
        kernels.launch("number_splits", grid, 256, *found, *splits.values(), first, rows)

    with device.stage("leaves"):
        weighted = fit["weights"] is not None or fit["class_factors"] is not None
        weight = device.empty(n_leaves, "f8" if weighted else "i4")
        per_warp = min(32, max(1, ROWS_PER_WARP * n_leaves // fit["positions"]))
        leaves = kernels.struct(
            "Leaves",
            count=n_leaves,
            per_warp=per_warp,
            lone_rows=lone_rows,
            first=first,
            rows=rows,
            draws=None if weighted else weight,
            weights=weight if weighted else None,
        )
        each_leaf = (
            blocks_for(n_leaves, per_warp * WARPS_PER_BLOCK),
            32 * WARPS_PER_BLOCK,
            fit,
            leaves,
        )
        classifies = fit["labels"] is not None
        classes = device.empty(n_leaves if classifies else 0, "i4")
        impurity = device.empty(0 if classifies else n_leaves, "f8")
        if classifies:
            kernels.launch("classify_leaves", *each_leaf, classes)
            mixed = device.empty(trees, "i4")
            kernels.launch("number_mixed_leaves", trees, scan_threads, starts, classes, mixed)
            mixed_start = starts_of(device.download(mixed))
            values = device.zeros((int(mixed_start[-1]), fit["channels"]), "f8")
            kernels.launch("share_classes", *each_leaf, device.upload(mixed_start), classes, values)
        else:
            values = device.empty((n_leaves, fit["channels"]), "f8")
            kernels.launch("average_leaves", *each_leaf, values, impurity)

    return Forest(
        split_start=split_start,
        **splits,
        leaf_rows=rows,
        leaf_weight=weight,
        leaf_class=classes,
        leaf_impurity=impurity,
        values=values,
    )
