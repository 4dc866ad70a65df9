"""Let a worker reuse freed memory while it runs our tasks.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set. glibc then maps every large array afresh, and
faulting in the NumPy back end's temporaries takes as long as computing with them.
"""

from __future__ import annotations

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# From malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
# Where glibc starts, and as far as it would have raised the threshold by itself.
SMALLEST_MAPPED, LARGEST_REUSED = 128 << 10, 32 << 20

_lock = threading.Lock()
_running = 0


@contextmanager
def reusing_memory() -> Iterator[None]:
    """The last task to leave restores the worker's settings and hands the memory back."""
    global _running
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    with _lock:
        _running += 1
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_REUSED)
    try:
        yield
    finally:
        with _lock:
            _running -= 1
            if not _running:
                mapped = os.environ.get("MALLOC_MMAP_THRESHOLD_", SMALLEST_MAPPED)
                libc.mallopt(M_MMAP_THRESHOLD, int(mapped))
                libc.mallopt(M_TRIM_THRESHOLD, int(trim))
                libc.malloc_trim(0)
