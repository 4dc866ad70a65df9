"""The stages of the NumPy back end, put together."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import isqrt
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from numpy.typing import NDArray

from gpuforest.backends.cpu.bagging import bag_counts
from gpuforest.backends.cpu.binning import bin_matrix
from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.criteria import make_criterion
from gpuforest.backends.cpu.features import FeatureDraws
from gpuforest.backends.cpu.growing import Batch
from gpuforest.backends.cpu.leaves import LeafMaker
from gpuforest.backends.cpu.marks import Marks, entries_if_few
from gpuforest.backends.cpu.neighbours import CpuLeafIndex
from gpuforest.backends.cpu.predicting import CpuTrees
from gpuforest.backends.cpu.splitting import Splitter
from gpuforest.backends.cpu.summands import Observations
from gpuforest.backends.cpu.workers import Workers, carry_on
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

# glibc reuses freed blocks only up to the largest size that it has seen freed, at most 32 MiB.
# Showing it one spares the temporaries of some megabytes from being faulted in again and again.
np.empty(31 << 20, np.uint8)

CELLS_WORTH_A_JOB = 1 << 19
# Bagging and partitioning a row cost about as much as searching this many of its cells.
CELLS_PER_ROW = 2
# A search of the nonzeros alone reads fewer cells and needs more levels, so its calls are shorter.
SPARSE_DISCOUNT = 5


@dataclass
class CpuBackend:
    """The `Backend` on NumPy. Its settings change the speed, never the forest."""

    threads: int
    batch_rows: int = 1 << 21
    """A thread grows as many trees at once as have about this many rows between them."""
    block_cells: int = 1 << 21
    """How many pairs of a row and a candidate feature are searched at once."""
    sorted_rows: int = 256
    """Nodes of up to this many rows are sorted; larger ones are histogrammed."""
    name: str = "cpu"

    def bin(self, X: Matrix, max_bins: int) -> Binned:
        return bin_matrix(X, max_bins, self.threads)

    def count_classes(self, targets: Targets, bags: Bags, trees: range) -> NDArray[np.int64]:
        def count(tree: int) -> np.ndarray:
            draws = np.repeat(bag_counts(bags, tree), targets.y.shape[1])
            return np.bincount(targets.y.ravel(), draws, targets.n_channels)

        with Workers(self.threads) as workers:
            return np.array(list(workers.map(count, list(trees))), dtype=np.int64)

    def grow(
        self,
        binned: Binned,
        targets: Targets,
        bags: Bags,
        rules: Rules,
        trees: range,
        progress: Progress = silent,
    ) -> CpuTrees:
        observations = Observations(targets, rules.classifies)
        criterion = make_criterion(rules, targets, bags, observations)
        codes = Codes(binned)
        entries = entries_if_few(codes, rules)
        often_constant = np.mean(codes.usual_share > 0.5) > 0.1
        marks = Marks(codes, entries) if often_constant else None
        draws = FeatureDraws(codes, rules.max_features, marks)
        # As with scikit-learn's forests, `joblib.parallel_config` can swap threads for processes.
        on_threads = getattr(get_active_backend(prefer="threads")[0], "uses_threads", False)
        cells = len(trees) * min(bags.rows, bags.draws) * (rules.max_features + CELLS_PER_ROW)
        jobs = self._jobs(cells if entries is None else cells // SPARSE_DISCOUNT, on_threads)
        jobs = min(jobs, len(trees))
        batches, parts = self._batches(trees, bags, jobs), []
        with Workers(jobs) as workers:
            check = workers.check if on_threads else carry_on
            splitter = Splitter(
                codes,
                entries,
                draws,
                criterion,
                rules,
                check,
                self.block_cells,
                self.sorted_rows,
                outputs=targets.y.shape[1],
            )
            leaf_maker = LeafMaker(observations, targets, rules, check)
            task = partial(_grow_batch, splitter, leaf_maker, bags, trees.start)
            for part in workers.map(task, batches) if on_threads else _farm(task, batches, jobs):
                parts.append(part)
                progress(part.n_trees)
        return self.load(Forest.concatenate(parts))

    def load(self, forest: Forest) -> CpuTrees:
        return CpuTrees(forest, self.threads)

    def index(self, trees: Trees, leaves: Any, ranks: Any = None, weight: Any = None) -> LeafIndex:
        return CpuLeafIndex(trees, leaves, ranks, weight, self.threads)

    def _jobs(self, cells: int, on_threads: bool) -> int:
        """How many threads or processes have enough to do."""
        worthwhile = cells // CELLS_WORTH_A_JOB
        if on_threads:
            # Threads divide the work on arrays, but each batch repeats the same calls under the
            # GIL. A time of `work / threads + calls * threads` is least at the square root.
            worthwhile = isqrt(worthwhile)
        return max(1, min(self.threads, worthwhile))

    def _batches(self, trees: range, bags: Bags, jobs: int) -> list[range]:
        """Batches of even size, the same number for every job."""
        most = max(1, self.batch_rows // min(bags.rows, bags.draws))
        count = min(len(trees), -(-len(trees) // (most * jobs)) * jobs)
        bounds = [len(trees) * batch // count for batch in range(count + 1)]
        return [trees[start:stop] for start, stop in pairwise(bounds)]


def _grow_batch(
    splitter: Splitter, leaf_maker: LeafMaker, bags: Bags, first: int, trees: range
) -> Forest:
    # Cuts with an empty side are scored with the rest, and struck out afterwards.
    with np.errstate(all="ignore"):
        return Batch(splitter, leaf_maker.observations, bags, trees, first).grow(leaf_maker)


def _farm(task: Callable[[range], Forest], batches: list[range], jobs: int) -> Iterable[Forest]:
    streams = get_active_backend()[0].supports_return_generator
    return Parallel(jobs, return_as="generator" if streams else "list")(map(delayed(task), batches))
