"""Each planted fault is caught, and its correct twin passes."""

import re

import numpy as np
import pytest

from tests.emulator import KernelError, make_cupy

HELPERS = """
#define PLANT(wrong, right) (faulty ? (wrong) : (right))
#define UNLESS_FAULTY if (!faulty)
constexpr unsigned FULL = ~0u;
struct __align__(16) Quad { int values[4]; };
struct Triple { int a, b, c; };
__device__ __noinline__ Triple triple(int value) { return {value, value, value}; }
template <class T> __device__ __forceinline__ T* scratch() { __shared__ T cells[64]; return cells; }
"""

# Each body runs as 2 blocks of 64 threads, `t` in the block and `i` in the grid. `data` holds
# 128 zeros, `fresh` is 128 unwritten ints, and `tile` is 64 unwritten shared ints.
FAULTS = {
    "read_before_barrier": (
        "shared race|uninitialised shared",
        "tile[t] = t; UNLESS_FAULTY __syncthreads(); data[i] = tile[t ^ 32];",
    ),
    "overwrite_before_barrier": (
        "shared race",
        "tile[t] = t; __syncthreads(); data[i] = tile[0];"
        "UNLESS_FAULTY __syncthreads(); if (t == 0) tile[0] = 1;",
    ),
    "syncwarp_orders_one_warp": (
        "shared race",
        "tile[t] = t; __syncthreads(); data[i] = tile[0]; __syncwarp();"
        "UNLESS_FAULTY __syncthreads(); if (t == 0) tile[0] = 1;",
    ),
    "ballot_orders_no_memory": (
        "shared race",
        "tile[t] = t; __ballot_sync(FULL, 1); UNLESS_FAULTY __syncwarp(); data[i] = tile[t ^ 1];",
    ),
    "syncwarp_of_the_wrong_lanes": (
        "shared race",
        "tile[t] = t; __ballot_sync(FULL, 1); __syncwarp(0xffffu << (t & 16));"
        "data[i] = tile[t ^ PLANT(16, 1)];",
    ),
    "atomic_sum_read_early": (
        "shared race",
        "tile[t] = 0; __syncthreads(); if (t < 32) { atomicAdd(tile, 1); __ballot_sync(FULL, 1);"
        "UNLESS_FAULTY __syncwarp(); if (t == 0) data[i] = tile[0]; }",
    ),
    "plain_increment": ("global race", "if (faulty) data[0] += 1; else atomicAdd(data, 1);"),
    "race_between_blocks": ("global race.*another block", "data[PLANT(t, i)] = 1;"),
    "read_of_another_block": (
        "global race",
        "data[i] = 1; __syncthreads(); fresh[i] = data[i ^ PLANT(64, 32)];",
    ),
    "race_on_one_byte": ("global race", "((char*)data)[PLANT(i / 2, i)] = 1;"),
    "race_of_byte_and_word": (
        "global race",
        "if (i == 0) data[0] = 1; if (i == 1) ((char*)data)[PLANT(3, 4)] = 1;",
    ),
    "past_the_end": ("out-of-bounds global write", "data[i + faulty] = 1;"),
    "before_the_start": ("out-of-bounds global read", "fresh[i] = data[i - faulty];"),
    "wild_pointer": ("out-of-bounds", "data[i + PLANT(1ll << 44, 0)] = 1;"),
    "null_pointer": ("null pointer", "PLANT(null, data)[i] = 1;"),
    "past_shared_array": ("out-of-bounds array index", "tile[t + faulty] = 1;"),
    "past_shared_pointer": ("out-of-bounds shared", "scratch<short>()[t + faulty] = 1;"),
    "past_dynamic_shared": (
        "out-of-bounds shared",
        "extern __shared__ __align__(8) int dynamic[]; dynamic[t + faulty] = 1;",
    ),
    "past_local_array": (
        "out-of-bounds array index",
        "int local[4] = {}; data[i] = local[t % 4 + faulty];",
    ),
    "misaligned_load": ("misaligned", "fresh[i] = *(long long*)(data + PLANT(1, 2));"),
    "misaligned_struct": (
        "misaligned",
        "if (i == 0) *(Quad*)fresh = *(Quad*)(data + PLANT(2, 4));",
    ),
    "misaligned_atomic": ("misaligned", "atomicAdd((unsigned long long*)(data + faulty), 1);"),
    "unwritten_global": (
        "uninitialised global",
        "UNLESS_FAULTY fresh[i] = 1; data[i] += fresh[i];",
    ),
    "unwritten_struct": (
        "uninitialised global",
        "if (t == 0) { Triple* all = (Triple*)fresh; all[i / 2] = triple(t);"
        "*(Triple*)(data + i) = all[i / 2 + faulty]; }",
    ),
    "unwritten_counter": (
        "uninitialised shared atomic",
        "UNLESS_FAULTY tile[t] = 0; __syncthreads(); atomicAdd(tile, 1);",
    ),
    "shared_left_by_another_block": (
        "uninitialised shared",
        "if (t == 0 && (atomicAdd(data, 1) == 0 || !faulty)) tile[0] = 1;"
        "__syncthreads(); fresh[i] = tile[0];",
    ),
    "barrier_in_a_branch": (
        "divergent barrier",
        "if (t < PLANT(32, 64)) __syncthreads();\n__syncthreads();",
    ),
    "half_a_warp_returns": (
        "divergent barrier",
        "if (t >= PLANT(48, 32)) return; __syncthreads();",
    ),
    "caller_not_in_mask": ("bad mask", "if (t < 16) __syncwarp(PLANT(0xfffe, 0xffff));"),
    "mask_names_returned_lanes": ("bad mask", "if (t < 16) __any_sync(PLANT(FULL, 0xffff), 1);"),
    "shuffle_from_outside_mask": ("bad mask", "if (t < 16) __shfl_sync(0xffff, t, PLANT(16, 15));"),
    "shuffle_width": ("bad shuffle width", "__shfl_sync(FULL, t, 0, PLANT(12, 16));"),
    "collective_against_barrier": (
        "deadlock",
        "if (t < PLANT(16, 32)) __syncwarp(); __syncthreads();",
    ),
    "spin": ("deadlock", "while (atomicOr(data, 0) < faulty) {}"),
    "shift": ("undefined shift", "data[i] = 1u << (t % 32 + faulty);"),
    "float_cast": ("float cast", "data[i] = int(t * PLANT(1e9, 1e3));"),
    "division": ("division by zero", "data[i] = 100 / (t + 1 - faulty);"),
    "overflow": ("signed overflow", "data[i] = t * PLANT(1 << 30, 1 << 20);"),
}

SOURCE = HELPERS + "".join(
    f"""
extern "C" __global__ void {name}(int* data, int* fresh, int* null, int faulty) {{
  __shared__ int tile[64];
  const int t = threadIdx.x, i = blockIdx.x * 64 + t;
#line 7 "{name}.cu"
  {body}
}}"""
    for name, (_, body) in FAULTS.items()
)


def launch(name, faulty, **settings):
    cupy = make_cupy(**settings)
    arguments = (cupy.zeros(128, np.int32), cupy.empty(128, np.int32), None, np.int32(faulty))
    cupy.RawModule(code=SOURCE).get_function(name)((2,), (64,), arguments, shared_mem=256)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_caught_and_located_in_any_order(name):
    for seed in range(4):
        with pytest.raises(KernelError, match=FAULTS[name][0]) as caught:
            launch(name, faulty=True, order_seed=seed)
        assert re.search(rf"{name}\.cu:7", str(caught.value))
        launch(name, faulty=False, order_seed=seed)


@pytest.mark.parametrize("name", ["null_pointer", "division"])
def test_a_crash_without_checks_is_still_an_exception(name):
    with pytest.raises(KernelError):
        launch(name, faulty=True, checks=False)
    launch(name, faulty=False, checks=False)
