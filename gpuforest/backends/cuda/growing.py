"""Grow a batch of trees level by level. A level costs a few launches and one small read-back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.backends.cuda.bagging import count_draws
from gpuforest.backends.cuda.binning import upload_binned
from gpuforest.backends.cuda.device import Device
from gpuforest.backends.cuda.kernels import MAX_GRID_Y, MAX_SHARED_BYTES, Struct, blocks_for
from gpuforest.backends.cuda.leaves import finish_trees
from gpuforest.backends.cuda.sources import C_NAMES, Variant
from gpuforest.backends.interface import Bags, Binned, Rules, Targets
from gpuforest.forest import Forest
from gpuforest.limits import MAX_ROWS

STAGES = (
    "planting",
    "features",
    "gathering",
    "splitting",
    "partitioning",
    "subtrees",
    "numbering",
    "leaves",
)
# These repeat constants of the kernels.
CANDIDATES_PER_GATHER = 8
SUBTREES_PER_BLOCK = 2
CELLS = 256

# Enough blocks to fill any card a few times over.
BLOCKS_TO_FILL = 4096


@dataclass(frozen=True)
class Tuning:
    """Where one kernel path gives way to the next. This changes the speed, never the forest."""

    subtree_rows: int = 32
    """One warp finishes the subtree of a node this small. At most 32."""
    small_rows: int = 1024
    """Up to here a node, or each of its candidates, gets one warp."""
    medium_rows: int = 16_384
    """Up to here it gets 256 threads; beyond, 1,024, and several blocks gather for it."""
    lone_leaf_rows: int = 16
    """One thread sums a leaf this small."""
    batch_trees: int = MAX_GRID_Y


def criterion_name(rules: Rules, targets: Targets) -> str:
    """The struct in criteria.cuh."""
    name = rules.criterion.title().replace("_", "")
    return f"Scaled{name}" if rules.classifies and not rules.sums_counts(targets) else name


class Grower:
    """The data of one fit on the device, from which batches of trees are grown."""

    def __init__(
        self,
        device: Device,
        binned: Binned,
        targets: Targets,
        bags: Bags,
        rules: Rules,
        tuning: Tuning,
    ) -> None:
        self.device, self.targets, self.bags = device, targets, bags
        self.rules, self.tuning = rules, tuning
        self.counts = rules.sums_counts(targets)
        variant = Variant(C_NAMES[binned.codes.dtype], criterion=criterion_name(rules, targets))
        self.kernels = device.kernels(*STAGES, variant=variant)

        rows = min(bags.rows, bags.draws)
        self.tree_stride = 32 * blocks_for(rows, 32)
        self.splits_per_tree = min(rows // rules.min_samples_leaf, 2 ** min(rules.max_depth, 31))
        outputs = targets.y.shape[1]
        self.amounts_per_row = 0 if self.counts else 1 if rules.classifies else 1 + outputs

        with device.stage("upload"):
            binned = upload_binned(device, binned)
            y = device.upload(targets.y)
            self.constants = dict(
                codes=binned.codes,
                pitch=binned.codes.shape[1],
                features=len(binned.bin_start) - 1,
                bin_start=device.upload(binned.bin_start),
                lower=binned.lower,
                upper=binned.upper,
                labels=y if rules.classifies else None,
                targets=None if rules.classifies else y,
                weights=device.upload(targets.weight),
                outputs=outputs,
                channels=targets.n_channels,
                **self._entropy_table(),
                max_features=rules.max_features,
                max_depth=min(rules.max_depth, rows),
                min_rows_to_split=min(rules.min_rows_to_split, rows + 1),
                min_samples_leaf=min(rules.min_samples_leaf, rows),
                extra_trees=rules.extra_trees,
                min_weight_fraction_leaf=rules.min_weight_fraction_leaf,
                min_impurity_decrease=rules.min_impurity_decrease,
                tree_stride=self.tree_stride,
                splits_per_tree=self.splits_per_tree,
            )

    def _entropy_table(self) -> dict[str, Any]:
        shift, size = 46 - self.bags.draws.bit_length(), self.bags.draws + 1
        table = None
        if self.counts and self.rules.criterion == "entropy":
            table = self.device.empty(size, "i8")
            self.kernels.map("tabulate_entropy", size, table, size, shift)
        return {"entropy_table": table, "entropy_shift": shift}

    def bytes_per_tree(self) -> int:
        """An estimate from above, except that only one leaf in four is taken to be mixed."""
        size_of, candidates = self.kernels.size_of, self.rules.max_features
        per_position = (
            2 * size_of("Entry")
            + candidates * self.constants["codes"].dtype.itemsize
            + 8 * self.amounts_per_row
        )
        # Two frontiers, each of four queues with room for both children of every node.
        per_open_node = 16 * size_of("Node") + candidates * size_of("Candidate")
        open_nodes = min(self.tree_stride // (self.tuning.subtree_rows + 1), self.splits_per_tree)
        per_split = size_of("Split") + 48 + self.targets.n_channels * (2 if self.counts else 8)
        return (
            self.tree_stride * per_position
            + (open_nodes + 1) * per_open_node
            + self.splits_per_tree * per_split
            + 2 * self.bags.rows
        )

    def trees_per_batch(self, trees: int) -> int:
        """As many as fit, in batches of even size."""
        fitting = int(0.9 * self.device.free_bytes()) // self.bytes_per_tree()
        most = max(1, min(fitting, MAX_ROWS // self.tree_stride, self.tuning.batch_trees))
        return blocks_for(trees, blocks_for(trees, most))

    def grow(self, trees: range, class_factors: np.ndarray | None) -> Forest:
        """A forest whose arrays, apart from `split_start`, are on the device."""
        device, kernels = self.device, self.kernels
        with device.stage("bagging"):
            fit = self._allocate(len(trees), class_factors)
            bag_rows = device.zeros(len(trees), "i4")
            grid = blocks_for(self.bags.rows, 256), len(trees)
            counts = count_draws(device, self.bags, trees)
            kernels.launch("collect_bags", grid, 256, fit, counts, self.bags.rows, bag_rows)
            del counts
            frontier: Struct | None = self._frontier(len(trees))
            roots = fit, self.bags.seed, trees.start, bag_rows, frontier
            kernels.launch("plant_roots", len(trees), 256, *roots)

        buffer = 0
        while frontier is not None:
            frontier = self._split_level(fit, frontier, buffer)
            buffer = 1 - buffer

        fit = kernels.struct("Fit", **fit.members | {"gathered": None, "amounts": None})
        return finish_trees(device, kernels, fit, bag_rows, self.tuning.lone_leaf_rows)

    def _allocate(self, trees: int, class_factors: np.ndarray | None) -> Struct:
        device, size_of = self.device, self.kernels.size_of
        positions = trees * self.tree_stride
        code = self.constants["codes"].dtype
        return self.kernels.struct(
            "Fit",
            **self.constants,
            class_factors=device.upload(class_factors),
            positions=positions,
            entries=device.empty((2, positions, size_of("Entry")), "u1"),
            gathered=device.empty((self.rules.max_features, positions), code),
            amounts=device.empty((self.amounts_per_row, positions), "u8"),
            bag_weights=device.empty(trees, "f8"),
            splits=device.empty((trees, self.splits_per_tree, size_of("Split")), "u1"),
            split_counts=device.zeros(trees, "i4"),
            middles=device.zeros(positions // 32, "u4"),
        )

    def _frontier(self, capacity: int) -> Struct:
        return self.kernels.struct(
            "Frontier",
            nodes=self.device.empty((4, capacity, self.kernels.size_of("Node")), "u1"),
            counts=self.device.zeros(4, "i4"),
            capacity=capacity,
            subtree_rows=self.tuning.subtree_rows,
            small_rows=self.tuning.small_rows,
            medium_rows=self.tuning.medium_rows,
        )

    def _split_level(self, fit: Struct, frontier: Struct, buffer: int) -> Struct | None:
        """Split every open node. Returns the next frontier, unless it is sure to be empty."""
        subtrees, small, medium, large = self.device.download(frontier["counts"]).tolist()
        queues = frontier["nodes"]
        following = self._frontier(2 * (small + medium + large)) if small + medium + large else None
        for queue, count, threads in (3, large, 1024), (2, medium, 256), (1, small, 32):
            if count:
                self._split_queue(fit, queues[queue, :count], buffer, threads, following)
        with self.device.stage("subtrees"):
            grid, threads = blocks_for(subtrees, SUBTREES_PER_BLOCK), 32 * SUBTREES_PER_BLOCK
            self.kernels.launch("grow_subtrees", grid, threads, fit, queues[0], subtrees, buffer)
        return following

    def _split_queue(
        self, fit: Struct, nodes: Any, buffer: int, threads: int, following: Struct | None
    ) -> None:
        device, kernels = self.device, self.kernels
        count, candidates = len(nodes), self.rules.max_features
        level = kernels.struct(
            "Level",
            nodes=nodes,
            scales=device.empty((count, kernels.size_of("Scale")), "u1"),
            candidates=device.empty((count, candidates, kernels.size_of("Candidate")), "u1"),
            buffer=buffer,
        )
        with device.stage("features"):
            kernels.launch("draw_candidates", count, threads, fit, level)
        with device.stage("gathering"):
            blocks = count * blocks_for(candidates, CANDIDATES_PER_GATHER)
            shares = 1
            if threads == 1024:
                shares = max(8, BLOCKS_TO_FILL // blocks)
                shares = min(shares, blocks_for(self.tree_stride, 256))
            kernels.launch("gather_codes", (blocks, shares), min(threads, 256), fit, level)
        with device.stage("splitting"):
            plane_bytes = CELLS * (4 if self.counts else 8)
            planes = self.targets.n_channels + (not self.counts) + (self.rules.min_samples_leaf > 1)
            # One-warp blocks need many neighbours on a multiprocessor, so each gets less.
            tile = min(planes, (8192 if threads == 32 else MAX_SHARED_BYTES) // plane_bytes)
            name = "find_cuts_by_warp" if threads == 32 else "find_cuts_by_block"
            shared = tile * plane_bytes
            kernels.launch(name, count * candidates, threads, fit, level, tile, shared=shared)
        with device.stage("partitioning"):
            kernels.launch("partition_rows", count, threads, fit, level, following)
