// Runs a launch: one block at a time, each thread a fiber that runs until it has to wait.
#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>

#include "fiber.h"
#include "runtime.h"

extern "C" {
EXPORT emulator::Index threadIdx, blockIdx, blockDim, gridDim;
}

namespace emulator {

Clock times;
int current_thread = -1;
char* current_stack;

namespace {

struct Thread {
  void* fiber;  // null until the thread starts
  char* stack;
  const void* site;  // where it waits
  Bits value, result;
  Index index;
  WarpOperation operation;
  unsigned mask;
  int operand, width;
};

struct Warp {
  unsigned alive, in_collective;  // masks of lanes
};

struct Barrier {
  int arrived, in_favour, line;
  const char* file;
  const void* site;
};

// The odd pitch keeps the stacks' tops out of each other's cache sets.
constexpr size_t STACK_PITCH = STACK_BYTES + 9 * 64;
constexpr unsigned ALL_LANES = ~0u;

void (*kernel)(const char*);
const char* arguments;
int thread_count, warp_count, threads_alive;
Thread threads[MAX_THREADS];
Warp warps[MAX_WARPS];
Barrier barrier;
int last_votes;

// Last in, first out: a warp runs on to its next barrier while its stacks are in the cache.
int ready[MAX_THREADS], ready_count;
char* free_stacks[MAX_THREADS];
int free_stack_count;
std::minstd_rand random_order;

void* host_fiber;
pthread_t host_thread;
char error[1024];

template <class Visit>
void for_each_lane(unsigned mask, Visit visit) {
  for (; mask; mask &= mask - 1) visit(__builtin_ctz(mask));
}

void wake_lanes(int warp, unsigned mask) {
  const unsigned draw = random_order(), odd_step = draw >> 8 | 1;
  int count = ready_count;
  for (unsigned turn = 0; turn < WARP_SIZE; ++turn) {
    const unsigned lane = (draw + turn * odd_step) % WARP_SIZE;
    if (mask >> lane & 1) ready[count++] = warp * WARP_SIZE + lane;
  }
  ready_count = count;
}

void wake_block() {
  int order[MAX_WARPS];
  std::iota(order, order + warp_count, 0);
  std::shuffle(order, order + warp_count, random_order);
  for (int turn = 0; turn < warp_count; ++turn) wake_lanes(order[turn], warps[order[turn]].alive);
}

Thread& take_ready_thread() {
  current_thread = ready[--ready_count];
  threadIdx = threads[current_thread].index;
  return threads[current_thread];
}

// Warps that have returned do not hold a barrier up, and it does not order their accesses.
void release_barrier_if_complete() {
  if (barrier.arrived == 0 || barrier.arrived < threads_alive) return;
  ++times.now;
  for (int warp = 0; warp < warp_count; ++warp) {
    if (!warps[warp].alive) continue;
    const int lanes = std::min(WARP_SIZE, thread_count - warp * WARP_SIZE);
    if (__builtin_popcount(warps[warp].alive) != lanes)
      fail(barrier.site, "divergent barrier: only lanes %08x of warp %d reach it",
           warps[warp].alive, warp);
    times.last_barrier[warp] = times.now;
  }
  last_votes = barrier.in_favour;
  barrier = {};
  wake_block();
}

// With no barrier complete, some thread must be stuck in a warp collective.
[[noreturn]] void report_deadlock() {
  int warp = 0;
  while (!warps[warp].in_collective) ++warp;
  current_thread = warp * WARP_SIZE + __builtin_ctz(warps[warp].in_collective);
  const Thread& stuck = threads[current_thread];
  if (const unsigned gone = stuck.mask & ~warps[warp].alive)
    fail(stuck.site, "bad mask %08x: lanes %08x have returned or do not exist", stuck.mask, gone);
  fail(stuck.site, "deadlock: lanes of mask %08x wait elsewhere, or with another mask", stuck.mask);
}

[[noreturn]] void run_threads();

void run_next(void** suspended) {
  if (ready_count == 0) report_deadlock();
  Thread& next = take_ready_thread();
  if (!next.fiber) {
    next.stack = free_stacks[--free_stack_count];
    next.fiber = new_fiber(next.stack + STACK_BYTES, run_threads);
  }
  current_stack = next.stack;
  if (suspended != &next.fiber) switch_fiber(suspended, next.fiber);
}

// A thread that returns hands its stack straight to one that has yet to start, so a kernel
// that never waits runs without any switch.
void run_threads() {
  for (;;) {
    kernel(arguments);
    warps[current_thread / WARP_SIZE].alive &= ~(1u << current_thread % WARP_SIZE);
    --threads_alive;
    release_barrier_if_complete();
    if (ready_count == 0 || threads[ready[ready_count - 1]].fiber) break;
    Thread& next = take_ready_thread();
    next.fiber = next.stack = current_stack;  // any non-null fiber marks it as started
  }
  free_stacks[free_stack_count++] = current_stack;
  void* finished;
  if (threads_alive) run_next(&finished);
  switch_fiber(&finished, host_fiber);
  __builtin_unreachable();
}

int shuffle_source(const Thread& thread, int lane) {
  const int first = lane & -thread.width, end = first + thread.width;
  const int step = thread.operand % unsigned(WARP_SIZE);  // the hardware reads five bits
  switch (thread.operation) {
    case WarpOperation::shuffle_up: return lane - step >= first ? lane - step : lane;
    case WarpOperation::shuffle_down: return lane + step < end ? lane + step : lane;
    case WarpOperation::shuffle_xor: return (lane ^ step) < end ? lane ^ step : lane;
    default: return first + (step & (thread.width - 1));
  }
}

// Operands arrive extended to 64 bits, so one signed comparison serves int and unsigned.
Bits combine(WarpOperation operation, long long left, long long right) {
  switch (operation) {
    case WarpOperation::add: return left + right;
    case WarpOperation::min: return std::min(left, right);
    case WarpOperation::max: return std::max(left, right);
    case WarpOperation::bit_and: return left & right;
    case WarpOperation::bit_xor: return left ^ right;
    default: return left | right;
  }
}

void complete_collective(WarpOperation operation, int warp, unsigned mask) {
  Thread* lanes = threads + warp * WARP_SIZE;
  switch (operation) {
    case WarpOperation::sync:  // the only collective that orders memory
      ++times.now;
      if (mask == ALL_LANES) {
        times.last_full_sync[warp] = times.now;
        return;
      }
      return for_each_lane(mask, [&](int lane) {
        uint64_t* synced = times.last_lane_sync[warp * WARP_SIZE + lane];
        for_each_lane(mask, [&](int other) { synced[other] = times.now; });
      });
    case WarpOperation::match:
      while (mask) {
        const Bits value = lanes[__builtin_ctz(mask)].value;
        unsigned peers = 0;
        for_each_lane(mask,
                      [&](int lane) { peers |= unsigned(lanes[lane].value == value) << lane; });
        for_each_lane(peers, [&](int lane) { lanes[lane].result = peers; });
        mask &= ~peers;
      }
      return;
    case WarpOperation::shuffle:
    case WarpOperation::shuffle_up:
    case WarpOperation::shuffle_down:
    case WarpOperation::shuffle_xor:
      return for_each_lane(mask, [&](int lane) {
        const int source = shuffle_source(lanes[lane], lane);
        if (!(mask >> source & 1))
          fail(lanes[lane].site, "bad mask %08x: lane %d reads lane %d", mask, lane, source);
        lanes[lane].result = lanes[source].value;
      });
    default:
      Bits total = lanes[__builtin_ctz(mask)].value;
      for_each_lane(mask & (mask - 1),
                    [&](int lane) { total = combine(operation, total, lanes[lane].value); });
      for_each_lane(mask, [&](int lane) { lanes[lane].result = total; });
  }
}

Index unflatten(uint64_t flat, Index extent) {
  return {unsigned(flat % extent.x), unsigned(flat / extent.x % extent.y),
          unsigned(flat / extent.x / extent.y)};
}

void run_block() {
  times.block_start = ++times.now;
  for (int warp = 0; warp < warp_count; ++warp) {
    const int absent = std::max(0, (warp + 1) * WARP_SIZE - thread_count);
    warps[warp] = {ALL_LANES >> absent};
  }
  for (int thread = 0; thread < thread_count; ++thread) threads[thread].fiber = nullptr;
  threads_alive = thread_count;
  barrier = {};
  ready_count = 0;
  wake_block();
  run_next(&host_fiber);
  current_thread = -1;
}

// The last resort, for what the checks miss and for kernels built without them.
struct sigaction earlier_actions[NSIG];

void on_signal(int number) {
  if (current_thread >= 0 && pthread_equal(pthread_self(), host_thread))
    fail(nullptr, "%s", strsignal(number));
  sigaction(number, &earlier_actions[number], nullptr);
  raise(number);
}

void catch_signals() {
  struct sigaction action = {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_NODEFER | SA_ONSTACK;  // the handler leaves by switching fibers
  for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL})
    sigaction(number, &action, &earlier_actions[number]);
}

void reclaim_stacks() {
  static char* const stacks = reserve(MAX_THREADS * STACK_PITCH);
  for (free_stack_count = 0; free_stack_count < MAX_THREADS; ++free_stack_count)
    free_stacks[free_stack_count] = stacks + free_stack_count * STACK_PITCH;
}

__attribute__((constructor)) void start_up() {
  reclaim_stacks();
  catch_signals();
}

}  // namespace

