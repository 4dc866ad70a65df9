"""A whole model to and from its file. docs/saving.md describes the format."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.export import container
from gpuforest.export.container import ModelFileError
from gpuforest.export.values import Members, conform, decode, encode
from gpuforest.forest import Forest

# What contents that are whole, but are not what they should be, raise when they are used.
COMPLAINTS = (ArithmeticError, LookupError, RecursionError, TypeError, ValueError)


@dataclass(frozen=True, eq=False)
class Contents:
    """What the file holds."""

    estimator: str
    parameters: Mapping[str, Any]
    state: Any
    """Once read, it is still a `values.Record`: only the estimator knows which type to expect."""
    forest: Forest


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    members: Members = {}
    document: dict[str, Any] = {"estimator": contents.estimator, "parameters": {}}
    for name, value in contents.parameters.items():
        try:
            stored = encode(_plain(value), f"parameters/{name}", members)
        except TypeError as error:
            # Parameters only steer the next fit, so no fitted result depends on this one.
            stored = True if name == "oob_score" else None
            warnings.warn(f"{name} is saved as {stored}, because {error}.", stacklevel=3)
        document["parameters"][name] = stored
    try:
        document["state"] = encode(contents.state, "state", members)
    except TypeError as error:
        raise TypeError(
            f"This model cannot be saved: {error}. Use numbers, text or times as labels, or pickle."
        ) from None
    document["forest"] = encode(contents.forest, "forest", members)
    container.write(path, document, members)


def _plain(value: Any) -> Any:
    """A range, a set, an index or a series as a list."""
    if isinstance(value, range | set | frozenset):
        return list(value)
    if hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic):
        return np.asarray(value).tolist()
    return value


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Contents]:
    """The contents, not yet checked. A complaint from within the block is blamed on the file."""
    document, members = container.read(path)
    try:
        parameters = conform(document["parameters"], dict[str, Any], "parameters")
        yield Contents(
            estimator=conform(document["estimator"], str, "estimator"),
            parameters={name: decode(value, members) for name, value in parameters.items()},
            state=decode(document["state"], members),
            forest=conform(decode(document["forest"], members), Forest, "forest"),
        )
    except COMPLAINTS as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelFileError(f"{path} does not hold a valid model: {reason}") from error
