"""The emulated machine, and the parts of `cupy.cuda` that describe it."""

import random
import threading

from .errors import CUDARuntimeError
from .memory import Pool

MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024
MULTIPROCESSORS = 2  # few, so that grids sized to fill the card stay small


class PerThread(threading.local):
    def __init__(self):
        self.device_id = 0
        self.outer_device_ids = []


class Machine:
    """The settings and state behind one emulated `cupy` module."""

    def __init__(self, memory, devices, arch, order_seed, checks):
        self.arch, self.checks = arch, checks
        self.pools = [Pool(memory) for _ in range(devices)]
        self.order = random.Random(order_seed)
        self.thread = PerThread()
        self.launches = []

    def device_count(self):
        if not self.pools:
            raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        return len(self.pools)

    def check_device(self, device_id):
        if not 0 <= device_id < self.device_count():
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        return device_id

    def current_id(self):
        return self.check_device(self.thread.device_id)

    def properties(self, device_id):
        return {
            "name": b"Emulated GPU",
            "major": self.arch // 100,
            "minor": self.arch // 10 % 10,
            "totalGlobalMem": self.pools[self.check_device(device_id)].capacity,
            "multiProcessorCount": MULTIPROCESSORS,
            "maxThreadsPerBlock": MAX_THREADS,
            "sharedMemPerBlock": MAX_SHARED_BYTES,
            "warpSize": 32,
        }


class Device:
    """`cupy.cuda.Device`. As there, a wrong id fails only once the device is used."""

    def __init__(self, machine, device=None):
        self.machine = machine
        self.id = machine.current_id() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        outer_id = self.machine.current_id()
        self.use()
        self.machine.thread.outer_device_ids.append(outer_id)
        return self

    def __exit__(self, *exception):
        self.machine.thread.device_id = self.machine.thread.outer_device_ids.pop()

    def use(self):
        self.machine.thread.device_id = self.machine.check_device(self.id)
        return self

    def synchronize(self):
        """Launches finish before they return, so there is never work to wait for."""
        self.machine.check_device(self.id)

    def require_current(self):
        if self.id != (current := self.machine.current_id()):
            raise ValueError(
                f"The device where the array resides ({self.id}) is different from the "
                f"current device ({current})."
            )

    @property
    def pool(self):
        return self.machine.pools[self.machine.check_device(self.id)]

    @property
    def mem_info(self):
        return self.pool.capacity - self.pool.held, self.pool.capacity

    @property
    def compute_capability(self):
        return str(self.machine.arch // 10)

    @property
    def attributes(self):
        self.machine.check_device(self.id)
        return {
            "MultiProcessorCount": MULTIPROCESSORS,
            "MaxThreadsPerBlock": MAX_THREADS,
            "MaxThreadsPerMultiProcessor": 2048,
            "MaxSharedMemoryPerBlock": MAX_SHARED_BYTES,
            "WarpSize": 32,
        }


class MemoryPool:
    """`cupy.get_default_memory_pool()`: every method is about the current device."""

    def __init__(self, machine):
        self._machine = machine

    @property
    def _pool(self):
        return Device(self._machine).pool

    def used_bytes(self):
        return self._pool.used

    def free_bytes(self):
        return self._pool.held - self._pool.used

    def total_bytes(self):
        return self._pool.held

    def get_limit(self):
        """Zero means that only the size of the device limits the pool."""
        return 0

    def free_all_blocks(self):
        self._pool.held = self._pool.used