void fail(const void* site, const char* format, ...) {
  char message[512];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  snprintf(error, sizeof error, "%s\n  in block (%u, %u, %u), thread %d, at {%p}", message,
           blockIdx.x, blockIdx.y, blockIdx.z, current_thread, site);
  void* abandoned;
  switch_fiber(&abandoned, host_fiber);
  __builtin_unreachable();
}

void trap() { fail(CALL_SITE, "trap"); }

int block_barrier(bool vote, const char* file, int line) {
  if (barrier.arrived++ == 0) {
    barrier.file = file;
    barrier.line = line;
    barrier.site = CALL_SITE;
  } else if (line != barrier.line || (file != barrier.file && strcmp(file, barrier.file))) {
    fail(CALL_SITE, "divergent barrier: other threads wait at {%p}", barrier.site);
  }
  barrier.in_favour += vote;
  release_barrier_if_complete();
  run_next(&threads[current_thread].fiber);
  return last_votes;  // still ours: the next barrier cannot complete without this thread
}

Bits warp_collective(WarpOperation operation, unsigned mask, Bits value, int operand, int width) {
  const int warp = unsigned(current_thread) / WARP_SIZE;
  const int lane = unsigned(current_thread) % WARP_SIZE;
  if (!(mask >> lane & 1)) fail(CALL_SITE, "bad mask %08x: it lacks the calling lane", mask);
  if (width < 1 || width > WARP_SIZE || (width & (width - 1)))
    fail(CALL_SITE, "bad shuffle width %d", width);

  Thread& self = threads[current_thread];
  self.site = CALL_SITE;
  self.operation = operation;
  self.mask = mask;
  self.value = operation == WarpOperation::ballot ? value << lane : value;
  self.operand = operand;
  self.width = width;

  unsigned& waiting = warps[warp].in_collective;
  waiting |= 1u << lane;
  if ((waiting & mask) == mask) {
    bool same_call = true;
    for_each_lane(mask, [&](int other) {
      const Thread& peer = threads[warp * WARP_SIZE + other];
      same_call &= peer.mask == mask && peer.operation == operation;
    });
    if (same_call) {
      complete_collective(operation, warp, mask);
      waiting &= ~mask;
      wake_lanes(warp, mask);
    }
  }
  run_next(&self.fiber);
  return self.result;
}

