"""Arguments, launch limits and scheduling."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.emulator import KernelError, make_cupy

SOURCE = """
extern __shared__ unsigned char dynamic[];
struct Job { const int* in; long long* out; short step; double scale; };
template <int size> __device__ int* scratch() { __shared__ int cells[size]; return cells; }

extern "C" __global__ void __launch_bounds__((1 << 6), 2)
scale(bool negate, Job job, int offset) {
  const int t = threadIdx.x;
  scratch<64>()[t] = job.in[t];
  dynamic[t] = job.step;
  __syncthreads();
  const long long value = scratch<64>()[63 - t] * job.scale + dynamic[63 - t] + offset;
  job.out[t] = negate ? -value : value;
}

extern "C" __global__ __launch_bounds__(1024) void arrivals(int* count, int* order) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  scratch<1024>()[thread] = block * blockDim.x * blockDim.y * blockDim.z + thread;
  order[atomicAdd(count, 1)] = scratch<1024>()[thread];
}
"""
JOB = np.dtype([("in", "u8"), ("out", "u8"), ("step", "i2"), ("scale", "f8")], align=True)


def kernel(cupy, name):
    return cupy.RawModule(code=SOURCE, options=("--fmad=false",)).get_function(name)


def scale_arguments(source, out):
    return True, np.array([(source.data.ptr, out.data.ptr, 3, 2.0)], JOB), np.int32(100)


def arrival_order(cupy, grid, block):
    order = cupy.empty(np.prod(grid + block), np.int32)
    kernel(cupy, "arrivals")(grid, block, (cupy.zeros(1, np.int32), order))
    return order.get()


@pytest.mark.parametrize("checks", [True, False])
def test_struct_of_pointers_is_passed_by_value(checks):
    cupy = make_cupy(checks=checks)
    source, out = cupy.asarray(np.arange(64, dtype=np.int32)), cupy.empty(64, np.int64)
    kernel(cupy, "scale")((1,), (64,), scale_arguments(source, out), shared_mem=64)
    np.testing.assert_array_equal(out.get(), -(np.arange(64)[::-1] * 2 + 103))
    assert [launch[:3] for launch in cupy.emulator.launches] == [("scale", (1,), (64,))]


def test_pointer_to_a_freed_array():
    cupy = make_cupy()
    out = cupy.empty(64, np.int64)
    arguments = scale_arguments(cupy.zeros(64, np.int32), out)
    with pytest.raises(KernelError, match="freed memory"):
        kernel(cupy, "scale")((1,), (64,), arguments, shared_mem=64)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": (0,)}, "grid"),
        ({"grid": (1, 65536)}, "grid"),
        ({"block": (1025,)}, "block"),
        ({"block": (13, 5)}, "over 64 threads"),
        ({"shared_mem": 48 * 1024 - 255}, "256 static"),
        ({"args": (True,)}, "takes 3 arguments"),
        ({"args": (True, np.zeros(1, JOB), 100)}, "4-byte integer, not a 8-byte"),
        ({"args": (True, np.zeros(1, JOB), np.float32(1))}, "not a 4-byte float"),
        ({"args": (True, np.zeros(1, "u8,u8,i2,f8"), np.int32(1))}, "not a 26-byte struct"),
    ],
)
def test_bad_launch_is_refused(change, message):
    cupy = make_cupy()
    source, out = cupy.zeros(64, np.int32), cupy.empty(64, np.int64)
    good = {"grid": (1,), "block": (64,), "args": scale_arguments(source, out)}
    good["shared_mem"] = 48 * 1024 - 256
    kernel(cupy, "scale")(**good)
    with pytest.raises(KernelError, match=message):
        kernel(cupy, "scale")(**good | change)


def test_host_arrays_and_other_devices_are_refused():
    cupy = make_cupy(devices=2)
    count = cupy.zeros(1, np.int32)
    with pytest.raises(TypeError, match="Unsupported type"):
        kernel(cupy, "arrivals")((1,), (1,), (count, np.zeros(2, np.int32)))
    with cupy.cuda.Device(1), pytest.raises(KernelError, match="not the current"):
        kernel(cupy, "arrivals")((1,), (1,), (count, count))


def test_every_thread_runs_once_in_an_order_set_by_the_seed():
    first, again, other = (
        arrival_order(make_cupy(order_seed=seed), (4, 3, 2), (5, 7, 3)) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(np.sort(first), np.arange(24 * 105))
    np.testing.assert_array_equal(first, again)
    assert (first // 105 != other // 105).any()
    assert (first % 105 != other % 105).any()


def test_launches_from_several_threads():
    cupy = make_cupy()
    with ThreadPoolExecutor(4) as pool:
        for order in pool.map(lambda _: arrival_order(cupy, (3,), (1024,)), range(40)):
            np.testing.assert_array_equal(np.sort(order), np.arange(3072))
    assert cupy.emulator.pools[0].used == 0


DECLARATIONS = """
#pragma once
namespace {
struct Pair { long long key; int value, spare; };
union Either { Pair pairs[32]; unsigned words[128]; };
__shared__ int at_file_scope;
}
template <class Visit> static __device__ int with_cell(Visit visit) {
  static __shared__ int cell;
  return visit(cell);
}
#define KERNEL(name, ...) __global__ void __launch_bounds__(__VA_ARGS__) name
extern "C" {
KERNEL(declared, sizeof(int) * (4 + 4))(int* out) {
  __shared__ Either either;
  __shared__ __align__(16) short first[32], second[2][32];
  alignas(8) __shared__ volatile char third[32];
  extern __align__(16) __shared__ Pair dynamic[];
  const int t = threadIdx.x;
  if (t == 0) at_file_scope = 1;
  either.pairs[t] = {t, t, 0};
  dynamic[t] = either.pairs[t];
#pragma unroll 2
  for (int row = 0; row < 2; ++row) second[row][t] = first[t] = third[t] = 2;
  out[t] = with_cell([&](int& cell) {
    if (t == 0) cell = 4;
    __syncthreads();
    return cell + at_file_scope + dynamic[31 - t].value + second[1][0] + first[0] + third[0];
  });
}
}
"""


def test_ways_to_declare_kernels_and_shared_memory():
    cupy = make_cupy()
    out = cupy.empty(32, np.int32)
    declared = cupy.RawModule(code=DECLARATIONS).get_function("declared")
    declared((1,), (32,), (out,), shared_mem=512)
    np.testing.assert_array_equal(out.get(), 42 - np.arange(32))
    assert (declared.max_threads_per_block, declared.shared_size_bytes) == (32, 744)
