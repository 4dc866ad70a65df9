"""What a fit learns about the columns of X, and how it turns any later X into a `Matrix`."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from gpuforest.inputs import text
from gpuforest.inputs.categories import MAX_RANKED_LEVELS, Categories, CategoryLearner
from gpuforest.inputs.columns import Column, Levels, Values, as_levels
from gpuforest.inputs.containers import Source
from gpuforest.inputs.gpu import beside, computing_on, is_on_gpu
from gpuforest.inputs.matrix import Matrix
from gpuforest.inputs.scales import PLAIN, Scale, has_long_integers, learn_scale

Encoding = Scale | Categories

NAMES_SHOWN = 5
# On one core, gathering a large table's columns would take a good part of a fit on a GPU.
MIN_CELLS_FOR_THREADS = 1 << 22


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns that a forest was fitted on. Each is one feature."""

    n_features: int
    labels: tuple[str, ...] | None = None
    """The column labels as text, if X was a table."""
    named: bool = False
    """Whether those labels were strings, which scikit-learn calls feature names."""
    encodings: Mapping[int, Encoding] = field(default_factory=dict)
    """By position, for the columns that are not plain numbers."""

    def check(self, source: Source, estimator: str) -> None:
        """Refuse columns that are not those of the fit."""
        if self.named and not _is_named(source):
            warnings.warn(
                f"X does not have valid feature names, but {estimator} was fitted with feature "
                "names",
                stacklevel=2,
            )
        elif _is_named(source) and not self.named:
            warnings.warn(
                f"X has feature names, but {estimator} was fitted without feature names",
                stacklevel=2,
            )
        if self.labels is not None and source.labels is not None:
            labels = tuple(map(str, source.labels))
            # 0, 1, 2, ... are what a table has when nobody has labelled it.
            chosen = not (_are_positions(labels) or _are_positions(self.labels))
            comparable = self.named == _is_named(source) and (self.named or chosen)
            if labels != self.labels and (comparable or set(labels) == set(self.labels)):
                raise ValueError(_describe_mismatch(self.labels, labels))
        if source.shape[1] != self.n_features:
            raise ValueError(
                f"X has {source.shape[1]} features, but {estimator} is expecting "
                f"{self.n_features} features as input."
            )

    def encode(self, source: Source, learner: CategoryLearner | None = None) -> Matrix:
        """X as numbers; plain numeric arrays pass through untouched.

        With a `learner`, X is the training data, and its categories are cross-fitted again.
        """
        columns = {}
        for index in self.encodings if source.is_numeric else range(self.n_features):
            with _naming(source, index):
                encoding, column = self.encodings.get(index, PLAIN), source.column(index)
                if learner is not None and isinstance(encoding, Categories):
                    columns[index] = learner.learn(as_levels(column))[1]
                else:
                    columns[index] = encoding.encode(column)
        return Matrix(_assemble(source, columns), None if learner is None else learner.kept)


def learn_schema(
    source: Source, categorical: Collection[int], learner: CategoryLearner
) -> tuple[Schema, Matrix]:
    """The schema of a training X, and that X with its categories cross-fitted."""
    n_features = source.shape[1]
    plain = source.is_numeric and not has_long_integers(source.data)
    encodings: dict[int, Encoding] = {}
    columns = {}
    for index in sorted(categorical) if plain else range(n_features):
        with _naming(source, index):
            column = source.column(index)
            if index not in categorical:
                column = _read_text(column, source.describe(index))
            encoding: Encoding
            if index in categorical or isinstance(column, Levels):
                encoding, values = learner.learn(as_levels(column))
            else:
                encoding = learn_scale(column)
                values = encoding.encode(column)
        if encoding != PLAIN:
            encodings[index] = encoding
        if encoding != PLAIN or not source.is_numeric:
            columns[index] = values
    labels = None if source.labels is None else tuple(map(str, source.labels))
    schema = Schema(n_features, labels, _is_named(source), encodings)
    return schema, Matrix(_assemble(source, columns), learner.kept)


