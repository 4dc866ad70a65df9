"""From the `device` and `n_jobs` parameters to a back end."""

from __future__ import annotations

import re
import warnings
from functools import cache

from gpuforest.backends.cpu import CpuBackend
from gpuforest.backends.cuda import CudaBackend
from gpuforest.backends.cuda.device import open_device
from gpuforest.backends.interface import Backend
from gpuforest.threads import count_threads

INSTALL = (
    "It needs an NVIDIA driver and CuPy. In gpuforest's source folder, run "
    "`pip install '.[cuda13]'`, or '.[cuda12]' if nvidia-smi shows CUDA 12."
)


def select_backend(device: str, n_jobs: int | None) -> Backend:
    """RuntimeError if a GPU is asked for by name and cannot be used."""
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]+))?", str(device))
    if match is None:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if device == "cpu" or (device == "auto" and not gpu_is_usable()):
        return CpuBackend(count_threads(n_jobs))
    try:
        return CudaBackend(open_device(None if match[1] is None else int(match[1])))
    except Exception as error:
        raise RuntimeError(f"device={device!r} cannot be used: {error}. {INSTALL}") from error


@cache
def gpu_is_usable() -> bool:
    """Asked once, so that it warns once."""
    try:
        open_device()
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == "cupy"):
            warnings.warn(
                f"CuPy is installed but cannot use a GPU, so gpuforest runs on the CPU: {error}. "
                "Pass device='cpu' to choose that without this warning.",
                stacklevel=2,
            )
        return False
    return True
