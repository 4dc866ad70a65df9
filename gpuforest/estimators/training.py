"""From the user's (X, y, sample_weight) to what the trees are grown on, and back to it later."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuforest.backends.interface import Bags, Targets
from gpuforest.estimators.parameters import ForestParameters
from gpuforest.estimators.state import FittedState
from gpuforest.inputs.categories import Categories, CategoryLearner
from gpuforest.inputs.containers import Source
from gpuforest.inputs.fingerprint import fingerprint
from gpuforest.inputs.matrix import Matrix
from gpuforest.inputs.schema import learn_schema, marked_columns
from gpuforest.inputs.targets import Classes, encode_amounts, encode_classes, read_outputs
from gpuforest.inputs.weights import read_class_weight, read_sample_weight, weigh


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The rows of positive weight. `matrix.kept` says which of the user's rows they are."""

    matrix: Matrix
    targets: Targets
    """Without the `class_factors` of balanced_subsample, which are counted as trees are grown."""
    bags: Bags


def prepare(
    parameters: ForestParameters,
    source: Source,
    y: Any,
    sample_weight: Any,
    seed: int,
    previous: FittedState | None = None,
) -> tuple[FittedState, TrainingData]:
    """Check and encode the data. A warm start keeps the `previous` classes and encodings."""
    criterion = parameters._criterion()
    if previous is not None and criterion != previous.criterion:
        raise ValueError(f"warm_start cannot change the criterion from {previous.criterion!r}.")
    y, classes = _encode_y(y, source.shape[0], criterion in ("gini", "entropy"), previous)
    sample_weight = read_sample_weight(sample_weight, len(y))
    class_weight = parameters._shared_class_weight()
    if class_weight is not None:
        class_weight = read_class_weight(class_weight, y, classes, sample_weight)
    targets, kept = weigh(y, _count_channels(y, classes), sample_weight, class_weight)
    if criterion == "poisson":
        _check_counts(targets.y)
    bags = parameters._bags(seed, len(targets.y))

    marked = marked_columns(parameters.categorical_features, source)
    mark: str | None
    if previous is None:
        schema, matrix = learn_schema(source, marked, CategoryLearner(targets, kept, seed))
        mark = fingerprint(matrix, targets)
    else:
        if not marked <= _categorical_columns(previous):
            raise ValueError("warm_start cannot add columns to categorical_features.")
        schema = previous.schema
        same = _matrix_if_same(previous, source, targets, kept)
        if same is None:
            _refuse_leaks(previous, source)
        matrix = replace(schema.encode(source), kept=kept) if same is None else same
        mark = previous.fingerprint if same is not None and bags == previous.bags else None
    state = FittedState(
        schema, y.shape[1], classes, criterion, bags, mark, sample_weight, class_weight, kept
    )
    return state, TrainingData(matrix, targets, bags)


def recover(state: FittedState, source: Source, y: Any) -> TrainingData:
    """Exactly what the fit used, given the same X and y again."""
    if state.fingerprint is None:
        raise ValueError(MIXED_BAGS)
    rows = state.bags.rows if state.sample_weight is None else len(state.sample_weight)
    y, classes = _encode_y(y, source.shape[0], bool(state.classes), state)
    if state.sample_weight is None or len(y) == rows:
        n_channels = _count_channels(y, classes)
        targets, kept = weigh(y, n_channels, state.sample_weight, state.class_weight)
        if (matrix := _matrix_if_same(state, source, targets, kept)) is not None:
            # Kernels index the rows by the bags, and a file alone cannot show that the two agree.
            if state.bags.rows != matrix.shape[0]:
                raise ValueError("The model's bags do not fit its data.")
            return TrainingData(matrix, targets, state.bags)
    raise ValueError(
        "X and y are not the training data. Out-of-bag results need the rows that were given "
        "to fit, unchanged and in the same order."
    )


MIXED_BAGS = (
    "Out-of-bag results are not available, because the trees were not all drawn from the same "
    "rows in the same way, as after a warm start with other data, weights, max_samples or "
    "random_state, or a Dask fit on shares of the rows."
)


def _encode_y(
    y: Any, rows: int, classifies: bool, previous: FittedState | None
) -> tuple[np.ndarray, Classes]:
    outputs = read_outputs(y, rows)
    if previous is not None and len(outputs) != previous.n_outputs:
        raise ValueError(f"y has {len(outputs)} outputs, but the fit had {previous.n_outputs}.")
    if classifies:
        return encode_classes(outputs, None if previous is None else previous.classes)
    return encode_amounts(outputs), ()


def _count_channels(y: np.ndarray, classes: Classes) -> int:
    return sum(map(len, classes)) or y.shape[1]


def _check_counts(y: np.ndarray) -> None:
    if y.min() < 0:
        raise ValueError("Some values of y are negative, which Poisson regression does not allow.")
    if not y.any(axis=0).all():
        raise ValueError("Sum of y is not strictly positive, as Poisson regression needs.")


def _categorical_columns(state: FittedState) -> set[int]:
    encodings = state.schema.encodings
    return {index for index in encodings if isinstance(encodings[index], Categories)}


def _refuse_leaks(state: FittedState, source: Source) -> None:
    """Rows of the first fit that came again would find their own targets in the encoding."""
    for index, encoding in state.schema.encodings.items():
        if isinstance(encoding, Categories) and encoding.gives_away(state.bags.rows):
            raise ValueError(
                "A warm start needs the same data and weights here, because the "
                f"{len(encoding.names):,} rare levels of {source.describe(index)} are encoded by "
                "the first fit's targets. Fit without warm_start, or encode the column beforehand."
            )


def _matrix_if_same(
    state: FittedState, source: Source, targets: Targets, kept: np.ndarray | None
) -> Matrix | None:
    """The training matrix of `state`, if this is its data."""
    learner = CategoryLearner(targets, kept, state.bags.seed)
    matrix = state.schema.encode(source, learner)
    return matrix if fingerprint(matrix, targets) == state.fingerprint else None
