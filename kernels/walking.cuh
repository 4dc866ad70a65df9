// A row's way down a tree.
#pragma once
#include "keys.cuh"

// All that one step needs, in one 16-byte load. In preorder a split's left child, unless it is a
// leaf, is the next split.
struct __align__(16) Step {
    i64 threshold;  // the largest Key that goes left
    u32 packed;     // feature << 2 | the left child is a leaf << 1 | missing goes left
    int right;
};

struct Trees {
    const i64* split_start;
    const Step* steps;
    const int* children;
    const int* leaf_class;  // null in a regressor
    const double* values;
    int count;
    int channels;
};

// One tree. A node is a split, or ~leaf if negative.
struct Tree {
    const Step* steps;
    const int* children;
    int root;

    DEVICE Tree(const Trees& trees, int index) {
        const i64 first = trees.split_start[index];
        steps = trees.steps + first;
        children = trees.children + 2 * first;
        root = trees.split_start[index + 1] > first ? 0 : ~0;
    }

    // The child of a split, for the row whose features are key_at(feature).
    template <class KeyAt> DEVICE int descend(int split, KeyAt key_at) const {
        const Step step = steps[split];
        const Key key = key_at(int(step.packed >> 2));
        const bool left = key == MISSING_KEY ? step.packed & 1 : key <= Key(step.threshold);
        if (!left) return step.right;
        return step.packed & 2 ? children[2 * i64(split)] : split + 1;
    }

    template <class KeyAt> DEVICE int leaf_below(int node, KeyAt key_at) const {
        while (node >= 0) node = descend(node, key_at);
        return ~node;
    }
};

// One channel of a leaf's value. The leaf is numbered within its tree.
DEVICE double leaf_value(const Trees& trees, int tree, int leaf, int channel) {
    const i64 index = trees.split_start[tree] + tree + leaf;
    if (!trees.leaf_class) return trees.values[index * trees.channels + channel];
    const int label = trees.leaf_class[index];
    return label >= 0 ? label == channel : trees.values[i64(~label) * trees.channels + channel];
}

DEVICE bool is_in_bag(const u32* in_bag, int rows, int tree, int row) {
    return in_bag[i64(tree) * ((rows + 31) / 32) + row / 32] >> row % 32 & 1;
}
