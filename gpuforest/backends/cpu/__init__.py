"""The NumPy back end."""

from gpuforest.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
