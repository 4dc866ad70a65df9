// Turn the bags into root nodes.
#include "frontier.cuh"

// Write an entry for each row that a tree drew. Tiles land in any order, which changes no sum.
//
// Grid: x over tiles of rows, y over trees.
extern "C" __global__ void __launch_bounds__(256)
    collect_bags(Fit fit, const u16* draw_counts, int rows, int* bag_rows) {
    __shared__ int tile_start;
    const int tree = blockIdx.y;
    const i64 row = thread_in_grid();
    const int count = row < rows ? draw_counts[i64(tree) * rows + row] : 0;
    int total;
    const int before = Block::sum_before(count > 0, total);
    if (threadIdx.x == 0) tile_start = tree * fit.tree_stride + atomicAdd(bag_rows + tree, total);
    Block::sync();
    if (count == 0) return;
    const int label = Criterion::regression ? 0 : fit.labels[row * fit.outputs];
    fit.entries[tile_start + before] = {int(row), u16(label), u16(count)};
}

// Grid: one block per tree.
extern "C" __global__ void __launch_bounds__(256)
    plant_roots(Fit fit, u64 seed, int first_tree, const int* bag_rows, Frontier frontier) {
    const int tree = blockIdx.x;
    const int begin = tree * fit.tree_stride;
    if (fit.min_weight_fraction_leaf > 0 || fit.min_impurity_decrease > 0) {
        const Rows<Block> rows = {fit, fit.entries + begin, bag_rows[tree], tree};
        const int scale = rows.weight_scale();
        const double weight = ldexp(double(rows.scaled_weight(scale)), -scale);
        if (threadIdx.x == 0) fit.bag_weights[tree] = weight;
    }
    const u64 key = hash_of(tree_key(seed, first_tree + tree), ROOT);
    if (threadIdx.x == 0) enqueue(fit, frontier, {key, begin, begin + bag_rows[tree], 0, 0});
}

// Grid: one thread per count.
extern "C" __global__ void __launch_bounds__(256)
    tabulate_entropy(i64* table, int size, int shift) {
    const i64 count = thread_in_grid();
    if (count < size) table[count] = __double2ll_rn(ldexp(x_log2_x(double(count)), shift));
}
