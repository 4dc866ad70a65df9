"""Launch the kernels that draw the bags."""

from __future__ import annotations

from typing import Any

from gpuforest.backends.cuda.device import Device
from gpuforest.backends.cuda.kernels import MAX_GRID_Y, blocks_for
from gpuforest.backends.interface import Bags

DRAWS_PER_BLOCK = 256 * 16


def count_draws(device: Device, bags: Bags, trees: range) -> Any:
    """How often each tree draws each row, tree after tree."""
    pairs = device.zeros(blocks_for(len(trees) * bags.rows, 2), "u4")
    _draw(device, "count_draws", bags, trees, pairs)
    return pairs.view("u2")


def mark_bags(device: Device, bags: Bags, trees: range, rows: range) -> Any:
    """(trees, words) a bit for each of these rows: is it in the tree's bag?"""
    in_bag = device.zeros((len(trees), blocks_for(len(rows), 32)), "u4")
    _draw(device, "mark_bags", bags, trees, rows.start, len(rows), in_bag)
    return in_bag


def count_classes(device: Device, bags: Bags, trees: range, labels: Any, channels: int) -> Any:
    """(trees, channels) draws of each class."""
    counts = device.zeros((len(trees), channels), "i4")
    _draw(device, "count_classes", bags, trees, labels, labels.shape[1], channels, counts)
    return counts


def _draw(device: Device, kernel: str, bags: Bags, trees: range, *arguments: Any) -> None:
    kernels = device.kernels("bagging")
    struct = kernels.struct(
        "Bags",
        seed=bags.seed,
        first_tree=trees.start,
        trees=len(trees),
        rows=bags.rows,
        draws=bags.draws,
        bootstrap=bags.bootstrap,
    )
    grid = blocks_for(bags.draws, DRAWS_PER_BLOCK), min(len(trees), MAX_GRID_Y)
    kernels.launch(kernel, grid, 256, struct, *arguments)
