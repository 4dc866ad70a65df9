// CUDA's integer and floating-point functions. Only exactly specified ones belong here: a host
// `log` or `exp` would not give the device's bits.
#pragma once

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return emulator::Bits(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

// The position of the offset-th set bit, counting from `base` inclusive, downwards if negative.
inline unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (base > 31) __trap();
  if (offset == 0) return mask >> base & 1 ? base : ~0u;
  const int step = offset > 0 ? 1 : -1;
  for (unsigned position = base; position < 32; position += step)
    if (mask >> position & 1 && (offset -= step) == 0) return position;
  return ~0u;
}

inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

inline bool isnan(double value) { return __builtin_isnan(value); }
inline bool isinf(double value) { return __builtin_isinf(value); }
inline bool isfinite(double value) { return __builtin_isfinite(value); }
inline double fabs(double value) { return __builtin_fabs(value); }
inline double floor(double value) { return __builtin_floor(value); }
inline double ceil(double value) { return __builtin_ceil(value); }
inline double rint(double value) { return __builtin_rint(value); }
inline double sqrt(double value) { return __builtin_sqrt(value); }
inline double ldexp(double value, int exponent) { return __builtin_ldexp(value, exponent); }
inline double frexp(double value, int* exponent) {
  int local;  // so that the store through `exponent` is a checked one
  const double fraction = __builtin_frexp(value, &local);
  *exponent = local;
  return fraction;
}

// A NaN loses to a number, and -0.0 is below 0.0.
inline double fmin(double a, double b) {
  return isnan(b) || a < b || (a == b && __builtin_signbit(a)) ? a : b;
}
inline double fmax(double a, double b) {
  return isnan(b) || a > b || (a == b && !__builtin_signbit(a)) ? a : b;
}

inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }

inline long long __double2ll_rn(double value) {
  constexpr long long highest = __LONG_LONG_MAX__, lowest = -highest - 1;
  if (value >= 0x1p63) return highest;
  return value > -0x1p63 ? static_cast<long long>(rint(value)) : lowest;  // also for NaN
}

inline float __double2float_rd(double value) {
  constexpr unsigned sign = 0x80000000, exponent = 0x7f800000;
  const float nearest = value;
  unsigned bits = __float_as_uint(nearest);
  if (nearest > value) bits += bits & sign ? 1 : -1;
  return __uint_as_float(bits & exponent ? bits : bits & sign);
}

#define EMULATOR_MIN_MAX(Result, A, B)                                          \
  inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; }         \
  inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define EMULATOR_INTEGER_FUNCTIONS(T)                  \
  EMULATOR_MIN_MAX(T, T, T)                            \
  EMULATOR_MIN_MAX(unsigned T, unsigned T, unsigned T) \
  EMULATOR_MIN_MAX(unsigned T, T, unsigned T)          \
  EMULATOR_MIN_MAX(unsigned T, unsigned T, T)          \
  inline T abs(T value) { return value < 0 ? -value : value; }
EMULATOR_INTEGER_FUNCTIONS(int)
EMULATOR_INTEGER_FUNCTIONS(long)
EMULATOR_INTEGER_FUNCTIONS(long long)

#define EMULATOR_REAL_MIN_MAX(Result, A, B)            \
  inline Result min(A a, B b) { return fmin(a, b); }   \
  inline Result max(A a, B b) { return fmax(a, b); }
EMULATOR_REAL_MIN_MAX(float, float, float)
EMULATOR_REAL_MIN_MAX(double, double, double)
EMULATOR_REAL_MIN_MAX(double, float, double)
EMULATOR_REAL_MIN_MAX(double, double, float)
