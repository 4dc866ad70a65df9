"""Seeded data, noisy so that trees grow deep, and real data from Parquet files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet
import scipy.sparse
from sklearn.datasets import make_classification, make_friedman1

FEWEST_ROWS = 200
MOST_TEST_ROWS = 100_000
WORDS_PER_ROW = 80


@dataclass(frozen=True)
class Dataset:
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    weights: np.ndarray | None = None

    @property
    def classifies(self) -> bool:
        return self.y.dtype.kind == "i"


@dataclass(frozen=True)
class Recipe:
    """How to make a data set. Cases with equal recipes share one."""

    maker: Callable[[Recipe], Dataset]
    rows: int
    """To train on."""
    features: int
    classes: int = 2
    """0 for regression."""
    path: Path | None = None

    def scaled(self, scale: float) -> Recipe:
        return replace(self, rows=max(round(self.rows * scale), min(self.rows, FEWEST_ROWS)))

    @property
    def all_rows(self) -> int:
        """With those held out."""
        return self.rows + min(self.rows, MOST_TEST_ROWS)

    def split(self, X: Any, y: np.ndarray) -> Dataset:
        return Dataset(X[: self.rows], y[: self.rows], X[self.rows :], y[self.rows :])


class OtherRows(np.random.RandomState):
    """Makes the draws of seed 0, except for the normal ones.

    In `make_classification` those place the rows within their clusters, and nothing else. So this
    gives new rows from the very distribution of seed 0, which another seed or size would not.
    """

    def __init__(self) -> None:
        super().__init__(0)
        self._other = np.random.default_rng(1)

    def standard_normal(self, size: Any = None) -> Any:
        super().standard_normal(size)
        return self._other.standard_normal(size)


def _clusters(rows: int, recipe: Recipe, random_state: Any) -> tuple[np.ndarray, np.ndarray]:
    X, y = make_classification(
        rows,
        recipe.features,
        n_informative=14,
        n_classes=recipe.classes,
        n_clusters_per_class=max(1, 16 // recipe.classes),
        flip_y=0.1,
        random_state=random_state,
    )
    return np.ascontiguousarray(X, np.float32), y


def headline(recipe: Recipe) -> Dataset:
    """Every row of one `make_classification` call to train on, and as many others to test on."""
    return Dataset(*_clusters(recipe.rows, recipe, 0), *_clusters(recipe.rows, recipe, OtherRows()))


def clusters(recipe: Recipe) -> Dataset:
    return recipe.split(*_clusters(recipe.all_rows, recipe, 0))


def weighted(recipe: Recipe) -> Dataset:
    return replace(clusters(recipe), weights=np.random.default_rng(0).lognormal(size=recipe.rows))


def sparse(recipe: Recipe) -> Dataset:
    """95% zeros, as CSR. The label is the sign of a noisy sum in which a few features dominate."""
    generator = np.random.default_rng(0)
    shape = recipe.all_rows, recipe.features
    X = scipy.sparse.random_array(
        shape, density=0.05, format="csr", dtype=np.float32, random_state=generator
    )
    signal = X @ (generator.normal(size=recipe.features) / np.arange(1, recipe.features + 1) ** 0.5)
    return recipe.split(X, _noisy_sign(signal, generator))


def text(recipe: Recipe) -> Dataset:
    """Weighted bags of words, as CSR. A word's frequency falls as one over its rank."""
    generator = np.random.default_rng(0)
    rows = np.arange(recipe.all_rows, dtype=np.int32).repeat(WORDS_PER_ROW)
    frequency = 1 / np.arange(1, recipe.features + 1)
    words = generator.choice(recipe.features, len(rows), p=frequency / frequency.sum())
    X = scipy.sparse.csr_array(
        (generator.random(len(rows), np.float32), (rows, words.astype(np.int32))),
        shape=(recipe.all_rows, recipe.features),
    )
    return recipe.split(X, _noisy_sign(X @ generator.normal(size=recipe.features), generator))


def _noisy_sign(signal: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    noisy = signal + generator.normal(scale=signal.std() / 2, size=len(signal))
    return (noisy > np.median(noisy)).astype(np.int64)


def mostly_zeros(recipe: Recipe) -> Dataset:
    """`sparse`, as dense arrays."""
    data = sparse(recipe)
    return replace(data, X=data.X.toarray(), X_test=data.X_test.toarray())


def regression(recipe: Recipe) -> Dataset:
    """Friedman's first function, with noise that grows along the last feature."""
    X, y = make_friedman1(recipe.all_rows, recipe.features, random_state=0)
    noise = np.random.default_rng(0).normal(scale=1 + 2 * X[:, -1])
    return recipe.split(X.astype(np.float32), y + noise)


def three_targets(recipe: Recipe) -> Dataset:
    data = regression(recipe)

    def widen(X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.column_stack([y, y * X[:, 5], 20 * X[:, 6] - y])

    return replace(data, y=widen(data.X, data.y), y_test=widen(data.X_test, data.y_test))


def parquet_recipe(path: Path) -> Recipe:
    """Four fifths of the file to train on. A floating-point `target` means regression."""
    if "target" not in (names := pyarrow.parquet.read_schema(path).names):
        raise ValueError(f"{path} has no column named 'target'.")
    target = pd.read_parquet(path, columns=["target"])["target"].dropna()
    classes = 0 if pd.api.types.is_float_dtype(target) else target.nunique()
    return Recipe(_from_parquet, len(target) * 4 // 5, len(names) - 1, classes, path)


def _from_parquet(recipe: Recipe) -> Dataset:
    """Shuffled, and with categories as their codes, so that every library gets the same array."""
    table = pd.read_parquet(recipe.path).dropna(subset="target").sample(frac=1, random_state=0)
    table = table.head(recipe.all_rows)
    target = table.pop("target")
    X = np.column_stack([_numbers(column) for _, column in table.items()]).astype(np.float32)
    y = _codes(target) if recipe.classes else target.to_numpy(np.float64)
    return recipe.split(X, y)


def _numbers(column: pd.Series) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    return np.where(column.isna(), np.nan, _codes(column))


def _codes(column: pd.Series) -> np.ndarray:
    return pd.factorize(column, sort=True)[0]
