// Raw values as integers of the same order.
//
// CuPy compiles with -ftz=true, under which float32 denormals compare equal to zero and convert to
// it. So no float32 value is ever compared or converted as a float unless it is normal.
#pragma once
#include "common.cuh"

template <class Float> struct Format;

template <> struct Format<float> {
    using Key = int;
    static constexpr Key MAGNITUDE = 0x7FFFFFFF;
    static constexpr Key INFINITE = 0x7F800000;
    static constexpr Key SMALLEST_NORMAL = 0x00800000;

    static DEVICE Key bits(float value) { return __float_as_int(value); }
    static DEVICE double magnitude(Key key) {
        return key < SMALLEST_NORMAL ? key * 0x1p-149 : double(__int_as_float(key));
    }
    static DEVICE Key key_at_most(double limit) {
        if (fabs(limit) < 0x1p-126) return Key(floor(limit * 0x1p149));
        const Key rounded = bits(__double2float_rd(limit));
        return rounded < 0 ? -(rounded & MAGNITUDE) : rounded;
    }
};

template <> struct Format<double> {
    using Key = i64;
    static constexpr Key MAGNITUDE = 0x7FFFFFFFFFFFFFFFll;
    static constexpr Key INFINITE = 0x7FF0000000000000ll;

    static DEVICE Key bits(double value) { return __double_as_longlong(value); }
    static DEVICE double magnitude(Key key) { return __longlong_as_double(key); }
    static DEVICE Key key_at_most(double limit) {
        return limit < 0 ? -(bits(limit) & MAGNITUDE) : bits(limit) & MAGNITUDE;
    }
};

using Key = Format<Value>::Key;

// Every NaN has this key, above all others. Both zeros have key 0.
constexpr Key MISSING_KEY = Format<Value>::MAGNITUDE;

DEVICE Key key_of(Value value) {
    const Key bits = Format<Value>::bits(value);
    const Key magnitude = bits & Format<Value>::MAGNITUDE;
    if (magnitude > Format<Value>::INFINITE) return MISSING_KEY;
    return bits < 0 ? -magnitude : magnitude;
}

template <class Float = Value> DEVICE double value_of(typename Format<Float>::Key key) {
    return key < 0 ? -Format<Float>::magnitude(-key) : Format<Float>::magnitude(key);
}

// A block of X, in C or Fortran order.
struct Table {
    const Value* cells;
    i64 row_step;
    i64 column_step;
    int rows;
    int columns;
    int* infinite;  // starts at 0; becomes `columns` minus the first column that holds an infinity
};

DEVICE Key read_key(const Table& table, i64 row, int column) {
    const Key key = key_of(table.cells[row * table.row_step + column * table.column_step]);
    if (key == Format<Value>::INFINITE || key == -Format<Value>::INFINITE)
        atomicMax(table.infinite, table.columns - column);
    return key;
}
