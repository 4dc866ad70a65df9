// The calls that compiled kernels make into the runtime. Both sides include this file.
#pragma once

namespace emulator {

using Bits = unsigned long long;

struct Index {
  unsigned x, y, z;
};

enum class WarpOperation {
  sync, ballot, match,
  shuffle, shuffle_up, shuffle_down, shuffle_xor,
  add, min, max, bit_and, bit_or, bit_xor,
};

#pragma GCC visibility push(default)
int block_barrier(bool vote, const char* file, int line);  // returns the votes in favour
Bits warp_collective(WarpOperation operation, unsigned mask, Bits value, int operand = 0,
                     int width = 32);
void announce_atomic(const void* address, unsigned size);
[[noreturn]] void trap();
#pragma GCC visibility pop

}  // namespace emulator
