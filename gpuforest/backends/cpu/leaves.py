"""What the leaves keep.

Twin: kernels/leaves.cu
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.logarithm import LN_2, x_log2_x
from gpuforest.backends.cpu.rectangles import Block, Samples, similar_sizes
from gpuforest.backends.cpu.summands import Observations, Weights, exponent, scaled_amounts
from gpuforest.backends.interface import Rules, Targets

ROWS_PER_BLOCK = 1 << 15


@dataclass(frozen=True, eq=False)
class LeafMaker:
    """Turns runs of samples into the leaf arrays of a `Forest`."""

    observations: Observations
    targets: Targets
    rules: Rules
    check: Callable[[], object]

    def arrays(
        self, samples: Samples, start: NDArray[np.int64], tree: NDArray[np.int64]
    ) -> dict[str, np.ndarray]:
        """The arrays, by field name, of the leaves that begin at these ascending positions."""
        size = np.diff(start, append=len(samples.packed))
        classifies, channels = self.rules.classifies, self.targets.n_channels
        leaf_weight = np.empty(len(start), np.float64 if self.targets.weighted else np.int32)
        leaf_class = np.full(len(start) if classifies else 0, -1, np.int32)
        leaf_impurity = np.empty(0 if classifies else len(start))
        valued, values = [], []
        for leaves, _ in similar_sizes(size, lambda _: 1, ROWS_PER_BLOCK, ROWS_PER_BLOCK):
            self.check()
            block = Block(samples, start[leaves], size[leaves], 1)
            y = self.observations.y(block.rows)
            weights = self.observations.weights(block, y, tree[leaves])
            weight = block.counts * weights.unit
            total = weight.sum(axis=0)
            leaf_weight[leaves] = np.ldexp(total, -weights.scale)
            if classifies:
                mixed = (y[0] != y[0][0]).any(axis=0) | (len(y) > 1)
                leaf_class[leaves[~mixed]] = y[0][0, ~mixed]
                sums = sum(
                    _class_sums(labels[:, mixed], weight[:, mixed], channels) for labels in y
                )
                valued.append(leaves[mixed])
                values.append(sums / total[mixed, None])
            else:
                outputs = [self._mean_and_impurity(block, weights, total, column) for column in y]
                leaf_impurity[leaves] = sum(impurity for _, impurity in outputs) / len(y)
                valued.append(leaves)
                values.append(np.stack([mean for mean, _ in outputs], axis=1))

        value_row = np.cumsum(leaf_class < 0) - 1 if classifies else np.arange(len(start))
        ordered = np.empty((value_row[-1] + 1, channels))
        for leaves, rows in zip(valued, values, strict=True):
            ordered[value_row[leaves]] = rows
        leaf_class[leaf_class < 0] = ~np.arange(len(ordered) if classifies else 0)
        return {
            "leaf_rows": size.astype(np.int32),
            "leaf_weight": leaf_weight,
            "leaf_class": leaf_class,
            "leaf_impurity": leaf_impurity,
            "values": ordered,
        }

    def _mean_and_impurity(
        self, block: Block, weights: Weights, total: np.ndarray, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        def average(values: np.ndarray) -> np.ndarray:
            return scaled_amounts(block, weights, values).sum(axis=0) / total

        smallest, largest = y.min(axis=0), y.max(axis=0)
        scale = -exponent(largest - smallest)
        scaled = np.ldexp(y - smallest, scale)
        scaled_mean = average(scaled)
        mean = smallest + np.ldexp(scaled_mean, -scale)
        if self.rules.criterion != "poisson":
            variance = average(scaled * scaled) - scaled_mean * scaled_mean
            return mean, np.ldexp(np.maximum(0, variance), -2 * scale)
        scale = -exponent(largest)
        excess = average(x_log2_x(np.ldexp(y, scale))) - x_log2_x(np.ldexp(mean, scale))
        deviance = np.ldexp(np.maximum(0, excess) * LN_2, -scale)
        return mean, np.where(smallest == largest, 0, deviance)


def _class_sums(labels: np.ndarray, weight: np.ndarray, channels: int) -> np.ndarray:
    """(leaves, channels) sums of (rows, leaves) weights."""
    leaves = labels.shape[1]
    index = np.arange(leaves) * channels + labels
    return np.bincount(index.ravel(), weight.ravel(), leaves * channels).reshape(leaves, channels)
