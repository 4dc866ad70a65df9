"""The stages of the CUDA back end, put together."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda.bagging import count_classes
from gpuforest.backends.cuda.binning import bin_matrix
from gpuforest.backends.cuda.device import Device
from gpuforest.backends.cuda.growing import Grower, Tuning
from gpuforest.backends.cuda.neighbours import CudaLeafIndex
from gpuforest.backends.cuda.pieces import in_pieces
from gpuforest.backends.cuda.predicting import CudaTrees, download_forest
from gpuforest.backends.interface import (
    Bags,
    Binned,
    LeafIndex,
    Progress,
    Rules,
    Targets,
    Trees,
    silent,
)
from gpuforest.forest import Forest
from gpuforest.inputs.matrix import Matrix


@dataclass
class CudaBackend:
    """The `Backend` on one card."""

    device: Device
    tuning: Tuning = field(default_factory=Tuning)
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = f"cuda:{self.device.index}"

    def bin(self, X: Matrix, max_bins: int) -> Binned:
        with self.device.active():
            return bin_matrix(self.device, X, max_bins)

    def count_classes(self, targets: Targets, bags: Bags, trees: range) -> NDArray[np.int64]:
        device = self.device
        with device.active(), device.stage("bagging"):
            labels = device.upload(targets.y)
            counts = count_classes(device, bags, trees, labels, targets.n_channels)
            return device.download(counts).astype(np.int64)

    def grow(
        self,
        binned: Binned,
        targets: Targets,
        bags: Bags,
        rules: Rules,
        trees: range,
        progress: Progress = silent,
    ) -> CudaTrees:
        with self.device.active():
            forest = self._grow(binned, targets, bags, rules, trees, progress)
            self.device.synchronize()  # The forest may next be read on another stream.
        return self.load(forest)

    def _grow(
        self,
        binned: Binned,
        targets: Targets,
        bags: Bags,
        rules: Rules,
        trees: range,
        progress: Progress,
    ) -> Forest:
        grower = Grower(self.device, binned, targets, bags, rules, self.tuning)

        def grow_batch(batch: range) -> Forest:
            factors = targets.class_factors
            if factors is not None:
                factors = factors[batch.start - trees.start : batch.stop - trees.start]
            part = grower.grow(batch, factors)
            progress(len(batch))
            # Memory is short if there are several batches, so each makes way for the next.
            return part if batch == trees else download_forest(self.device, part)

        needs = "Growing one tree", grower.bytes_per_tree(), grower.trees_per_batch(len(trees))
        return Forest.concatenate(list(in_pieces(self.device, trees, grow_batch, *needs)))

    def load(self, forest: Forest) -> CudaTrees:
        return CudaTrees(self.device, forest)

    def index(self, trees: Trees, leaves: Any, ranks: Any = None, weight: Any = None) -> LeafIndex:
        assert isinstance(trees, CudaTrees)
        return CudaLeafIndex(trees, leaves, ranks, weight)
