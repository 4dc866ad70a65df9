// Types and small tools that every kernel uses. NVRTC offers no standard headers.
//
// The host chooses CODE, VALUE and CRITERION when it compiles; the defaults let each file compile
// on its own. It also reads the plain structs and the kernel signatures from these sources
// (backends/cuda/sources.py), so they declare one name per field.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

#ifndef CODE
#define CODE u16
#endif
#ifndef VALUE
#define VALUE float
#endif

using Code = CODE;    // a binned feature value
using Value = VALUE;  // a raw one

#define DEVICE __device__ __forceinline__

constexpr int MISSING = Code(-1);
constexpr int LARGEST_INT = 0x7FFFFFFF;
constexpr u32 ALL_LANES = 0xFFFFFFFFu;

DEVICE double infinity() { return __longlong_as_double(0x7FF0000000000000ll); }
DEVICE double not_a_number() { return __longlong_as_double(0x7FF8000000000000ll); }

DEVICE int lane() { return threadIdx.x % 32; }
DEVICE i64 thread_in_grid() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE i64 threads_in_grid() { return i64(gridDim.x) * blockDim.x; }

// A mask of the lowest 0 to 32 bits.
DEVICE u32 low_bits(int count) { return u32((1ull << count) - 1); }
DEVICE int lowest_bit(u32 mask) { return __ffs(mask) - 1; }
DEVICE int bit_length(u32 number) { return 32 - __clz(number); }
