// The threads that share a piece of work: one alone, a warp or a block.
//
// Code that takes a Team is written once for nodes of every size. All members must make each call
// together, and all get the result. Blocks are one-dimensional and hold whole warps.
#pragma once
#include "common.cuh"

struct Add {
    template <class T> DEVICE T operator()(T a, T b) const { return a + b; }
};
struct Least {
    template <class T> DEVICE T operator()(T a, T b) const { return b < a ? b : a; }
};
struct Most {
    template <class T> DEVICE T operator()(T a, T b) const { return a < b ? b : a; }
};
struct Either {
    DEVICE u32 operator()(u32 a, u32 b) const { return a | b; }
};

// A further term that changes nothing in a reduction that has `term` in it.
template <class T, class Op> DEVICE T neutral(T term, Op) { return term; }
template <class T> DEVICE T neutral(T, Add) { return 0; }

struct Lone {
    static DEVICE int rank() { return 0; }
    static DEVICE int size() { return 1; }
    static DEVICE void sync() {}
    static DEVICE bool any(bool holds) { return holds; }
    template <class T, class Op> static DEVICE T reduce(T value, Op) { return value; }
};

struct Warp {
    static DEVICE int rank() { return lane(); }
    static DEVICE int size() { return 32; }
    static DEVICE void sync() { __syncwarp(); }
    static DEVICE bool any(bool holds) { return __any_sync(ALL_LANES, holds); }
    static DEVICE u32 ballot(bool holds) { return __ballot_sync(ALL_LANES, holds); }
    template <class T> static DEVICE T from(int source, T value) {
        return __shfl_sync(ALL_LANES, value, source);
    }

    template <class T, class Op> static DEVICE T reduce(T value, Op op) {
#pragma unroll
        for (int distance = 16; distance > 0; distance /= 2)
            value = op(value, __shfl_xor_sync(ALL_LANES, value, distance));
        return value;
    }
#if __CUDA_ARCH__ >= 800
    static DEVICE int reduce(int value, Add) { return __reduce_add_sync(ALL_LANES, value); }
    static DEVICE int reduce(int value, Least) { return __reduce_min_sync(ALL_LANES, value); }
    static DEVICE int reduce(int value, Most) { return __reduce_max_sync(ALL_LANES, value); }
    static DEVICE u32 reduce(u32 value, Either) { return __reduce_or_sync(ALL_LANES, value); }
#endif

    // The sum over the lower lanes.
    template <class T> static DEVICE T sum_before(T value) {
        T sum = value;
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const T lower = __shfl_up_sync(ALL_LANES, sum, distance);
            if (lane() >= distance) sum += lower;
        }
        return sum - value;
    }
};

struct Block {
    static DEVICE int rank() { return threadIdx.x; }
    static DEVICE int size() { return blockDim.x; }
    static DEVICE int warp() { return threadIdx.x / 32; }
    static DEVICE int warps() { return blockDim.x / 32; }
    static DEVICE void sync() { __syncthreads(); }
    static DEVICE bool any(bool holds) { return __syncthreads_or(holds); }

    template <class T, class Op> static DEVICE T reduce(T value, Op op) {
        __shared__ T partial[32];
        value = Warp::reduce(value, op);
        if (warps() == 1) return value;
        if (lane() == 0) partial[warp()] = value;
        sync();
        value = lane() < warps() ? partial[lane()] : neutral(value, op);
        sync();
        return Warp::reduce(value, op);
    }

    // The sum over the lower threads, and in `total` over all.
    static DEVICE int sum_before(int value, int& total) {
        __shared__ int partial[32];
        const int before = Warp::sum_before(value);
        if (lane() == 31) partial[warp()] = before + value;
        sync();
        const int of_warp = lane() < warps() ? partial[lane()] : 0;
        sync();
        total = Warp::reduce(of_warp, Add());
        return before + Warp::reduce(lane() < warp() ? of_warp : 0, Add());
    }

    // Call emit(i, the sum of the sizes before i) for each i < count whose size_of(i) is not zero.
    // Returns the sum of all sizes.
    template <class SizeOf, class Emit>
    static DEVICE int scan(int count, SizeOf size_of, Emit emit) {
        constexpr int ITEMS = 4;
        int done = 0;
        for (int start = 0; start < count; start += ITEMS * size()) {
            const int first = start + ITEMS * rank();
            int sizes[ITEMS];
            int mine = 0;
#pragma unroll
            for (int k = 0; k < ITEMS; ++k) {
                sizes[k] = first + k < count ? size_of(first + k) : 0;
                mine += sizes[k];
            }
            int total;
            int before = done + sum_before(mine, total);
#pragma unroll
            for (int k = 0; k < ITEMS; ++k) {
                if (sizes[k]) emit(first + k, before);
                before += sizes[k];
            }
            done += total;
        }
        return done;
    }
};

// The best of the members' offers: the highest score, then the lowest place.
struct Offer {
    double score;
    int place;

    DEVICE Offer() : score(-infinity()), place(LARGEST_INT) {}
    DEVICE bool exists() const { return place != LARGEST_INT; }

    // Keep the better of this and another; true if that is the other.
    DEVICE bool improve(double other_score, int other_place) {
        if (other_score < score || (other_score == score && other_place >= place)) return false;
        score = other_score;
        place = other_place;
        return true;
    }

    template <class Team> DEVICE Offer best_of() const {
        Offer best;
        best.score = Team::reduce(score, Most());
        best.place = Team::reduce(score == best.score ? place : LARGEST_INT, Least());
        return best;
    }
};
