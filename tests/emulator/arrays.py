"""Device arrays: NumPy views of the arena, behind the part of CuPy's interface that we use."""

import math
import operator
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from .devices import Device
from .errors import KernelError
from .memory import WRITTEN, Allocation, Arena

DLPACK_CUDA = 2

# To offer more of NumPy, add names here. Each takes device arrays and returns a new one.
MIRRORED_FUNCTIONS = ("concatenate", "log", "stack")
MIRRORED_METHODS = ("__add__", "argmax", "max", "min")


class Capsule(NamedTuple):
    """What `__dlpack__` hands to `from_dlpack`."""

    array: "ndarray"


def _forwarded(name):
    return property(lambda self: getattr(self._values, name))


class ndarray:
    """`cupy.ndarray`."""

    __array_ufunc__ = None  # makes `host + device` a TypeError
    __hash__ = None

    def __init__(self, allocation, values):
        self._allocation, self._values = allocation, values
        self.device = allocation.device
        self.data = SimpleNamespace(ptr=values.ctypes.data if allocation.size else 0)

    shape = _forwarded("shape")
    dtype = _forwarded("dtype")
    size = _forwarded("size")
    ndim = _forwarded("ndim")
    nbytes = _forwarded("nbytes")
    itemsize = _forwarded("itemsize")
    strides = _forwarded("strides")
    flags = _forwarded("flags")

    def __len__(self):
        return len(self._values)

    def __repr__(self):
        return f"<emulated array {self.shape} {self.dtype} on device {self.device.id}>"

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def __eq__(self, other):
        raise TypeError("the emulator's arrays have no operators")

    def __bool__(self):
        return bool(self._read())

    def __int__(self):
        return int(self._read())

    def __float__(self):
        return float(self._read())

    def _states(self):
        """The state of each byte, with the bytes of an element along an added last axis."""
        arena = self._allocation.arena
        offset = self.data.ptr - arena.base if self.size else 0
        shape, strides = (*self.shape, self.itemsize), (*self.strides, 1)
        return np.ndarray(shape, np.uint8, arena.states, offset, strides)

    def _read(self):
        _require_written(self._states())
        return self._values

    def _write(self, values):
        self._values[...] = values
        self._states()[...] = WRITTEN

    def _view(self, values):
        return ndarray(self._allocation, values)

    def _operand(self):
        """The values, as the input of one of CuPy's own kernels."""
        self.device.require_current()
        return self._read()

    @property
    def T(self):
        return self._view(self._values.T)

    def view(self, dtype):
        return self._view(self._values.view(dtype))

    def reshape(self, *shape):
        values = self._values.reshape(*shape)
        if self.size and not np.may_share_memory(values, self._values):
            return self.copy().reshape(*shape)
        return self._view(values)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, list | np.ndarray) for part in parts):
            raise TypeError("the emulator's arrays take no indices from the host")
        gathered = [axis for axis, part in enumerate(parts) if isinstance(part, ndarray)]
        if not gathered:
            # With an ellipsis, NumPy gives a view even of a single element, as CuPy does.
            return self._view(self._values[parts if ... in parts else (*parts, ...)])
        axis = gathered[0]
        others = (*parts[:axis], *parts[axis + 1 :])
        if not all(isinstance(part, slice) for part in others):
            raise NotImplementedError("the emulator combines an index array only with slices")
        return self[(*others[:axis], slice(None), *others[axis:])].take(parts[axis], axis)

    def take(self, indices, axis=None):
        """As in CuPy, indices that are out of range wrap around."""
        self.device.require_current()
        positions = _to_host(indices)
        if np.asarray(positions).dtype.kind not in "iu":
            raise IndexError("the emulator's index arrays must be of integer type")
        written = (self._states() == WRITTEN).all(axis=-1)
        if not written.take(positions, axis, mode="wrap").all():
            raise KernelError("uninitialised device memory is read")
        return upload(self.device, self._values.take(positions, axis, mode="wrap"))

    def copy(self, order="C"):
        return upload(self.device, self._operand().copy(order))

    def astype(self, dtype, order="K", copy=True):
        converted = self._operand().astype(dtype, order, copy=copy)
        if converted is self._values:
            return self
        if converted.dtype != self.dtype:
            converted = _flushed(_flushed(self._values).astype(dtype, order))
        return upload(self.device, converted)

    def get(self, *, order="C"):
        return self._read().copy(order)

    def set(self, arr):
        if not isinstance(arr, np.ndarray):
            raise TypeError("Only numpy.ndarray can be set to cupy.ndarray")
        if arr.dtype != self.dtype:
            raise TypeError(f"{arr.dtype} array cannot be set to {self.dtype} array")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        self._write(arr)

    def fill(self, value):
        self.device.require_current()
        self._write(_to_host(value))

    def sort(self, axis=-1):
        if not self.flags.c_contiguous or axis not in (-1, self.ndim - 1):
            raise NotImplementedError("only the last axis of a contiguous array can be sorted")
        values = self._operand()
        values.sort(kind="stable")
        if self.ndim == 1 and self.dtype.kind == "f":
            # CuPy's radix sort puts a NaN first if its sign bit is set.
            first = np.isnan(values) & np.signbit(values)
            values[:] = np.concatenate([values[first], values[~first]])

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device.id

    def __dlpack__(self, **negotiation):
        return Capsule(self)

    @property
    def __cuda_array_interface__(self):
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "strides": None if self.flags.c_contiguous else self.strides,
            "data": (self.data.ptr if self.size else 0, False),
            "stream": 1,
        }


