"""Arrays that may be on the host or on a GPU, handled alike."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuforest.backends.cuda import arrays


def is_on_gpu(values: Any) -> bool:
    return not isinstance(values, np.ndarray) and arrays.is_gpu_array(values)


def card_of(values: Any) -> str | None:
    """The name of the back end that holds a GPU array; None for anything else."""
    return f"cuda:{values.__dlpack_device__()[1]}" if is_on_gpu(values) else None


def as_cupy(values: Any) -> Any:
    """Any library's GPU array as a CuPy array that shares its memory."""
    return arrays.from_dlpack(values)


def on_host(values: Any) -> Any:
    """A GPU array as a NumPy array, and anything else as it is."""
    if not is_on_gpu(values):
        return values
    values = as_cupy(values)
    with values.device:
        return arrays.to_host(values)


def beside(values: np.ndarray, other: Any) -> Any:
    """A host array, moved to the GPU if `other` is there."""
    return arrays.like(values, other) if is_on_gpu(other) else values


@contextmanager
def computing_on(values: Any) -> Iterator[Any]:
    """NumPy for host data; for a CuPy array, CuPy, with the array's card made current."""
    if not is_on_gpu(values):
        yield np
        return
    with values.device:
        yield sys.modules["cupy"]
