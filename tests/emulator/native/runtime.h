// State that the scheduler shares with the memory checker.
#pragma once

#include <cstddef>
#include <cstdint>

#include "calls.h"

#define EXPORT __attribute__((visibility("default")))
#define CALL_SITE __builtin_return_address(0)

namespace emulator {

constexpr int WARP_SIZE = 32;
constexpr int MAX_THREADS = 1024;
constexpr int MAX_WARPS = MAX_THREADS / WARP_SIZE;
constexpr size_t STACK_BYTES = 128 * 1024;  // build.py refuses frames of over half of this

// Written into each compiled module by assembly.py, once per kernel.
struct Layout {
  char* image;         // code and constants run from here to shared_window
  char* shared_window; // all of the module's shared variables, with gaps between them
  char* dynamic_shared;
  size_t static_bytes;
  size_t variable_count;
  struct {
    char* address;
    size_t size;
  } variables[];
};

// Time ticks at every launch, block, barrier and __syncwarp, and never restarts. Whatever is
// stamped with an old time is therefore harmless, and nothing needs clearing.
struct Clock {
  uint64_t now, launch_start, block_start;
  uint64_t last_barrier[MAX_WARPS];              // the last one that this warp took part in
  uint64_t last_full_sync[MAX_WARPS];            // __syncwarp of the whole warp
  uint64_t last_lane_sync[MAX_THREADS][WARP_SIZE];  // __syncwarp of this thread with that lane
};

extern Clock times;
extern int current_thread;  // -1 outside kernels
extern char* current_stack;

// Abandons the launch. Python turns each "{address}" in the message into file:line.
[[noreturn]] void fail(const void* site, const char* format, ...)
    __attribute__((format(printf, 2, 3), cold));

void open_shared_memory(const Layout& layout, size_t dynamic_bytes);
void close_shared_memory(const Layout& layout, size_t dynamic_bytes);
char* reserve(size_t bytes);

}  // namespace emulator
