"""Sets of columns, as users name them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuforest.inputs.schema import Schema


def feature_names(schema: Schema) -> Sequence[str]:
    """The column labels, or scikit-learn's ``x0, x1, ...`` if X had none."""
    return schema.labels or [f"x{column}" for column in range(schema.n_features)]


def read_groups(groups: Any, schema: Schema) -> tuple[list[str], list[list[int]]]:
    """Each group's name and its columns' positions, from a dict of groups or a list of them."""
    if not _is_collection(groups):
        raise ValueError(f"groups must be a dict or a list of sets of columns, not {groups!r}.")
    names = feature_names(schema)
    positions = {name: position for position, name in enumerate(names)}

    def position(column: Any) -> int:
        if isinstance(column, str) and column in positions:
            return positions[column]
        is_whole = isinstance(column, int | np.integer) and not isinstance(column, bool)
        if is_whole and 0 <= column < len(names):
            return int(column)
        raise ValueError(
            f"groups holds {column!r}, which is neither the name nor the position of one of the "
            f"{len(names)} columns of X."
        )

    listed = groups.values() if isinstance(groups, Mapping) else groups
    members = [group if _is_collection(group) else [group] for group in listed]
    columns = [sorted(set(map(position, group))) for group in members]
    if not columns or not all(columns):
        raise ValueError("groups must hold at least one group, and each group at least one column.")
    if isinstance(groups, Mapping):
        return list(map(str, groups)), columns
    if len(set(map(tuple, columns))) < len(columns):
        raise ValueError(
            "groups lists a group twice. Give the columns of each group, as in [[0, 1], [2]], and "
            "not a label for each column."
        )
    return [" + ".join(names[column] for column in group) for group in columns], columns


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
