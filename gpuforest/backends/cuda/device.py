"""One GPU. This is the only file that imports CuPy, and only once a GPU is asked for."""

from __future__ import annotations

import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import nvtx
from numpy.typing import DTypeLike

from gpuforest.backends.cuda.kernels import Kernels
from gpuforest.backends.cuda.sources import Declarations, Variant, source_text

OLDEST_ARCHITECTURE = 75
DEFAULT_VARIANT = Variant()


def cupy() -> ModuleType:
    import cupy

    return cupy


def open_device(index: int | None = None) -> Device:
    """The card with this index, or the current one. Raises whatever keeps it from working."""
    return _opened(cupy(), cupy().cuda.runtime.getDevice() if index is None else index)


@cache
def _opened(library: ModuleType, index: int) -> Device:
    return Device(library, index)


class Device:
    """Memory, copies and kernels. All work goes on the caller's current stream."""

    def __init__(self, library: ModuleType, index: int) -> None:
        self._cupy = library
        if index >= (count := library.cuda.runtime.getDeviceCount()):
            raise RuntimeError(f"there is no GPU {index}; this machine has {count}")
        properties = library.cuda.runtime.getDeviceProperties(index)
        self.index = index
        self.card: str = properties["name"].decode()
        if 10 * properties["major"] + properties["minor"] < OLDEST_ARCHITECTURE:
            raise RuntimeError(f"{self.card} is older than compute capability 7.5")
        self.counts: Counter[str] = Counter()
        """launches, synchronisations, bytes_up and bytes_down so far."""
        self._modules: dict[tuple[tuple[str, ...], Variant], Kernels] = {}
        self._seconds: dict[str, float] | None = None
        with self.active():
            self.kernels("bagging")  # Shows now whether NVRTC works.

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this card current for a while. Every other method needs that."""
        with self._cupy.cuda.Device(self.index):
            try:
                yield
            except (KeyboardInterrupt, MemoryError) as error:
                # Hand the abandoned work's arrays, which its frames still hold, back to the card.
                traceback.clear_frames(error.__traceback__)
                self._cupy.get_default_memory_pool().free_all_blocks()
                raise

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """An NVTX range."""
        with nvtx.annotate(name, domain="gpuforest"):
            if self._seconds is None:
                yield
                return
            self.synchronize()
            start = time.perf_counter()
            yield
            self.synchronize()
            self._seconds[name] += time.perf_counter() - start

    @contextmanager
    def timing(self) -> Iterator[dict[str, float]]:
        """Seconds by stage. Waiting for each stage slows the whole, so time that apart."""
        self._seconds = defaultdict(float)
        try:
            yield self._seconds
        finally:
            self._seconds = None

    def kernels(self, *stages: str, variant: Variant = DEFAULT_VARIANT) -> Kernels:
        """These .cu files as one module, which CuPy compiles once and keeps on disk."""
        if (stages, variant) not in self._modules:
            text = source_text(stages)
            module = self._cupy.RawModule(code=text, options=variant.options)
            self._modules[stages, variant] = Kernels(
                module, Declarations(text, variant), self.counts
            )
        return self._modules[stages, variant]

    def free_bytes(self) -> int:
        """What can still be allocated, counting the blocks that CuPy's pool holds idle."""
        pool = self._cupy.get_default_memory_pool()
        free = self._cupy.cuda.Device(self.index).mem_info[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def out_of_memory(self, what: str, needed: int) -> MemoryError:
        return MemoryError(
            f"{what} needs {needed / 2**20:,.2f} MiB on cuda:{self.index}, where "
            f"{self.free_bytes() / 2**20:,.2f} MiB are free. Free some, or pass device='cpu'."
        )

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
        try:
            return self._cupy.empty(shape, dtype)
        except MemoryError:
            needed = int(np.prod(shape)) * np.dtype(dtype).itemsize
            raise self.out_of_memory(f"An array of shape {shape}", needed) from None

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
        array = self.empty(shape, dtype)
        array.fill(0)  # A memset, which compiles no kernel.
        return array

    def upload(self, array: Any) -> Any:
        """The array on the device in C order, copied only if it is not. None stays None."""
        if array is None:
            return None
        if not isinstance(array, np.ndarray):
            return self._cupy.ascontiguousarray(array)
        uploaded = self.empty(array.shape, array.dtype)
        if array.size:
            # Unlike asarray, this pins no host buffer of the array's whole size.
            array = np.ascontiguousarray(array)
            uploaded.set(array)
            self.synchronize()  # The copy is asynchronous, and the host array may not outlive it.
        self.counts["bytes_up"] += array.nbytes
        return uploaded

    def download(self, array: Any) -> np.ndarray:
        self.counts["synchronisations"] += 1
        self.counts["bytes_down"] += array.nbytes
        return array.get()

    def synchronize(self) -> None:
        self.counts["synchronisations"] += 1
        self._cupy.cuda.get_current_stream().synchronize()

    def sort(self, array: Any) -> None:
        """In place, along the last axis."""
        self.counts["launches"] += 1
        array.sort()

    def join(self, parts: list[Any]) -> Any:
        """Host or device arrays, one after another."""
        if len(parts) == 1:
            return parts[0]
        return (np if isinstance(parts[0], np.ndarray) else self._cupy).concatenate(parts)
