"""A stand-in for CuPy that runs CUDA kernels on the host, and checks them as they run.

Put `make_cupy()` in `sys.modules["cupy"]`. Source is compiled with g++ (build.py), each CUDA
thread runs as a fiber (native/scheduler.cpp), and every access is checked (native/checker.cpp).

It is stricter than a GPU. These raise KernelError too:

- two unordered stores of the same value to one place (use an atomic);
- passing data between blocks within a launch, other than in the atomics themselves;
- relying on a shuffle or vote to order memory (only __syncwarp and __syncthreads do);
- a mask that names a lane that has returned, or a shuffle from a lane outside the mask;
- a barrier that part of a warp has returned before (whole warps may, but then the barrier does
  not order what they wrote).

It does not notice an access that jumps a red zone into another live allocation, an address in a
struct that belongs to another device, an uninitialised local variable, or an endless loop.
Launches finish before they return, so it says nothing about streams.
"""

from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np

from . import arrays, errors
from .devices import Device, Machine, MemoryPool
from .errors import KernelError
from .modules import RawModule

__all__ = ["KernelError", "make_cupy"]


def make_cupy(memory=1 << 30, devices=1, arch=900, order_seed=0, checks=True):
    """A new `cupy` module, with `devices` cards of `memory` bytes each.

    `arch` is the value of __CUDA_ARCH__, and `order_seed` shuffles threads and blocks. For tests,
    `cupy.emulator.launches` lists every launch (name, grid, block, shared_mem, options, device),
    and `cupy.emulator.pools[device]` has the bytes `used` and their `peak`.
    """
    machine = Machine(memory, devices, arch, order_seed, checks)
    cupy = ModuleType("cupy")
    cupy.__version__ = "14.3.0"
    cupy.emulator = machine
    cupy.ndarray = arrays.ndarray
    cupy.asnumpy = arrays.asnumpy
    cupy.from_dlpack = arrays.from_dlpack
    for function in (arrays.empty, arrays.zeros, arrays.asarray, arrays.ascontiguousarray):
        setattr(cupy, function.__name__, partial(function, machine))
    for name in arrays.MIRRORED_FUNCTIONS:
        setattr(cupy, name, partial(_call_mirrored, machine, getattr(np, name)))
    cupy.RawModule = partial(RawModule, machine)
    cupy.get_default_memory_pool = partial(MemoryPool, machine)
    cupy.cuda = SimpleNamespace(
        Device=partial(Device, machine),
        get_current_stream=lambda: SimpleNamespace(synchronize=Device(machine).synchronize),
        compiler=SimpleNamespace(CompileException=errors.CompileException),
        driver=SimpleNamespace(CUDADriverError=errors.CUDADriverError),
        memory=SimpleNamespace(OutOfMemoryError=errors.OutOfMemoryError),
        runtime=SimpleNamespace(
            CUDARuntimeError=errors.CUDARuntimeError,
            getDevice=machine.current_id,
            getDeviceCount=machine.device_count,
            getDeviceProperties=machine.properties,
        ),
    )
    return cupy


def _call_mirrored(machine, function, *arguments, **keywords):
    return arrays.mirror(function, Device(machine), *arguments, **keywords)
