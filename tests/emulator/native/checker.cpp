// Checks every load and store of a kernel. g++'s -fsanitize=thread and -fsanitize=undefined
// insert the calls; this file answers them in place of the sanitizers' own libraries.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime.h"

#define INLINE inline __attribute__((always_inline))

namespace emulator {

char* reserve(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) {
    perror("the emulator cannot reserve address space");
    abort();
  }
  return static_cast<char*>(pages);
}

namespace {

enum State : uint8_t { UNMAPPED, FREED, UNWRITTEN, WRITTEN };  // as in memory.py
enum Kind { READ, WRITE, ATOMIC };
const char* const KIND_NAMES[] = {"read", "write", "atomic"};

// Who touched a location, and when.
struct Stamp {
  uint64_t bits;

  static Stamp now(Kind kind) { return {times.now << 12 | unsigned(current_thread) << 2 | kind}; }
  uint64_t time() const { return bits >> 12; }
  unsigned thread() const { return (bits >> 2) % MAX_THREADS; }
  Kind kind() const { return Kind(bits % 4); }
};

// Many threads may read a location, or update it atomically. Two of them stand for all: the
// latest, and the one that is hardest to synchronise with.
struct Accesses {
  Stamp latest, farthest;
};

struct History {
  Accesses writes, reads;
};

// Four bytes share a history until a launch touches only some of them.
struct Word {
  History history;
  uint64_t split_time;
};

struct Space {
  size_t size;
  char* base;
  uint8_t* states = reinterpret_cast<uint8_t*>(reserve(size));
  Word* words = reinterpret_cast<Word*>(reserve(size / 4 * sizeof(Word)));
  History* bytes = reinterpret_cast<History*>(reserve(size * sizeof(History)));
};

constexpr size_t ARENA_BYTES = size_t(8) << 30, SHARED_WINDOW_BYTES = 16 << 20;
constexpr size_t NULL_PAGE_BYTES = 1 << 20;
Space global{ARENA_BYTES, reserve(ARENA_BYTES)};
Space shared{SHARED_WINDOW_BYTES, nullptr};
const char* constants;

enum Distance { ORDERED, OTHER_LANE, OTHER_WARP, OTHER_BLOCK };

// What separates the running thread from an earlier access that nothing orders before it.
template <bool is_shared>
INLINE Distance distance(Stamp earlier) {
  const uint64_t time = earlier.time();
  if (time < times.block_start)
    return is_shared || time < times.launch_start ? ORDERED : OTHER_BLOCK;
  const unsigned self = current_thread, thread = earlier.thread(), warp = thread / WARP_SIZE;
  if (thread == self || time < times.last_barrier[warp]) return ORDERED;
  if (warp != self / WARP_SIZE) return OTHER_WARP;
  const bool synced =
      time < times.last_full_sync[warp] || time < times.last_lane_sync[self][thread % WARP_SIZE];
  return synced ? ORDERED : OTHER_LANE;
}

template <bool is_shared>
INLINE void forbid_race(const Accesses& accesses, Kind kind, const void* site) {
  for (const Stamp earlier : {accesses.latest, accesses.farthest}) {
    if (kind == ATOMIC && earlier.kind() == ATOMIC) continue;
    if (const Distance apart = distance<is_shared>(earlier))
      fail(site, "%s race: this %s is not ordered after the %s by thread %u of %s block",
           is_shared ? "shared" : "global", KIND_NAMES[kind], KIND_NAMES[earlier.kind()],
           earlier.thread(), apart == OTHER_BLOCK ? "another" : "this");
  }
}

template <bool is_shared, Kind kind>
INLINE void record(History& history, const void* site) {
  if (is_shared && kind != WRITE && history.writes.latest.time() < times.block_start)
    fail(site, "uninitialised shared %s", KIND_NAMES[kind]);
  forbid_race<is_shared>(history.writes, kind, site);
  if (kind != READ) forbid_race<is_shared>(history.reads, kind, site);

  Accesses& accesses = kind == READ ? history.reads : history.writes;
  if (kind != WRITE) {
    const Distance apart = distance<is_shared>(accesses.latest);
    if (apart && apart >= distance<is_shared>(accesses.farthest))
      accesses.farthest = accesses.latest;
  }
  accesses.latest = Stamp::now(kind);
}

// One access, within one word.
template <bool is_shared, Kind kind>
INLINE void check_word(size_t offset, size_t size, const void* site) {
  Space& space = is_shared ? shared : global;
  uint8_t* states = space.states + offset;
  if (memcmp(states, "\3\3\3\3", size)) {
    static_assert(WRITTEN == 3);
    const uint8_t worst = *std::min_element(states, states + size);
    if (worst == UNMAPPED)
      fail(site, "out-of-bounds %s %s", is_shared ? "shared" : "global", KIND_NAMES[kind]);
    if (worst == FREED) fail(site, "%s of freed memory", KIND_NAMES[kind]);
    if (kind != WRITE) fail(site, "uninitialised global %s", KIND_NAMES[kind]);
    memset(states, WRITTEN, size);
  }

  Word& word = space.words[offset / 4];
  if (word.split_time != times.launch_start) {
    if (size == 4) return record<is_shared, kind>(word.history, site);
    std::fill_n(space.bytes + offset / 4 * 4, 4, word.history);
    word.split_time = times.launch_start;
  }
  for (size_t byte = 0; byte < size; ++byte)
    record<is_shared, kind>(space.bytes[offset + byte], site);
}

template <bool is_shared, Kind kind>
INLINE void check_span(size_t offset, size_t size, const void* site) {
  const size_t unit = std::min<size_t>(size & -size, 4);  // a constant in the fixed-size hooks
  if (offset % unit == 0) {
    for (size_t done = 0; done < size; done += unit)
      check_word<is_shared, kind>(offset + done, unit, site);
  } else {
    for (size_t done = 0; done < size; ++done) check_word<is_shared, kind>(offset + done, 1, site);
  }
}

template <Kind kind>
INLINE void check(const void* pointer, size_t size, const void* site) {
  const uintptr_t address = uintptr_t(pointer);
  if (address - uintptr_t(current_stack) < STACK_BYTES) {
    if (kind == ATOMIC) fail(site, "atomic on a local variable");
    return;
  }
  if (current_thread < 0 || size == 0) return;
  if (const size_t offset = address - uintptr_t(global.base); offset < ARENA_BYTES)
    return check_span<false, kind>(offset, size, site);
  if (const size_t offset = address - uintptr_t(shared.base); offset < SHARED_WINDOW_BYTES - size)
    return check_span<true, kind>(offset, size, site);
  if (kind == READ && address >= uintptr_t(constants) && address < uintptr_t(shared.base)) return;
  fail(site, "%s %s at %p", address < NULL_PAGE_BYTES ? "null pointer" : "out-of-bounds",
       KIND_NAMES[kind], pointer);
}

void mark_shared(const Layout& layout, size_t dynamic_bytes, State state) {
  memset(shared.states + (layout.dynamic_shared - shared.base), state, dynamic_bytes);
  for (size_t index = 0; index < layout.variable_count; ++index) {
    const auto& variable = layout.variables[index];
    memset(shared.states + (variable.address - shared.base), state, variable.size);
  }
}

}  // namespace

