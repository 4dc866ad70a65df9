"""Arrays, memory and devices behave as CuPy's do."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tests.emulator import KernelError, make_cupy

HOST = np.arange(12, dtype=np.float32).reshape(3, 4) * 5 % 7


@pytest.fixture
def cupy():
    return make_cupy(memory=1 << 16, devices=2)


@pytest.mark.parametrize(
    "operation",
    [
        lambda xp, a: a.T,
        lambda xp, a: a[1:, ::-2],
        lambda xp, a: a[1, 2],
        lambda xp, a: a[:0],
        lambda xp, a: a[xp.asarray([2, 0, -1])],
        lambda xp, a: a[1:, xp.asarray([3, 3])],
        lambda xp, a: a.take(xp.asarray([1, 0]), axis=1),
        lambda xp, a: a.T.reshape(-1),
        lambda xp, a: a.view(np.uint16),
        lambda xp, a: a.astype(np.int64),
        lambda xp, a: a.argmax(axis=1),
        lambda xp, a: xp.log(a[0, 1:]),
        lambda xp, a: xp.stack([a, a], axis=1),
        lambda xp, a: xp.concatenate([a, a[:1]]),
        lambda xp, a: xp.ascontiguousarray(a.T),
        lambda xp, a: xp.asarray(a, dtype=np.float64, order="F"),
    ],
)
def test_operation_matches_numpy(cupy, operation):
    result = operation(cupy, cupy.asarray(HOST))
    np.testing.assert_array_equal(cupy.asnumpy(result), operation(np, HOST), strict=True)


def test_layout(cupy):
    array = cupy.asarray(HOST.T)
    assert array.flags.f_contiguous
    assert array.get().flags.c_contiguous
    assert array.data.ptr % 256 == 0
    assert array[1:].data.ptr == array.data.ptr + 4
    assert cupy.empty(0).data.ptr == 0


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda xp, a: np.asarray(a), TypeError),
        (lambda xp, a: HOST + a, TypeError),
        (lambda xp, a: xp.log(HOST), TypeError),
        (lambda xp, a: xp.concatenate([a, HOST]), TypeError),
        (lambda xp, a: xp.ascontiguousarray(HOST), TypeError),
        (lambda xp, a: xp.asarray(["text"]), ValueError),
        (lambda xp, a: a.set(HOST.astype(float)), TypeError),
        (lambda xp, a: a.set(HOST[:2]), ValueError),
        (lambda xp, a: a[:, :2].set(HOST[:, :2]), RuntimeError),
        (lambda xp, a: a.T.sort(), NotImplementedError),
    ],
)
def test_misuse_is_refused(cupy, misuse, error):
    with pytest.raises(error):
        misuse(cupy, cupy.asarray(HOST))


def test_only_written_elements_can_be_read(cupy):
    array = cupy.empty((3, 4), np.float32)
    array[0].set(HOST[0])
    array[2].fill(0)
    np.testing.assert_array_equal(array[cupy.asarray([2, 0])].get(), [np.zeros(4), HOST[0]])
    for read in (array.get, array.sort, array[:, 1].get, lambda: array[cupy.asarray([1])]):
        with pytest.raises(KernelError, match="uninitialised"):
            read()


def test_sort(cupy):
    rows, line = cupy.asarray(HOST), cupy.asarray([np.nan, 2, -np.nan, 1])
    rows.sort()
    line.sort()
    np.testing.assert_array_equal(rows.get(), np.sort(HOST))
    np.testing.assert_array_equal(line.get(), [np.nan, 1, 2, np.nan])


def test_conversion_flushes_float32_denormals(cupy):
    assert cupy.asarray(np.float32([1e-40, 1])).astype(np.float64).get().tolist() == [0, 1]


def test_foreign_arrays_share_memory(cupy):
    array = cupy.asarray(HOST)
    foreign = SimpleNamespace(__cuda_array_interface__=array[:, 1].__cuda_array_interface__)
    cupy.asarray(foreign).fill(0)
    cupy.from_dlpack(array[:, 2]).fill(0)
    np.testing.assert_array_equal(array.get(), HOST * [1, 0, 0, 1])
    assert array.__dlpack_device__() == (2, 0)


def test_memory_is_counted_capped_and_freed_with_the_last_view(cupy):
    pool, device = cupy.get_default_memory_pool(), cupy.cuda.Device()
    view = cupy.empty(513, np.uint8)[:1]
    assert pool.used_bytes() == 1024
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty((1 << 16) - 1023, np.uint8)
    del view
    assert (pool.used_bytes(), pool.free_bytes(), cupy.emulator.pools[0].peak) == (0, 1024, 1024)
    assert device.mem_info == ((1 << 16) - 1024, 1 << 16)
    pool.free_all_blocks()
    assert device.mem_info == (1 << 16, 1 << 16)


def test_current_device_belongs_to_the_thread(cupy):
    with cupy.cuda.Device(1), ThreadPoolExecutor(1) as pool:
        array = cupy.zeros(1)
        assert pool.submit(cupy.cuda.runtime.getDevice).result() == 0
    assert (array.device.id, cupy.cuda.runtime.getDevice()) == (1, 0)
    with pytest.raises(ValueError, match="different from the current device"):
        cupy.log(array)
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="InvalidDevice"):
        cupy.cuda.Device(2).use()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="NoDevice"):
        make_cupy(devices=0).cuda.runtime.getDeviceCount()
