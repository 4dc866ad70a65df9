// The state of one batch of trees while it grows.
//
// Each tree owns `tree_stride` positions, of which its bag fills the first. A node is a range of
// positions. Splitting it moves its entries to the same range of the other buffer, left side first.
#pragma once
#include "hashing.cuh"

// A distinct row of a bag. It carries its class, which spares a random read on every visit.
struct __align__(8) Entry {
    int row;
    u16 label;  // in the first output
    u16 count;
};

struct Node {
    u64 key;
    int begin;
    int end;
    int depth;
    int left_turns;  // on the way from the root
};

// A split as it is found, before it has a number or a threshold.
struct __align__(16) Split {
    double drawn;  // the point of an extra tree
    int begin;
    int middle;
    int end;
    int left_turns;
    u32 packed;     // feature << 2 | the buffer that holds the children << 1 | missing goes left
    u16 low_code;   // the highest on the left
    u16 high_code;  // the lowest on the right; MISSING if only missing rows go right
};

struct Fit {
    // The data. Codes lie row by row, so that a few sectors serve all of a node's candidates.
    const Code* codes;
    int pitch;
    int features;
    const i64* bin_start;
    const double* lower;
    const double* upper;
    const int* labels;            // null in regression
    const double* targets;        // null in classification
    const double* weights;        // may be null
    const double* class_factors;  // may be null
    int outputs;
    int channels;
    const i64* entropy_table;
    int entropy_shift;

    // The rules.
    int max_features;
    int max_depth;
    int min_rows_to_split;
    int min_samples_leaf;
    int extra_trees;
    double min_weight_fraction_leaf;
    double min_impurity_decrease;

    // The batch.
    int positions;
    int tree_stride;
    Entry* entries;  // two buffers
    Code* gathered;  // by candidate and position
    u64* amounts;    // by position: the scaled weight, then each regression output
    double* bag_weights;
    Split* splits;
    int splits_per_tree;
    int* split_counts;
    u32* middles;  // a bit per position: does a right child begin here?
};

DEVICE int tree_at(const Fit& fit, int position) { return position / fit.tree_stride; }

DEVICE Entry* entries_in(const Fit& fit, int buffer) {
    return fit.entries + i64(buffer) * fit.positions;
}

DEVICE int code_of(const Fit& fit, int row, int feature) {
    return __ldg(fit.codes + i64(row) * fit.pitch + feature);
}

DEVICE int label_of(const Fit& fit, Entry entry, int output) {
    return output == 0 ? entry.label : fit.labels[i64(entry.row) * fit.outputs + output];
}

DEVICE double target_of(const Fit& fit, Entry entry, int output) {
    return __ldg(fit.targets + i64(entry.row) * fit.outputs + output);
}

DEVICE bool may_split(const Fit& fit, const Node& node) {
    return node.depth < fit.max_depth && node.end - node.begin >= fit.min_rows_to_split;
}

DEVICE Node child_of(const Node& node, int middle, int side) {
    return {hash_of(node.key, side), side == LEFT ? node.begin : middle,
            side == LEFT ? middle : node.end, node.depth + 1, node.left_turns + (side == LEFT)};
}
