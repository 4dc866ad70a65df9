"""What errors are measured against, on the device."""

from __future__ import annotations

from gpuforest.backends.cuda.device import Device
from gpuforest.backends.cuda.kernels import Kernels, Struct
from gpuforest.backends.errors import Errors


def upload_errors(
    device: Device, kernels: Kernels, errors: Errors, rows: slice = slice(None)
) -> Struct:
    """The `Errors` of errors.cuh, for these rows."""
    y = device.upload(errors.y[rows])
    return kernels.struct(
        "Errors",
        labels=y if errors.n_classes else None,
        targets=None if errors.n_classes else y,
        weight=None if errors.weight is None else device.upload(errors.weight[rows]),
        channel_start=device.upload(errors.channel_start),
        outputs=errors.y.shape[1],
        squared=errors.squared,
        exponent=errors.exponent,
        bits=errors.bits,
        bands=errors.bands,
    )
