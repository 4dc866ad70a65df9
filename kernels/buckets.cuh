// From a feature's codes to the at most 255 buckets of one node, and from a cut to its threshold.
#pragma once
#include "fit.cuh"
#include "teams.cuh"

// A point between two codes, and the last code that begins at or below it.
struct Point {
    double value;
    int code;
};

// Midway for an ordinary forest; drawn at random for extra trees.
DEVICE Point point_between(const Fit& fit, u64 node_key, int feature, int low_code, int high_code) {
    const double share =
        fit.extra_trees ? unit_interval(hash_of(hash_of(node_key, RANDOM_CUT), feature)) : 0.5;
    const double* lower = fit.lower + fit.bin_start[feature];
    const double low = fit.upper[fit.bin_start[feature] + low_code];
    const double high = lower[high_code];
    double value = low * (1 - share) + high * share;
    if (!(low <= value && value < high)) value = low;
    while (high_code - low_code > 1) {
        const int middle = (low_code + high_code) / 2;
        if (lower[middle] <= value) low_code = middle;
        else high_code = middle;
    }
    return {value, low_code};
}

// bucket = (code + offset) >> shift
struct Buckets {
    int offset = 0;
    int shift = 0;
    int count = 1;

    DEVICE Buckets() {}

    DEVICE Buckets(const Fit& fit, u64 node_key, int feature, int lo, int hi) {
        if (fit.extra_trees && lo < hi) {
            shift = 16;
            offset = 0xFFFF - point_between(fit, node_key, feature, lo, hi).code;
        } else {
            shift = max(bit_length(hi - lo) - 8, 0);
            while ((hi >> shift) - (lo >> shift) >= 255) ++shift;
            offset = -(lo >> shift << shift);
        }
        count = ((hi + offset) >> shift) + 1;
    }

    // The place in the line that is cut: missing rows stand before the buckets, or after them.
    DEVICE int place(int code, int missing_left) const {
        if (code == MISSING) return missing_left ? 0 : count;
        return ((code + offset) >> shift) + missing_left;
    }

    DEVICE int last_code(int bucket) const { return ((bucket + 1) << shift) - 1 - offset; }
};

// The codes that a split must remember, collected from its node's rows.
struct Gap {
    int lo = MISSING;
    int highest_left = 0;
    int lowest_right = MISSING;
    int hi = 0;

    DEVICE void add(int code, bool left) {
        if (code == MISSING) return;
        lo = min(lo, code);
        hi = max(hi, code);
        if (left) highest_left = max(highest_left, code);
        else lowest_right = min(lowest_right, code);
    }

    template <class Team> DEVICE int low_code(const Fit& fit) const {
        return fit.extra_trees ? Team::reduce(lo, Least()) : Team::reduce(highest_left, Most());
    }

    template <class Team> DEVICE int high_code(const Fit& fit) const {
        const int lowest = Team::reduce(lowest_right, Least());
        return fit.extra_trees && lowest != MISSING ? Team::reduce(hi, Most()) : lowest;
    }
};
