"""The parameters that all four estimators share: their defaults, limits and meanings."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions

from gpuforest import limits
from gpuforest.backends.interface import Bags, Criterion, Rules

NEEDS_BOOTSTRAP = "Out of bag estimation only available if bootstrap=True."
SYNONYMS = {"log_loss": "entropy", "friedman_mse": "squared_error"}


def _at_least(kind: type, low: float) -> Interval:
    return Interval(kind, low, None, closed="left")


@dataclass(eq=False, repr=False)
class ForestParameters(BaseEstimator):
    """Described in `documentation.py`. Subclasses give their own defaults to some.

    Estimators are dataclasses because that writes the explicit `__init__` scikit-learn needs.
    """

    n_estimators: int = 100
    _: KW_ONLY
    criterion: str = "squared_error"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: float | str | None = 1.0
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    bootstrap: bool = True
    oob_score: Any = False
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0
    warm_start: bool = False
    ccp_alpha: float = 0.0
    max_samples: float | None = None
    monotonic_cst: Any = None
    max_bins: int = limits.MAX_BINS
    categorical_features: Any = None
    device: str = "auto"

    _extra_trees: ClassVar[bool] = False
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_estimators": [Interval(Integral, 1, limits.MAX_TREES, closed="both")],
        "max_depth": [_at_least(Integral, 1), None],
        "min_samples_split": [_at_least(Integral, 2), Interval(RealNotInt, 0, 1, closed="right")],
        "min_samples_leaf": [_at_least(Integral, 1), Interval(RealNotInt, 0, 1, closed="neither")],
        "min_weight_fraction_leaf": [Interval(Real, 0, 0.5, closed="both")],
        "max_features": [
            _at_least(Integral, 1),
            Interval(RealNotInt, 0, 1, closed="right"),
            StrOptions({"sqrt", "log2"}),
            None,
        ],
        "max_leaf_nodes": [_at_least(Integral, 2), None],
        "min_impurity_decrease": [_at_least(Real, 0)],
        "bootstrap": ["boolean"],
        "oob_score": ["boolean", callable],
        "n_jobs": [_at_least(Integral, 1), Interval(Integral, None, -1, closed="right"), None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
        "warm_start": ["boolean"],
        "ccp_alpha": [_at_least(Real, 0)],
        "max_samples": [
            _at_least(Integral, 1),
            Interval(RealNotInt, 0, None, closed="neither"),
            None,
        ],
        "monotonic_cst": ["array-like", None],
        "max_bins": [Interval(Integral, 2, limits.MAX_BINS, closed="both")],
        "categorical_features": ["array-like", None],
        "device": [str],
    }

    def _check_parameters(self) -> None:
        if isinstance(self.criterion, str) and self.criterion == "absolute_error":
            raise ValueError("criterion='absolute_error' is not supported by gpuforest.")
        self._validate_params()
        if self.monotonic_cst is not None:
            raise ValueError("monotonic_cst is not supported by gpuforest.")
        if not self.bootstrap and self.max_samples is not None:
            raise ValueError("max_samples cannot be set if bootstrap=False.")
        if not self.bootstrap and self.oob_score:
            raise ValueError(NEEDS_BOOTSTRAP)

    def _criterion(self) -> Criterion:
        return SYNONYMS.get(self.criterion, self.criterion)  # type: ignore[return-value]

    def _shared_class_weight(self) -> Any:
        """The class weights that are the same in every tree."""
        return None

    def _bags(self, seed: int, rows: int) -> Bags:
        asked = rows if self.max_samples is None else self.max_samples
        draws = asked if isinstance(asked, Integral) else asked * rows
        most = min(limits.MAX_ROWS, limits.MAX_DRAWS_PER_ROW * rows)
        limits.check(f"max_samples, for {rows:,} rows,", draws, most)
        return Bags(seed, rows, max(1, int(draws)), bool(self.bootstrap))

    def _rules(self, rows: int, n_features: int) -> Rules:
        """Counts are capped where larger ones would mean the same, so that they fit in int32."""
        if self.max_features is None:
            max_features = n_features
        elif isinstance(self.max_features, str):
            root = math.sqrt if self.max_features == "sqrt" else math.log2
            max_features = int(root(n_features))
        else:
            max_features = _count(self.max_features, n_features)
        max_depth = min(self.max_depth or Rules.max_depth, Rules.max_depth)
        if self.max_leaf_nodes is not None:
            max_depth = min(max_depth, self.max_leaf_nodes - 1)
        return Rules(
            criterion=self._criterion(),
            max_features=min(max(1, max_features), n_features),
            max_depth=int(max_depth),
            min_samples_split=min(
                max(2, _count(self.min_samples_split, rows, math.ceil)), rows + 1
            ),
            min_samples_leaf=min(_count(self.min_samples_leaf, rows, math.ceil), rows // 2 + 1),
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            extra_trees=self._extra_trees,
        )


def _count(value: float, total: int, rounding: Any = math.floor) -> int:
    """An integer is a count, and a float is a share of the total."""
    return int(value if isinstance(value, Integral) else rounding(value * total))
