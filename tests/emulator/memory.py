"""Device memory: one arena for the process, with a state per byte that the checker reads."""

import collections
import ctypes
import threading
import weakref

import numpy as np

from . import build
from .errors import OutOfMemoryError

UNMAPPED, FREED, UNWRITTEN, WRITTEN = range(4)  # as in checker.cpp
POISON = 0xA5
ACCOUNTING_UNIT = 512
RED_ZONE_BYTES = 4096 + 256  # so that allocations are aligned no better than CuPy promises
QUARANTINE_BYTES = 1 << 20

# Re-entrant, because the garbage collector may free an allocation in the midst of making one.
LOCK = threading.RLock()


class Arena:
    """Hands out slots whose sizes are powers of two, so that their pages are used again."""

    _instance = None

    @classmethod
    def instance(cls):
        with LOCK:
            cls._instance = cls._instance or cls()
            return cls._instance

    def __init__(self):
        runtime = build.runtime()
        buffer = ctypes.c_ubyte * runtime.arena_size()
        self.base = runtime.arena_bytes()
        self.bytes = np.frombuffer(buffer.from_address(self.base), np.uint8)
        self.states = np.frombuffer(buffer.from_address(runtime.arena_states()), np.uint8)
        self.live = weakref.WeakValueDictionary()
        self._end = 0
        self._freed = collections.defaultdict(collections.deque)

    @staticmethod
    def _slot_size(size):
        return 1 << (size + RED_ZONE_BYTES).bit_length()

    def take(self, size, state):
        slot_size = self._slot_size(size)
        freed = self._freed[slot_size]
        # The latest slots to be freed wait, so that stale pointers into them are caught.
        if len(freed) > max(1, QUARANTINE_BYTES // slot_size):
            offset, old_size = freed.popleft()
            self.states[offset + size : offset + old_size] = UNMAPPED
        elif self._end + slot_size + RED_ZONE_BYTES < len(self.bytes):
            offset = self._end + RED_ZONE_BYTES
            self._end += slot_size
        else:
            raise OutOfMemoryError(f"The emulator's arena has no room for {size:,} bytes")
        self.bytes[offset : offset + size] = POISON
        self.states[offset : offset + size] = state
        return offset

    def give_back(self, offset, size):
        self.states[offset : offset + size] = FREED
        self._freed[self._slot_size(size)].append((offset, size))

    def allocation_at(self, pointer):
        with LOCK:
            for allocation in self.live.values():
                if 0 <= pointer - self.base - allocation.offset < allocation.size:
                    return allocation
        raise ValueError(f"{pointer:#x} is not in device memory")


class Pool:
    """One device's memory. Like CuPy's pool, it holds on to what has been freed."""

    def __init__(self, capacity):
        self.capacity = capacity
        self.used = self.held = self.peak = 0

    def charge(self, size):
        if self.used + size > self.capacity:
            raise OutOfMemoryError(
                f"Out of memory allocating {size:,} bytes (allocated so far: {self.used:,} bytes)."
            )
        self.used += size
        self.held = max(self.held, self.used)
        self.peak = max(self.peak, self.used)


class Allocation:
    """Poisoned bytes on a device, which are freed with the last reference to this object."""

    def __init__(self, device, size):
        self.device, self.size, self.arena = device, size, Arena.instance()
        self.offset = self._charged = 0
        if size == 0:
            return
        rounded = -(-size // ACCOUNTING_UNIT) * ACCOUNTING_UNIT
        with LOCK:
            device.pool.charge(rounded)
            self._charged = rounded
            # Kernels built without checks do not report what they write.
            self.offset = self.arena.take(size, UNWRITTEN if device.machine.checks else WRITTEN)
            self.arena.live[self.offset] = self

    def __del__(self):
        with LOCK:
            self.device.pool.used -= self._charged
            if self.offset:
                self.arena.give_back(self.offset, self.size)
