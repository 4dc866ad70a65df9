"""What is measured, most important first."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import datasets, features
from bench.datasets import Recipe, clusters
from bench.fitting import Result, Trial, first_use, fit_and_predict
from bench.libraries import (
    CUML,
    INTELEX,
    QUANTILE_FOREST,
    SCIKIT_LEARN,
    XGBOOST,
    XGBOOST_CUDA,
)

CPU_PEERS = (SCIKIT_LEARN, INTELEX, XGBOOST)
PEERS = (SCIKIT_LEARN, CUML, XGBOOST_CUDA, INTELEX, XGBOOST)

REAL_DATA_CELLS = 4_000_000
"""Rows x features tried x trees, which scikit-learn fits in a second or two on two cores."""


@dataclass(frozen=True)
class Case:
    name: str
    recipe: Recipe
    cpu_trees: int
    """What the CPU preset has time for. Even, so that two threads share the trees equally."""
    trees: int = 100
    depth: int | None = None
    task: Callable[[Trial], Result] = fit_and_predict
    estimator: str = "RandomForest"
    peers: tuple[str, ...] = PEERS
    too_slow: tuple[str, ...] = ()
    """Peers that run only when they are asked for by name."""
    devices: tuple[str, ...] = ("cpu", "cuda")
    least_repeats: int = 0
    """Of gpuforest's calls, where a target rests on a small difference between them."""

    @property
    def class_name(self) -> str:
        return self.estimator + ("Classifier" if self.recipe.classes else "Regressor")


HEADLINE = Recipe(datasets.headline, 1_000_000, 28)
TENTH = Recipe(clusters, 100_000, 28)
MODEST = Recipe(clusters, 20_000, 28)
SMALL = Recipe(clusters, 2_000, 20)
REGRESSION = Recipe(datasets.regression, 50_000, 20, classes=0)
SMALL_REGRESSION = Recipe(datasets.regression, 20_000, 10, classes=0)
ALONE: tuple[str, ...] = ()
BESIDE_SCIKIT_LEARN = (SCIKIT_LEARN,)

SHAPES = [
    Case("headline", HEADLINE, 100, depth=16),
    Case("unlimited-depth", HEADLINE, 2, too_slow=(XGBOOST,)),
    Case("medium", Recipe(clusters, 20_000, 128), 12),
    Case("wide-1m", Recipe(clusters, 1_000_000, 220), 2, depth=16, too_slow=(INTELEX, XGBOOST)),
    Case("tall-10m", Recipe(clusters, 10_000_000, 28), 2, depth=16, too_slow=CPU_PEERS),
    Case("importance", HEADLINE, 2, depth=16, task=features.importance, peers=ALONE),
    Case("first-use", SMALL, 100, task=first_use, peers=ALONE, devices=("cuda",)),
    Case("small", SMALL, 100),
    Case("wide-2000", Recipe(clusters, 20_000, 2_000), 8, too_slow=(XGBOOST,)),
    Case("100-classes", Recipe(clusters, 50_000, 28, classes=100), 4),
    Case("mostly-zeros", Recipe(datasets.mostly_zeros, 50_000, 200), 6, too_slow=(XGBOOST,)),
    Case("regression", REGRESSION, 4, too_slow=(XGBOOST,)),
    Case("shallow", MODEST, 100, trees=1_000, depth=4),
    Case("one-tree", TENTH, 1, trees=1),
]

VARIANTS = [
    Case("weights", Recipe(datasets.weighted, 20_000, 28), 20, peers=BESIDE_SCIKIT_LEARN),
    Case("extra-trees", MODEST, 50, estimator="ExtraTrees", peers=(SCIKIT_LEARN, INTELEX)),
    Case(
        "multi-output",
        Recipe(datasets.three_targets, 20_000, 10, classes=0),
        12,
        peers=BESIDE_SCIKIT_LEARN,
    ),
    Case("sparse", Recipe(datasets.sparse, 20_000, 1_000), 8, peers=BESIDE_SCIKIT_LEARN),
    Case("text", Recipe(datasets.text, 10_000, 30_000), 20, peers=BESIDE_SCIKIT_LEARN),
]

FEATURES = [
    Case("out-of-bag", MODEST, 30, task=features.out_of_bag, peers=ALONE, least_repeats=3),
    Case(
        "importance-200",
        Recipe(clusters, 10_000, 200),
        20,
        task=features.importance,
        peers=BESIDE_SCIKIT_LEARN,
    ),
    Case("containers", MODEST, 10, task=features.containers, peers=ALONE, least_repeats=5),
    Case("save-classifier", MODEST, 50, task=features.saving, peers=BESIDE_SCIKIT_LEARN),
    Case("save-regressor", SMALL_REGRESSION, 20, task=features.saving, peers=BESIDE_SCIKIT_LEARN),
    *(
        Case(
            name,
            Recipe(datasets.regression, rows, 10, classes=0),
            cpu_trees,
            task=features.quantiles,
            estimator="RandomForestQuantile",
            peers=(QUANTILE_FOREST,),
        )
        for name, rows, cpu_trees in [("quantiles-20k", 20_000, 20), ("quantiles-200k", 200_000, 4)]
    ),
    Case("proximities", MODEST, 30, task=features.proximities, peers=ALONE),
]

CPU_ONLY = ("cpu",)
SCALING = [
    Case(
        "threads", TENTH, 24, task=features.threads, peers=ALONE, devices=CPU_ONLY, least_repeats=2
    ),
    Case("rows-100k", TENTH, 2, depth=16, peers=ALONE, devices=CPU_ONLY),
    Case("rows-1m", HEADLINE, 2, depth=16, peers=ALONE, devices=CPU_ONLY),
    # Both have enough trees to fill every batch, and are shallow so that the forest is small.
    Case("trees-40", TENTH, 40, trees=40, depth=4, peers=ALONE, devices=CPU_ONLY),
    Case("trees-160", TENTH, 160, trees=160, depth=4, peers=ALONE, devices=CPU_ONLY),
    Case("dask", TENTH, 24, task=features.dask_workers, peers=ALONE, devices=CPU_ONLY),
]


def all_cases(data: Path | None = None) -> list[Case]:
    """The generated cases, and one for each Parquet file in the folder `data`."""
    files = sorted(data.glob("*.parquet")) if data else []
    if data and not files:
        raise ValueError(f"{data} holds no .parquet file.")
    return [*SHAPES, *map(_real_case, files), *VARIANTS, *FEATURES, *SCALING]


def _real_case(path: Path) -> Case:
    recipe = datasets.parquet_recipe(path)
    tried = math.isqrt(recipe.features) if recipe.classes else recipe.features
    pairs = REAL_DATA_CELLS // (2 * recipe.rows * tried)
    too_slow = () if pairs else (XGBOOST,)
    return Case(f"real-{path.stem}", recipe, min(max(2 * pairs, 4), 100), too_slow=too_slow)