// Returns null, or the description of the first fault. `shape` is the grid, then the block.
extern "C" EXPORT const char* launch(void (*entry)(const char*), const char* packed_arguments,
                                     const Layout* layout, const Index* shape,
                                     size_t dynamic_bytes, unsigned seed) {
  kernel = entry;
  arguments = packed_arguments;
  gridDim = shape[0];
  blockDim = shape[1];
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  warp_count = (thread_count + WARP_SIZE - 1) / WARP_SIZE;
  for (int thread = 0; thread < thread_count; ++thread)
    threads[thread].index = unflatten(thread, blockDim);
  host_thread = pthread_self();
  random_order.seed(seed);
  error[0] = 0;
  times.launch_start = ++times.now;

  // A step that is coprime to the count visits every block once.
  const uint64_t block_count = uint64_t(gridDim.x) * gridDim.y * gridDim.z;
  uint64_t block = random_order() % block_count, step = random_order() % block_count;
  while (std::gcd(step, block_count) != 1) ++step;

  open_shared_memory(*layout, dynamic_bytes);
  for (uint64_t done = 0; done < block_count && !error[0]; ++done) {
    blockIdx = unflatten(block, gridDim);
    run_block();
    block = (block + step) % block_count;
  }
  close_shared_memory(*layout, dynamic_bytes);
  if (!error[0]) return nullptr;
  reclaim_stacks();
  return error;
}

}  // namespace emulator
