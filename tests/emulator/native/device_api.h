// CUDA's device API for g++. It includes no standard header and has only overloads that CUDA
// has, so that kernels see no more than they do under NVRTC.
#pragma once

#include "calls.h"

// __global__, __launch_bounds__ and __shared__ survive preprocessing; build.py rewrites them.
#define __device__
#define __host__
#define __constant__ const
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
// g++ would take it to mean that no other thread writes there during a barrier.
#define __restrict__

typedef __SIZE_TYPE__ size_t;

// Constant for any one thread; being const also spares them the sanitizer's calls.
extern "C" const emulator::Index threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

extern "C" int printf(const char*, ...);
[[noreturn]] inline void __trap() { emulator::trap(); }

#define EMULATOR_VECTORS(name, T)                                   \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; };              \
  struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }        \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

template <class T>
T __ldg(const T* address) { return *address; }

// Barriers

#define EMULATOR_SITE const char* file = __builtin_FILE(), int line = __builtin_LINE()
inline void __syncthreads(EMULATOR_SITE) { emulator::block_barrier(false, file, line); }
inline int __syncthreads_count(int vote, EMULATOR_SITE) {
  return emulator::block_barrier(vote, file, line);
}
inline int __syncthreads_or(int vote, EMULATOR_SITE) {
  return __syncthreads_count(vote, file, line) != 0;
}
inline int __syncthreads_and(int vote, EMULATOR_SITE) {
  return __syncthreads_count(!vote, file, line) == 0;
}

// Warp collectives

namespace emulator {

template <class T>
Bits to_bits(T value) {
  if constexpr (sizeof(T) == 8) return __builtin_bit_cast(Bits, value);
  else return __builtin_bit_cast(unsigned, value);
}

template <class T>
T from_bits(Bits bits) {
  if constexpr (sizeof(T) == 8) return __builtin_bit_cast(T, bits);
  else return __builtin_bit_cast(T, unsigned(bits));
}

}  // namespace emulator

#define EMULATOR_WARP(operation, ...) \
  emulator::warp_collective(emulator::WarpOperation::operation, __VA_ARGS__)

inline void __syncwarp(unsigned mask = ~0u) { EMULATOR_WARP(sync, mask, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return EMULATOR_WARP(ballot, mask, vote != 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) == mask; }

#define EMULATOR_SHUFFLE(name, operation, T, Operand)                           \
  inline T name(unsigned mask, T value, Operand operand, int width = warpSize) { \
    return emulator::from_bits<T>(                                              \
        EMULATOR_WARP(operation, mask, emulator::to_bits(value), operand, width)); \
  }
#define EMULATOR_EXCHANGES(T)                                      \
  EMULATOR_SHUFFLE(__shfl_sync, shuffle, T, int)                   \
  EMULATOR_SHUFFLE(__shfl_up_sync, shuffle_up, T, unsigned)        \
  EMULATOR_SHUFFLE(__shfl_down_sync, shuffle_down, T, unsigned)    \
  EMULATOR_SHUFFLE(__shfl_xor_sync, shuffle_xor, T, int)           \
  inline unsigned __match_any_sync(unsigned mask, T value) {       \
    return EMULATOR_WARP(match, mask, emulator::to_bits(value));   \
  }
EMULATOR_EXCHANGES(int)
EMULATOR_EXCHANGES(unsigned)
EMULATOR_EXCHANGES(long)
EMULATOR_EXCHANGES(unsigned long)
EMULATOR_EXCHANGES(long long)
EMULATOR_EXCHANGES(unsigned long long)
EMULATOR_EXCHANGES(float)
EMULATOR_EXCHANGES(double)

#if __CUDA_ARCH__ >= 800
#define EMULATOR_REDUCE(name, operation, T) \
  inline T name(unsigned mask, T value) { return EMULATOR_WARP(operation, mask, value); }
EMULATOR_REDUCE(__reduce_add_sync, add, int)
EMULATOR_REDUCE(__reduce_min_sync, min, int)
EMULATOR_REDUCE(__reduce_max_sync, max, int)
EMULATOR_REDUCE(__reduce_add_sync, add, unsigned)
EMULATOR_REDUCE(__reduce_min_sync, min, unsigned)
EMULATOR_REDUCE(__reduce_max_sync, max, unsigned)
EMULATOR_REDUCE(__reduce_and_sync, bit_and, unsigned)
EMULATOR_REDUCE(__reduce_or_sync, bit_or, unsigned)
EMULATOR_REDUCE(__reduce_xor_sync, bit_xor, unsigned)
#endif

// Atomics. Signed sums wrap, as they do on the device.

#ifdef __SANITIZE_THREAD__
#define EMULATOR_ANNOUNCE(address) emulator::announce_atomic(address, sizeof *address)
#else
#define EMULATOR_ANNOUNCE(address)
#endif

#define EMULATOR_UNCHECKED __attribute__((noipa, no_sanitize("thread", "undefined")))

namespace emulator {

template <class T, class Update>
EMULATOR_UNCHECKED T update_unchecked(T* address, Update update) {
  const T old = *address;
  *address = update(old);
  return old;
}

}  // namespace emulator

#define EMULATOR_ATOMIC(name, T, updated, ...)                                   \
  inline T name(T* address, ##__VA_ARGS__, T value) {                            \
    EMULATOR_ANNOUNCE(address);                                                  \
    return emulator::update_unchecked(                                           \
        address, [=](T old) __attribute__((always_inline)) { return (T)(updated); }); \
  }
#define EMULATOR_ORDER_AND_BIT_ATOMICS(T)                      \
  EMULATOR_ATOMIC(atomicMin, T, value < old ? value : old)     \
  EMULATOR_ATOMIC(atomicMax, T, value > old ? value : old)     \
  EMULATOR_ATOMIC(atomicAnd, T, old & value)                   \
  EMULATOR_ATOMIC(atomicOr, T, old | value)                    \
  EMULATOR_ATOMIC(atomicXor, T, old ^ value)
#define EMULATOR_INTEGER_ATOMICS(T)                            \
  EMULATOR_ORDER_AND_BIT_ATOMICS(T)                            \
  EMULATOR_ATOMIC(atomicAdd, T, emulator::Bits(old) + value)   \
  EMULATOR_ATOMIC(atomicExch, T, value)                        \
  EMULATOR_ATOMIC(atomicCAS, T, old == expected ? value : old, T expected)
EMULATOR_INTEGER_ATOMICS(int)
EMULATOR_INTEGER_ATOMICS(unsigned)
EMULATOR_INTEGER_ATOMICS(unsigned long long)
EMULATOR_ORDER_AND_BIT_ATOMICS(long long)
EMULATOR_ATOMIC(atomicSub, int, unsigned(old) - value)
EMULATOR_ATOMIC(atomicSub, unsigned, old - value)
EMULATOR_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
EMULATOR_ATOMIC(atomicAdd, float, old + value)
EMULATOR_ATOMIC(atomicAdd, double, old + value)
EMULATOR_ATOMIC(atomicExch, float, value)

#include "device_math.h"
#include "entry.h"
