// Errors of predictions, summed as integers in bands by their size.
//
// Twin: backends/errors.py
#pragma once
#include "common.cuh"

constexpr int BAND_BITS = 16;

struct Errors {
    const int* labels;      // (rows, outputs) channels; null in a regressor
    const double* targets;  // (rows, outputs); null in a classifier
    const double* weight;   // null if all are 1
    const int* channel_start;
    int outputs;
    int squared;
    int exponent;
    int bits;
    int bands;
};

// A term in [-1, 1] as an integer.
struct Amount {
    int band;
    i64 value;

    DEVICE Amount(const Errors& errors, double term) {
        int exponent;
        frexp(term, &exponent);
        band = min(max(-exponent, 0) / BAND_BITS, errors.bands - 1);
        value = __double2ll_rn(ldexp(term, errors.bits + BAND_BITS * band));
    }
};

// A block's cache of the counters that it adds to. The first counter to ask for a slot keeps it, so
// the busy ones cost one global atomic per block, however many counters there are.
struct Counters {
    static constexpr int SLOTS = 512;
    u32 owner[SLOTS];  // 0, or 1 + counter / SLOTS
    u32 low[SLOTS];
    u32 high[SLOTS];

    DEVICE void clear() {
        for (int slot = threadIdx.x; slot < SLOTS; slot += blockDim.x)
            owner[slot] = low[slot] = high[slot] = 0;
        __syncthreads();
    }

    DEVICE void add(i64* sums, u64 counter, i64 amount) {
        const int slot = counter % SLOTS;
        const u32 name = u32(1 + counter / SLOTS);
        const u32 holder = atomicCAS(owner + slot, 0u, name);
        if (holder != 0 && holder != name) {
            atomicAdd(reinterpret_cast<u64*>(sums) + counter, u64(amount));
            return;
        }
        // Shared memory has no native 64-bit addition.
        const u32 lower = u32(amount);
        const bool carries = lower && atomicAdd(low + slot, lower) > ~lower;
        if (const u32 upper = u32(u64(amount) >> 32) + carries) atomicAdd(high + slot, upper);
    }

    DEVICE void flush(i64* sums) {
        __syncthreads();
        for (int slot = threadIdx.x; slot < SLOTS; slot += blockDim.x)
            if (const u64 amount = u64(high[slot]) << 32 | low[slot])
                atomicAdd(reinterpret_cast<u64*>(sums) + u64(owner[slot] - 1) * SLOTS + slot,
                          amount);
    }
};
