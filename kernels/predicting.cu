// Walk rows down the trees in parallel, then add the leaves up in tree order.
//
// Twin: backends/cpu/predicting.py
#include "walking.cuh"

// Grid: one thread per split.
extern "C" __global__ void __launch_bounds__(256)
    pack_steps(i64 count, const int* features, const double* thresholds, const bool* missing_left,
               const int* children, Step* steps) {
    const i64 split = thread_in_grid();
    if (split >= count) return;
    steps[split] = {
        Format<Value>::key_at_most(thresholds[split]),
        u32(features[split] << 2 | (children[2 * split] < 0) << 1 | missing_left[split]),
        children[2 * split + 1]};
}

// Turn rows of class shares into votes: 1 for the first highest share of each output, else 0.
//
// Grid: one thread per row.
extern "C" __global__ void __launch_bounds__(256)
    cast_votes(const double* shares, i64 rows, const int* class_start, int outputs, double* votes) {
    if (thread_in_grid() >= rows) return;
    const i64 row = thread_in_grid() * class_start[outputs];
    for (int output = 0; output < outputs; ++output) {
        const i64 first = row + class_start[output];
        const i64 end = row + class_start[output + 1];
        i64 best = first;
        for (i64 i = first; i < end; ++i)
            if (shares[i] > shares[best]) best = i;
        for (i64 i = first; i < end; ++i) votes[i] = i == best;
    }
}

// Write the table's keys row by row.
//
// Grid: one thread per cell.
extern "C" __global__ void __launch_bounds__(256) make_keys(Table table, Key* keys) {
    const i64 cell = thread_in_grid();
    if (cell < i64(table.rows) * table.columns)
        keys[cell] = read_key(table, cell / table.columns, cell % table.columns);
}

struct Walk {
    const Key* keys;
    int rows;
    int features;
    int tile_rows;
    int tile_trees;
    int staged;         // do a tile's rows fit in shared memory?
    const u32* in_bag;  // if not null, rows in a tree's bag get leaf -1
    int* leaves;
    i64 row_step;
    i64 tree_step;
};

DEVICE void walk_tile(const Trees& trees, const Walk& walk, const Key* keys, int pitch,
                      int first_row, int rows) {
    const int first_tree = blockIdx.y * walk.tile_trees;
    const int pairs = rows * min(walk.tile_trees, trees.count - first_tree);
    for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
        const int index = first_tree + pair / rows;
        const int row = first_row + pair % rows;
        const Key* of_row = keys + i64(pair % rows) * pitch;
        int leaf = -1;
        if (!walk.in_bag || !is_in_bag(walk.in_bag, walk.rows, index, row)) {
            const Tree tree(trees, index);
            leaf = tree.leaf_below(tree.root, [&](int feature) { return of_row[feature]; });
        }
        walk.leaves[row * walk.row_step + index * walk.tree_step] = leaf;
    }
}

// Grid:   x over tiles of rows, y over tiles of trees, and threads over a tile's (row, tree) pairs.
//         Blocks that run together walk the same few trees, which then stay in L2.
// Shared: the tile's rows, at an odd pitch so that a warp's reads of one feature hit every bank.
extern "C" __global__ void __launch_bounds__(256) find_leaves(Trees trees, Walk walk) {
    extern __shared__ __align__(16) u8 shared[];
    const int first_row = blockIdx.x * walk.tile_rows;
    const int rows = min(walk.tile_rows, walk.rows - first_row);
    const Key* keys = walk.keys + i64(first_row) * walk.features;
    if (!walk.staged) return walk_tile(trees, walk, keys, walk.features, first_row, rows);

    Key* staged = reinterpret_cast<Key*>(shared);
    const int pitch = walk.features | 1;
    for (int cell = threadIdx.x; cell < rows * walk.features; cell += blockDim.x)
        staged[cell / walk.features * pitch + cell % walk.features] = keys[cell];
    __syncthreads();
    walk_tile(trees, walk, staged, pitch, first_row, rows);
}

// Grid: one thread per (row, channel). The leaves lie tree by tree.
extern "C" __global__ void __launch_bounds__(256)
    average_trees(Trees trees, const int* leaves, int rows, double* means) {
    const i64 row = thread_in_grid() / trees.channels;
    const int channel = thread_in_grid() % trees.channels;
    if (row >= rows) return;
    double sum = 0;
    int answers = 0;
#pragma unroll 4
    for (int tree = 0; tree < trees.count; ++tree) {
        const int leaf = leaves[i64(tree) * rows + row];
        // Reading leaf 0 for a tree that does not answer keeps the loads free of branches.
        const double value = leaf_value(trees, tree, max(leaf, 0), channel);
        if (leaf >= 0) {
            sum += value;
            ++answers;
        }
    }
    means[thread_in_grid()] = answers ? sum / answers : not_a_number();
}
