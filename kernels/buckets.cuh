// From a feature's codes to the at most 255 buckets of one node.
#pragma once
#include "teams.cuh"
#include "thresholds.cuh"

// bucket = (code + offset) >> shift
struct Buckets {
    int offset = 0;
    int shift = 0;
    int count = 1;

    DEVICE Buckets() {}

    DEVICE Buckets(const Fit& fit, u64 node_key, int feature, int lo, int hi) {
        if (fit.extra_trees && lo < hi) {
            shift = 16;
            const Bounds bounds(fit, feature);
            offset = 0xFFFF - bounds.last_at_most(bounds.drawn_point(node_key, lo, hi), lo, hi);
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

    template <class Team> DEVICE Gap of_all(const Fit& fit) const {
        return {fit.extra_trees ? Team::reduce(lo, Least()) : 0, Team::reduce(highest_left, Most()),
                Team::reduce(lowest_right, Least()),
                fit.extra_trees ? Team::reduce(hi, Most()) : 0};
    }
};

// For one thread to call.
DEVICE void record_split(const Fit& fit, const Node& node, int middle, int feature,
                         bool missing_left, Gap gap, int buffer) {
    const double drawn =
        fit.extra_trees ? Bounds(fit, feature).drawn_point(node.key, gap.lo, gap.hi) : 0.0;
    const int tree = tree_at(fit, node.begin);
    const i64 index = i64(tree) * fit.splits_per_tree + atomicAdd(fit.split_counts + tree, 1);
    const u32 packed = feature << 2 | buffer << 1 | missing_left;
    fit.splits[index] = {drawn,
                         node.begin,
                         middle,
                         node.end,
                         node.left_turns,
                         packed,
                         u16(gap.highest_left),
                         u16(gap.lowest_right)};
    atomicOr(fit.middles + middle / 32, 1u << middle % 32);
}
