"""The CUDA back end. Importing it does not import CuPy."""

from gpuforest.backends.cuda.backend import CudaBackend

__all__ = ["CudaBackend"]
