"""Users' own GPU arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuforest.backends.cuda.device import cupy, open_device

DLPACK_CUDA = 2
DLPACK_CUDA_MANAGED = 13


def is_gpu_array(values: Any) -> bool:
    """Looked up on the type, because a table may answer for any attribute with a column."""
    if not hasattr(type(values), "__dlpack_device__"):
        return False
    try:
        return values.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_CUDA_MANAGED)
    except TypeError:  # Arrow arrays raise this for types that DLPack lacks.
        return False


def from_dlpack(values: Any) -> Any:
    if isinstance(values, cupy().ndarray):
        return values
    with cupy().cuda.Device(values.__dlpack_device__()[1]):
        return cupy().from_dlpack(values)


def to_host(values: Any) -> np.ndarray:
    device = open_device(values.device.id)
    with device.active():
        return device.download(values)


def like(values: np.ndarray, other: Any) -> Any:
    """A host array, uploaded to the card that holds `other`."""
    device = open_device(other.device.id)
    with device.active():
        return device.upload(values)
