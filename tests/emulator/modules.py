"""`cupy.RawModule` and its kernels, with the launch checks that CuPy leaves out."""

import ctypes
import functools
import math
import re
import struct
import threading
from typing import NamedTuple

import numpy as np

from . import build
from .arrays import ndarray
from .devices import MAX_BLOCK, MAX_GRID, MAX_SHARED_BYTES, MAX_THREADS
from .errors import CUDADriverError, KernelError

MAX_PARAMETER_BYTES = 4096
LAUNCH_LOCK = threading.Lock()  # the runtime runs one launch at a time
PYTHON_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}
KIND_NAMES = {"P": "pointer", "i": "integer", "f": "float", "V": "struct"}


class Launch(NamedTuple):
    name: str
    grid: tuple
    block: tuple
    shared_mem: int
    options: tuple
    device: int


class Layout(ctypes.Structure):
    """The head of the struct of this name in runtime.h."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in ("image", "shared_window", "dynamic_shared", "static_bytes")
    )


@functools.cache
def load(source, options, arch, checks):
    path = build.compile_module(source, options, arch, checks)
    return path, ctypes.CDLL(str(path))


class RawModule:
    """Like CuPy's, it compiles on first use."""

    def __init__(self, machine, *, code, options=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self.machine, self.code, self.options = machine, code, options

    def compile(self):
        self._load()

    def get_function(self, name):
        return Kernel(self, name, *self._load())

    def _load(self):
        self.machine.current_id()
        return load(self.code, self.options, self.machine.arch, self.machine.checks)


class Kernel:
    def __init__(self, module, name, path, library):
        if not hasattr(library, f"emulator_call_{name}"):
            raise CUDADriverError(f"CUDA_ERROR_NOT_FOUND: named symbol not found: {name}")
        self.name, self._module, self._path = name, module, path
        self._entry = library[f"emulator_call_{name}"]
        self._layout = Layout.in_dll(library, f"emulator_layout_{name}")
        self.shared_size_bytes = self._layout.static_bytes

        description = (ctypes.c_int * (1 + 2 * MAX_PARAMETER_BYTES))()
        length = library[f"emulator_describe_{name}"](description)
        self.max_threads_per_block = min(description[0], MAX_THREADS)
        kinds, sizes = description[1:length:2], description[2:length:2]
        self._parameters = list(zip(map(chr, kinds), sizes, strict=True))

    def __call__(self, grid, block, args, *, shared_mem=0):
        machine = self._module.machine
        device_id = machine.current_id()
        shape = self._pack_shape(grid, block, shared_mem)
        if len(args) != len(self._parameters):
            self._refuse(f"it takes {len(self._parameters)} arguments, not {len(args)}")
        packed = b"".join([self._pack(*numbered, device_id) for numbered in enumerate(args)])
        layout = ctypes.addressof(self._layout)
        with LAUNCH_LOCK:
            machine.launches.append(
                Launch(self.name, grid, block, shared_mem, self._module.options, device_id)
            )
            seed = machine.order.getrandbits(31)
            fault = build.runtime().launch(self._entry, packed, layout, shape, shared_mem, seed)
        if fault:
            self._refuse(re.sub(r"\{(0x\w+|\(nil\))\}", self._locate, fault.decode()))

    def _refuse(self, reason):
        raise KernelError(f"{self.name}: {reason}")

    def _locate(self, found):
        if found[1] == "(nil)":
            return "an unknown line"
        call = int(found[1], 16) - 1  # the runtime reports return addresses
        return ", called from ".join(build.source_lines(self._path, call - self._layout.image))

    def _pack_shape(self, grid, block, shared_mem):
        extents = []
        for label, given, limits in (("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)):
            if not isinstance(given, tuple):
                raise TypeError(f"the {label} must be a tuple")
            within = (1 <= extent <= limit for extent, limit in zip(given, limits, strict=False))
            if not 1 <= len(given) <= 3 or not all(within):
                self._refuse(f"the {label} {given} is empty or beyond the limits {limits}")
            extents += (*given, 1, 1)[:3]
        if math.prod(block) > self.max_threads_per_block:
            self._refuse(f"the block {block} has over {self.max_threads_per_block} threads")
        if not 0 <= shared_mem <= MAX_SHARED_BYTES - self.shared_size_bytes:
            self._refuse(
                f"{self.shared_size_bytes} static and {shared_mem} dynamic bytes of shared memory "
                f"do not fit in {MAX_SHARED_BYTES}"
            )
        return struct.pack("6I", *extents)

    def _pack(self, position, argument, device_id):
        if argument is None:
            kind, data = "P", bytes(8)
        elif isinstance(argument, ndarray):
            if argument.device.id != device_id:
                self._refuse(f"argument {position} is on {argument.device}, not the current one")
            kind, data = "P", struct.pack("P", argument.data.ptr)
        else:
            if type(argument) in PYTHON_SCALARS:
                argument = PYTHON_SCALARS[type(argument)](argument)
            if not isinstance(argument, np.number | np.bool_ | np.ndarray) or argument.size != 1:
                raise TypeError(f"Unsupported type {type(argument)} of argument {position}")
            kind = "i" if argument.dtype.kind in "biu" else argument.dtype.kind
            data = argument.tobytes()

        wanted_kind, wanted_size = self._parameters[position]
        is_address = wanted_kind == "P" and isinstance(argument, np.uint64)
        if len(data) != wanted_size or (kind != wanted_kind and not is_address):
            self._refuse(
                f"argument {position} must be a {wanted_size}-byte {KIND_NAMES[wanted_kind]}, "
                f"not a {len(data)}-byte {KIND_NAMES.get(kind, kind)}"
            )
        return data
