"""Sample and class weights, as one positive weight for each row that takes part."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest import limits
from gpuforest.backends.interface import Targets
from gpuforest.inputs.containers import to_numpy
from gpuforest.inputs.targets import Classes, channel_slices

Weights = NDArray[np.float64]


def read_sample_weight(sample_weight: Any, rows: int) -> Weights | None:
    """A checked copy, or None if every row weighs 1."""
    if sample_weight is None:
        return None
    weight = _checked(sample_weight, "sample_weight")
    if weight.ndim == 0:
        weight = np.full(rows, weight)
    if weight.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {rows} rows.")
    return None if (weight == 1).all() else weight


def _checked(values: Any, name: str) -> Weights:
    try:
        weight = to_numpy(values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    if not np.isfinite(weight).all():
        raise ValueError(f"Input {name} contains NaN or infinity.")
    if (weight < 0).any():
        raise ValueError(f"Negative values in {name} are not supported.")
    limits.check(name, weight.max(initial=0), limits.MAX_WEIGHT)
    return weight


def balance(totals: np.ndarray, classes: Classes) -> Weights:
    """(..., channels) factors that give the classes present in each output the same total."""
    factors = np.ones(totals.shape)
    for channels in channel_slices(classes):
        part = totals[..., channels]
        share = part.sum(axis=-1, keepdims=True) / np.count_nonzero(part, axis=-1, keepdims=True)
        np.divide(share, part, out=factors[..., channels], where=part > 0)
    return factors


def read_class_weight(
    class_weight: Any, y: np.ndarray, classes: Classes, sample_weight: Weights | None
) -> Weights:
    """(channels,) from "balanced", a dict, or a list of one dict for each output."""
    if isinstance(class_weight, str):
        n_channels = sum(map(len, classes))
        totals = sum(np.bincount(output, sample_weight, n_channels) for output in y.T)
        _refuse_all_zero(totals)
        return balance(np.asarray(totals), classes)
    given = class_weight if isinstance(class_weight, list) else [class_weight]
    if len(given) != len(classes) or not all(isinstance(part, dict) for part in given):
        raise ValueError(
            f"class_weight must be one dict for each of the {len(classes)} outputs of y, in a "
            "list if there are several."
        )
    weights = []
    for part, labels in zip(given, (labels.tolist() for labels in classes), strict=True):
        # A spare key is harmless, as when a fold lacks a class, unless it may be a misspelt one.
        unweighted = [label for label in labels if label not in part]
        if unweighted and (spare := part.keys() - set(labels)):
            raise ValueError(
                f"The classes {unweighted[:5]} are not in class_weight, whose key "
                f"{spare.pop()!r} is not a class."
            )
        weights += [part.get(label, 1.0) for label in labels]
    return _checked(weights, "class_weight")


def weigh(
    y: np.ndarray, n_channels: int, sample_weight: Weights | None, class_weight: Weights | None
) -> tuple[Targets, NDArray[np.intp] | None]:
    """The targets of the rows whose weight is positive, and those rows unless they are all."""
    weight = sample_weight
    if class_weight is not None:
        by_class = class_weight[y].prod(axis=1)
        weight = by_class if weight is None else weight * by_class
        limits.check("sample_weight times class_weight", weight.max(), limits.MAX_WEIGHT)
    if weight is None:
        return Targets(y, n_channels), None
    _refuse_all_zero(weight)
    kept = None
    if not weight.all():
        kept = np.flatnonzero(weight)
        y, weight = y[kept], weight[kept]
    return Targets(y, n_channels, None if (weight == 1).all() else weight), kept


def _refuse_all_zero(weight: Any) -> None:
    if not weight.any():
        raise ValueError("Every row's weight is zero: weights must contain a non-zero number.")