def marked_columns(categorical_features: Any, source: Source) -> set[int]:
    """The positions meant by a list of positions, a list of names or a mask."""
    if categorical_features is None:
        return set()
    if isinstance(categorical_features, Set):
        categorical_features = list(categorical_features)
    marks = np.asarray(categorical_features, dtype=object).ravel().tolist()
    n_features = source.shape[1]
    if marks and all(isinstance(mark, bool | np.bool_) for mark in marks):
        if len(marks) != n_features:
            raise ValueError(
                f"categorical_features is a mask of {len(marks)} entries, but X has {n_features} "
                "features."
            )
        return set(np.flatnonzero(marks).tolist())
    positions = set()
    for mark in marks:
        if isinstance(mark, str) and source.labels is not None and mark in source.labels:
            positions.add(source.labels.index(mark))
        elif isinstance(mark, int | np.integer) and 0 <= mark < n_features:
            positions.add(int(mark))
        else:
            raise ValueError(
                f"categorical_features holds {mark!r}, which is neither the name nor the position "
                f"of one of the {n_features} columns of X."
            )
    return positions


def _read_text(column: Column, description: str) -> Column:
    """Text as the amounts or times that it spells. Levels that remain are categories."""
    if isinstance(column, Values) or column.declared:
        return column
    if text.spells_amounts(column, MAX_RANKED_LEVELS):
        return text.read_numbers(column)
    if (times := text.read_times(column)) is not None:
        return times
    figures = sum(bool(text.FIGURES.fullmatch(name)) for name in column.names)
    if figures > max(MAX_RANKED_LEVELS, len(column.names) / 2):
        warnings.warn(
            f"X's {description} is text that mostly looks like numbers or dates, and is read as "
            "categories. Convert it if its order matters, or list it in categorical_features.",
            stacklevel=2,
        )
    return column


def _assemble(source: Source, columns: Mapping[int, np.ndarray]) -> Any:
    """The data of `source`, with these columns in place of its own."""
    if not columns:
        return source.data
    dtypes = {values.dtype for values in columns.values()}
    if source.is_numeric:
        dtypes.add(source.data.dtype)
    dtype = np.float32 if all(np.can_cast(found, np.float32) for found in dtypes) else np.float64

    if sparse.issparse(source.data):
        positions = np.arange(source.shape[1])
        positions[list(columns)] = source.shape[1] + np.arange(len(columns))
        added = [sparse.csc_array(values[:, None]) for values in columns.values()]
        return sparse.hstack([source.data, *added], format="csc", dtype=dtype)[:, positions]
    if is_on_gpu(source.data):
        with computing_on(source.data) as cupy:
            parts = [source.data[:, index] for index in range(source.shape[1])]
            for index, values in columns.items():
                parts[index] = beside(values.astype(dtype), source.data)
            return cupy.stack(parts, axis=1)
    data = source.data.astype(dtype) if source.is_numeric else np.empty(source.shape, dtype, "F")
    targets = (data[:, index] for index in columns)
    if data.size < MIN_CELLS_FOR_THREADS:
        list(map(np.copyto, targets, columns.values()))
    else:
        with ThreadPoolExecutor(source.threads()) as pool:
            list(pool.map(np.copyto, targets, columns.values()))
    return data


@contextmanager
def _naming(source: Source, index: int) -> Iterator[None]:
    """Say which column an error is about."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Cannot use {source.describe(index)} of X. {error}") from error


def _is_named(source: Source) -> bool:
    return source.labels is not None and all(isinstance(label, str) for label in source.labels)


def _are_positions(labels: tuple[str, ...]) -> bool:
    return all(label == str(position) for position, label in enumerate(labels))


def _describe_mismatch(fitted: tuple[str, ...], given: tuple[str, ...]) -> str:
    """In scikit-learn's words, which its estimator checks expect."""
    lines = []
    for heading, names in [
        ("Feature names unseen at fit time:", set(given) - set(fitted)),
        ("Feature names seen at fit time, yet now missing:", set(fitted) - set(given)),
    ]:
        if names:
            lines += [heading, *(f"- {name}" for name in sorted(names)[:NAMES_SHOWN])]
            lines += ["- ..."] * (len(names) > NAMES_SHOWN)
    lines = lines or ["Feature names must be in the same order as they were in fit."]
    return "\n".join(
        ["The feature names should match those that were passed during fit.", *lines, ""]
    )
