"""gpuforest and its peers, each built from the same settings."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from bench.datasets import Dataset

OURS = "gpuforest"
SCIKIT_LEARN = "scikit-learn"
INTELEX = "scikit-learn-intelex"
XGBOOST = "XGBoost"
XGBOOST_CUDA = "XGBoost-CUDA"
CUML = "cuML"
QUANTILE_FOREST = "quantile-forest"

DISTINCT_SHARE = 1 - 1 / math.e
"""Of the rows, in a bootstrap sample."""


@dataclass(frozen=True)
class Settings:
    estimator: str
    """The name of the class."""
    trees: int
    depth: int | None
    threads: int
    device: str

    @property
    def shared(self) -> dict[str, Any]:
        """The parameters that all but XGBoost spell as scikit-learn does."""
        return {
            "n_estimators": self.trees,
            "max_depth": self.depth,
            "max_features": "sqrt" if self.estimator.endswith("Classifier") else 1.0,
            "random_state": 0,
        }


Builder = Callable[[Any, Settings, Dataset], Any]
"""From the library's module, to an unfitted model."""


def _gpuforest(module: Any, settings: Settings, data: Dataset) -> Any:
    estimator = getattr(module, settings.estimator)
    return estimator(**settings.shared, n_jobs=settings.threads, device=settings.device)


def _like_scikit_learn(module: Any, settings: Settings, data: Dataset) -> Any:
    return getattr(module, settings.estimator)(**settings.shared, n_jobs=settings.threads)


def _cuml(module: Any, settings: Settings, data: Dataset) -> Any:
    return getattr(module, settings.estimator)(**settings.shared, output_type="numpy")


def _xgboost(module: Any, settings: Settings, data: Dataset) -> Any:
    """One round of `num_parallel_tree` trees, each on as many distinct rows as a bag holds."""
    rows, features = data.X.shape
    estimator = module.XGBRFClassifier if data.classifies else module.XGBRFRegressor
    # XGBoost rounds the number of features down.
    share = min(1, (math.isqrt(features) + 0.5) / features) if data.classifies else 1
    return estimator(
        n_estimators=settings.trees,
        max_depth=settings.depth or 0,
        max_leaves=0 if settings.depth else rows,  # On a GPU it insists on one limit or the other.
        subsample=DISTINCT_SHARE,
        colsample_bynode=share,
        min_child_weight=0,
        tree_method="hist",
        device=settings.device,
        n_jobs=settings.threads,
        random_state=0,
    )


def _missing_values(data: Dataset) -> str | None:
    return "does not handle missing values itself" if np.isnan(data.X.min()) else None


def _many_classes(data: Dataset) -> str | None:
    return "grows a forest for each class" if data.classifies and data.y.max() > 1 else None


@dataclass(frozen=True)
class Library:
    name: str
    module: str
    build: Builder
    needs_gpu: bool = False
    objection: Callable[[Dataset], str | None] = lambda data: None
    """Why a run on this data would not be a like-for-like comparison."""

    def is_installed(self) -> bool:
        if find_spec(self.module.partition(".")[0]) is None:
            return False
        # A build of XGBoost without CUDA accepts device="cuda", and runs on the CPU.
        return self.name != XGBOOST_CUDA or import_module(self.module).build_info()["USE_CUDA"]

    def model(self, settings: Settings, data: Dataset) -> Any:
        return self.build(import_module(self.module), settings, data)


LIBRARIES = {
    library.name: library
    for library in (
        Library(OURS, "gpuforest", _gpuforest),
        Library(SCIKIT_LEARN, "sklearn.ensemble", _like_scikit_learn),
        Library(CUML, "cuml.ensemble", _cuml, needs_gpu=True, objection=_missing_values),
        Library(XGBOOST_CUDA, "xgboost", _xgboost, needs_gpu=True, objection=_many_classes),
        Library(INTELEX, "sklearnex.ensemble", _like_scikit_learn, objection=_missing_values),
        Library(XGBOOST, "xgboost", _xgboost, objection=_many_classes),
        Library(QUANTILE_FOREST, "quantile_forest", _like_scikit_learn),
    )
}