def _require_written(states):
    if states.min(initial=WRITTEN) != WRITTEN:
        unwritten = np.argwhere((states != WRITTEN).any(axis=-1))
        raise KernelError(
            f"uninitialised device memory is read: {len(unwritten)} elements of an array of "
            f"shape {states.shape[:-1]}, the first at {unwritten[0].tolist()}"
        )


def _flushed(values):
    """CuPy's own kernels are compiled with -ftz=true too."""
    if values.dtype != np.float32:
        return values
    values = values.copy("K")
    denormal = np.abs(values) < np.finfo(np.float32).tiny
    return np.multiply(values, 0, out=values, where=denormal)


def _to_host(argument):
    if isinstance(argument, np.ndarray):
        raise TypeError(f"Unsupported type {type(argument)}")
    if isinstance(argument, list | tuple):
        return type(argument)(map(_to_host, argument))
    return argument._operand() if isinstance(argument, ndarray) else argument


def mirror(function, device, *arguments, **keywords):
    """Apply a NumPy function to device arrays."""
    keywords = {name: _to_host(value) for name, value in keywords.items()}
    with np.errstate(all="ignore"):
        return upload(device, np.asarray(function(*_to_host(arguments), **keywords)))


def _mirrored_method(function):
    return lambda self, *args, **keywords: mirror(function, self.device, self, *args, **keywords)


for _name in MIRRORED_METHODS:
    setattr(ndarray, _name, _mirrored_method(getattr(np.ndarray, _name)))


def allocate(device, shape, dtype, order):
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufcV" or dtype.hasobject:
        raise ValueError(f"Unsupported dtype {dtype}")
    shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    if min(shape, default=0) < 0:
        raise ValueError("Negative dimensions are not allowed")
    allocation = Allocation(device, math.prod(shape) * dtype.itemsize)
    values = np.ndarray(shape, dtype, allocation.arena.bytes, allocation.offset, order=order)
    return ndarray(allocation, values)


def upload(device, host):
    host = np.asarray(host)
    order = "F" if host.flags.fnc else "C"
    array = allocate(device, host.shape, host.dtype.newbyteorder("="), order)
    array._write(host)
    return array


def _from_interface(interface):
    arena, (pointer, _) = Arena.instance(), interface["data"]
    shape, dtype, strides = interface["shape"], interface["typestr"], interface.get("strides")
    values = np.ndarray(shape, dtype, arena.bytes, pointer - arena.base, strides)
    return ndarray(arena.allocation_at(pointer), values)


# The functions of the `cupy` module. Those that allocate do so on the machine's current device.


def empty(machine, shape, dtype=float, order="C"):
    return allocate(Device(machine), shape, dtype, order)


def zeros(machine, shape, dtype=float, order="C"):
    array = empty(machine, shape, dtype, order)
    array._write(np.zeros((), dtype))
    return array


def asarray(machine, a, dtype=None, order=None):
    device = Device(machine)
    if not isinstance(a, ndarray) and hasattr(a, "__cuda_array_interface__"):
        interface = a.__cuda_array_interface__
        if 0 in interface["shape"]:
            return empty(machine, interface["shape"], dtype or interface["typestr"])
        a = _from_interface(interface)
    if not isinstance(a, ndarray):
        return upload(device, np.asarray(a, dtype, order))
    if a.device != device:
        a = upload(device, a._read())
    laid_out = order in (None, "K") or a.flags[order]
    if laid_out and (dtype is None or a.dtype == dtype):
        return a
    return a.astype(a.dtype if dtype is None else dtype, order or "K")


def ascontiguousarray(machine, a, dtype=None):
    if not isinstance(a, ndarray):
        raise TypeError(f"Argument 'a' has incorrect type (expected cupy.ndarray, got {type(a)})")
    return asarray(machine, a if a.ndim else a.reshape(1), dtype, "C")


def asnumpy(a, *, order="C"):
    if hasattr(a, "__cuda_array_interface__"):
        array = a if isinstance(a, ndarray) else _from_interface(a.__cuda_array_interface__)
        return array.get(order=order)
    return np.asarray(a, order=order)


def from_dlpack(array):
    if array.__dlpack_device__()[0] != DLPACK_CUDA:
        raise BufferError("the emulator imports only arrays that are on a CUDA device")
    exported = array.__dlpack__(stream=1).array
    return exported._view(exported._values)
