// Put the splits, found in any order, into the forest's canonical one, and give them thresholds.
//
// No sort is needed. Each leaf but the first begins at some split's middle, so counting middles
// numbers the leaves; and a split's place in preorder is the number of leaves to its left plus the
// left turns on its path.
//
// Twin: backends/cpu/growing.py
#include "teams.cuh"
#include "thresholds.cuh"

// Count the middles before each word of a tree's bitmap. Empty words need it too, hence the + 1.
//
// Grid: one block per tree.
extern "C" __global__ void __launch_bounds__(1024) count_middles(Fit fit, int* middles_before) {
    const int words = fit.tree_stride / 32;
    const int first = blockIdx.x * words;
    Block::scan(
        words, [&](int word) { return __popc(fit.middles[first + word]) + 1; },
        [&](int word, int before) { middles_before[first + word] = before - word; });
}

// Grid: x over a tree's splits, y over trees.
extern "C" __global__ void __launch_bounds__(256)
    number_splits(Fit fit, const int* middles_before, const int* bag_rows, const i64* split_start,
                  int* features, double* thresholds, bool* missing_left, bool* needs_float64,
                  int* children, u32* leaf_first, int* leaf_rows) {
    const int tree = blockIdx.y;
    const auto leaf_at = [&](int position) {
        const int word = position / 32;
        return middles_before[word] + __popc(fit.middles[word] & low_bits(position % 32 + 1));
    };
    const auto add_leaf = [&](int leaf, int buffer, int begin, int end) {
        leaf_first[split_start[tree] + tree + leaf] = u32(buffer) * fit.positions + begin;
        leaf_rows[split_start[tree] + tree + leaf] = end - begin;
    };

    const i64 found = thread_in_grid();
    if (found == 0 && fit.split_counts[tree] == 0)
        add_leaf(0, 0, tree * fit.tree_stride, tree * fit.tree_stride + bag_rows[tree]);
    if (found >= fit.split_counts[tree]) return;

    const Split split = fit.splits[i64(tree) * fit.splits_per_tree + found];
    const int feature = split.packed >> 2;
    const int buffer = split.packed >> 1 & 1;
    const int left_leaf = leaf_at(split.begin);
    const int right_leaf = leaf_at(split.middle);
    const int number = left_leaf + split.left_turns;
    const i64 index = split_start[tree] + number;

    const bool left_ends = right_leaf == left_leaf + 1;
    const bool right_ends = right_leaf == leaf_at(split.end - 1);
    children[2 * index] = left_ends ? ~left_leaf : number + 1;
    children[2 * index + 1] = right_ends ? ~right_leaf : right_leaf + split.left_turns;
    if (left_ends) add_leaf(left_leaf, buffer, split.begin, split.middle);
    if (right_ends) add_leaf(right_leaf, buffer, split.middle, split.end);

    const Threshold threshold = threshold_of(fit, split, feature);
    thresholds[index] = threshold.value;
    needs_float64[index] = threshold.needs_float64;
    features[index] = feature;
    missing_left[index] = split.packed & 1;
}