// Shared bytes count as WRITTEN throughout: their stamps tell whether this block wrote them.
void open_shared_memory(const Layout& layout, size_t dynamic_bytes) {
  constants = layout.image;
  shared.base = layout.shared_window - uintptr_t(layout.shared_window) % sizeof(uint32_t);
  mark_shared(layout, dynamic_bytes, WRITTEN);
}

void close_shared_memory(const Layout& layout, size_t dynamic_bytes) {
  mark_shared(layout, dynamic_bytes, UNMAPPED);
}

void announce_atomic(const void* address, unsigned size) {
  // Threads switch only where they wait, so one that polls for another would never stop.
  constexpr unsigned POLL_LIMIT = 1 << 22;
  static uint64_t last_caller;
  static const void* last_address;
  static unsigned repeats;
  const uint64_t caller = Stamp::now(ATOMIC).bits;
  repeats = caller == last_caller && address == last_address ? repeats + 1 : 0;
  last_caller = caller;
  last_address = address;
  if (repeats > POLL_LIMIT) fail(CALL_SITE, "deadlock: the thread spins on an atomic");

  if (uintptr_t(address) & (size - 1)) fail(CALL_SITE, "misaligned atomic");
  if (size == 4) check<ATOMIC>(address, 4, CALL_SITE);
  else check<ATOMIC>(address, 8, CALL_SITE);
}

#define ACCESS_HOOKS(size)                                                              \
  EXPORT void __tsan_read##size(void* at) { check<READ>(at, size, CALL_SITE); }         \
  EXPORT void __tsan_write##size(void* at) { check<WRITE>(at, size, CALL_SITE); }

#define FAULT_HOOK(name, message) \
  EXPORT void __ubsan_handle_##name() { fail(CALL_SITE, message); }

extern "C" {

EXPORT size_t arena_size() { return global.size; }
EXPORT char* arena_bytes() { return global.base; }
EXPORT uint8_t* arena_states() { return global.states; }

ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
EXPORT void __tsan_read_range(void* at, size_t size) { check<READ>(at, size, CALL_SITE); }
EXPORT void __tsan_write_range(void* at, size_t size) { check<WRITE>(at, size, CALL_SITE); }
EXPORT void __tsan_init() {}

FAULT_HOOK(add_overflow_abort, "signed overflow in an addition")
FAULT_HOOK(sub_overflow_abort, "signed overflow in a subtraction")
FAULT_HOOK(mul_overflow_abort, "signed overflow in a multiplication")
FAULT_HOOK(negate_overflow_abort, "signed overflow in a negation")
FAULT_HOOK(divrem_overflow_abort, "integer division by zero, or of the lowest value by -1")
FAULT_HOOK(shift_out_of_bounds_abort, "undefined shift")
FAULT_HOOK(out_of_bounds_abort, "out-of-bounds array index")
FAULT_HOOK(float_cast_overflow_abort, "float cast out of the integer's range")
FAULT_HOOK(type_mismatch_v1_abort, "misaligned access")
FAULT_HOOK(missing_return, "missing return value")

}  // extern "C"

}  // namespace emulator
