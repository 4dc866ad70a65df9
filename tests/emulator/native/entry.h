// What build.py needs to export a kernel: its signature, and a call on packed arguments.
#pragma once

extern "C" {
__attribute__((used, visibility("hidden"), aligned(16))) char emulator_dynamic_shared[48 * 1024];
}

namespace emulator {

template <class T> constexpr char kind_of = __is_class(T) || __is_union(T) ? 'V' : 'i';
template <class T> constexpr char kind_of<T*> = 'P';
template <> constexpr char kind_of<float> = 'f';
template <> constexpr char kind_of<double> = 'f';

constexpr int max_threads(int limit = 1024, int /* blocks */ = 0) { return limit; }

// Writes the block limit, then each parameter's kind and size. Returns how many ints it wrote.
template <class... Parameter>
EMULATOR_UNCHECKED int describe(void (*)(Parameter...), int block_limit, int* out) {
  int count = 0;
  out[count++] = block_limit;
  ((out[count++] = kind_of<Parameter>, out[count++] = sizeof(Parameter)), ...);
  return count;
}

template <class T>
__attribute__((always_inline)) inline T unpack(const char* bytes) {
  struct Raw {
    char bytes[sizeof(T)];
  };
  return __builtin_bit_cast(T, *reinterpret_cast<const Raw*>(bytes));
}

template <size_t... position>
struct Positions {};

template <class... Parameter, size_t... position>
EMULATOR_UNCHECKED void call(void (*kernel)(Parameter...), const char* packed,
                             Positions<position...>) {
  size_t offsets[sizeof...(Parameter) + 1] = {};
  ((offsets[position + 1] = offsets[position] + sizeof(Parameter)), ...);
  kernel(unpack<Parameter>(packed + offsets[position])...);
}

template <class... Parameter>
void call(void (*kernel)(Parameter...), const char* packed) {
  call(kernel, packed, Positions<__integer_pack(sizeof...(Parameter))...>{});
}

}  // namespace emulator
