"""The device API gives CUDA's results."""

import numpy as np
import pytest

from tests.emulator import make_cupy
from tests.emulator.errors import CompileException

T = np.arange(64)
LANE, BASE = T % 32, T // 32 * 32
THIRDS = [sum(1 << lane for lane in range(32) if lane % 3 == rest) for rest in range(3)]
TINY = "__int_as_float(one)"  # the smallest float32 denormal

# An expression, and its value in each of 64 threads `t`. `one` is unknown to the compiler.
CASES = [
    ("__shfl_sync(FULL, t, 37)", BASE + 5),
    ("__shfl_sync(FULL, t, -1, 8)", T // 8 * 8 + 7),
    ("__shfl_up_sync(FULL, t, 3, 16)", np.where(T % 16 >= 3, T - 3, T)),
    ("__shfl_down_sync(FULL, t, 3)", np.where(LANE < 29, T + 3, T)),
    ("__shfl_xor_sync(FULL, -(1ll << 40) * t, 5)", -(T ^ 5) << 40),
    ("__shfl_xor_sync(FULL, t, 8, 8)", T & ~8),
    ("__shfl_xor_sync(FULL, t / 2.0, 1) * 2", T ^ 1),
    ("__ballot_sync(FULL, t % 32 % 3 == 0)", THIRDS[0]),
    ("__ballot_sync(0xffffu << (t & 16), 7)", 0xFFFF << (T & 16)),
    ("__any_sync(FULL, t == 40)", T >= 32),
    ("__all_sync(FULL, t != 40)", T < 32),
    ("__match_any_sync(FULL, (t % 32 % 3ll) << 40)", np.take(THIRDS, LANE % 3)),
    ("__reduce_add_sync(FULL, -t)", -(BASE * 32 + 496)),
    ("__reduce_min_sync(FULL, t - 5)", BASE - 5),
    ("__reduce_max_sync(FULL, t - 5u)", np.where(T < 32, 2**32 - 1, 58)),
    ("__reduce_or_sync(FULL, unsigned(t))", BASE + 31),
    ("__syncthreads_count(t % 4)", 48),
    ("__syncthreads_or(t == 63) + 2 * __syncthreads_and(t) + 4 * __syncthreads_and(one)", 5),
    ("__popcll(~0ull << t)", 64 - T),
    ("__ffs(t)", [(t & -t).bit_length() for t in range(64)]),
    ("__clz(t) + __clzll(t)", [96 - 2 * t.bit_length() for t in range(64)]),
    ("__fns(0xaaaaaaaa, 3, t)", np.where(T == 0, 3, np.where(T < 16, 2 * T + 1, 2**32 - 1))),
    ("__fns(0xaaaaaaaa, 2, -one)", 1),
    ("__umulhi(~0u, t + 1) + __umul64hi(~0ull, t + 1)", 2 * T),
    ("min(-one, 1u) + max(-1ll, 0ll)", 1),
    ("fmin(0.0 / (one - 1.0), 3.0) + fmax(4.0, 0.0 / (one - 1.0))", 7),
    ("__double2ll_rn(t - 10.5)", np.rint(T - 10.5)),
    ("__double2ll_rn(1e30 * one)", 2**63 - 1),
    ("__float_as_uint(__double2float_rd(one - 1e-12))", 0x3F7FFFFF),
    ("__float_as_uint(__double2float_rd(-one - 1e-12))", 0xBF800001),
    ("__float_as_uint(__double2float_rd(1e300 * one))", 0x7F7FFFFF),
    ("frexp(3.0 * one, &cell) == 0.75 ? ldexp(1.0, cell) : 0", 4),
    ("(atomicMin(&wide, t - 9ll), __syncthreads(), wide)", -9),
    ("(atomicMax((unsigned long long*)&wide, t - 9ull), __syncthreads(), wide)", -1),
    ("(atomicAdd((int*)&wide, 1 << 30), __syncthreads(), wide)", 0),
    ("__syncthreads_count(atomicCAS((int*)&wide, 0, t + 1) == 0)", 1),
    (f"{TINY} == 0", 1),
    (f"double({TINY}) == 0", 1),
    (f"__float_as_int({TINY} * 1e20f)", 0),
    ("__float_as_int(float(1e-40 * one))", 0),
    (f"__float_as_int(__shfl_sync(FULL, {TINY}, 0))", 1),
    ("__double_as_longlong(__longlong_as_double(one) * 3)", 3),
    ("(one + 0x1p-30) * (one - 0x1p-30) - 1 == 0", 1),
    ("lookup(TABLE, t % 3) * FACTOR", (T % 3 + 4) * 10),
]

SOURCE = """
constexpr unsigned FULL = ~0u;
__constant__ int TABLE[] = {4, 5, 6};
__device__ int lookup(const int* __restrict__ table, int at) { return table[at]; }
""" + "".join(
    f"""
extern "C" __global__ void case_{number}(long long* out, int one) {{
  __shared__ long long wide;
  int t = threadIdx.x, cell;
  if (t == 0) wide = 0;
  __syncthreads();
  out[t] = {expression};
}}"""
    for number, (expression, _) in enumerate(CASES)
)


@pytest.mark.parametrize("number", range(len(CASES)), ids=[case[0] for case in CASES])
def test_expression(number):
    cupy = make_cupy()
    out = cupy.empty(64, np.int64)
    kernel = cupy.RawModule(code=SOURCE, options=("-DFACTOR=10",)).get_function(f"case_{number}")
    kernel((1,), (64,), (out, np.int32(1)))
    np.testing.assert_array_equal(out.get(), CASES[number][1])


@pytest.mark.parametrize(
    "statement",
    ["__reduce_add_sync(~0u, 1)", "atomicAdd(out, 1ll)", "min(*out, 1)", "uint32_t unknown"],
)
def test_what_cuda_lacks_does_not_compile(statement):
    source = f'#line 5 "lack.cu"\nextern "C" __global__ void k(long long* out) {{ {statement}; }}'
    with pytest.raises(CompileException, match=r"lack\.cu:5"):
        make_cupy(arch=750).RawModule(code=source).get_function("k")
