// Each tree's bootstrap sample.
//
// Grid: x strides over draws, y over trees. A tree's blocks run together, so the counters that they
//       hit at random stay in L2.
// Twin: backends/cpu/bagging.py
#include "hashing.cuh"

struct Bags {
    u64 seed;
    int first_tree;
    int trees;
    int rows;
    int draws;
    int bootstrap;
};

// Call visit(tree, row) for this thread's share of the draws.
template <class Visit> DEVICE void each_draw(const Bags& bags, Visit visit) {
    for (i64 tree = blockIdx.y; tree < bags.trees; tree += gridDim.y) {
        const u64 key = hash_of(tree_key(bags.seed, bags.first_tree + tree), BAG);
        for (i64 draw = thread_in_grid(); draw < bags.draws; draw += threads_in_grid())
            visit(tree, bags.bootstrap ? below(hash_of(key, draw), bags.rows) : int(draw));
    }
}

// The counts have 16 bits, and are reached in pairs because integer atomics need 32.
extern "C" __global__ void __launch_bounds__(256) count_draws(Bags bags, u32* pairs) {
    each_draw(bags, [&](i64 tree, int row) {
        const i64 count = tree * bags.rows + row;
        atomicAdd(pairs + count / 2, 1u << count % 2 * 16);
    });
}

// Set a bit for each of the rows from first_row on that is in the bag.
extern "C" __global__ void __launch_bounds__(256)
    mark_bags(Bags bags, int first_row, int rows, u32* in_bag) {
    each_draw(bags, [&](i64 tree, int drawn) {
        const int row = drawn - first_row;
        if (row >= 0 && row < rows)
            atomicOr(in_bag + tree * ((rows + 31) / 32) + row / 32, 1u << row % 32);
    });
}

// A thread adds up a run of equal labels before it touches the counter that all threads share, and
// so most of a dominant class costs no atomic.
extern "C" __global__ void __launch_bounds__(256)
    count_classes(Bags bags, const int* labels, int outputs, int channels, int* counts) {
    for (int output = 0; output < outputs; ++output) {
        i64 current = 0;
        int run = 0;
        each_draw(bags, [&](i64 tree, int row) {
            const i64 counter = tree * channels + labels[i64(row) * outputs + output];
            if (counter != current && run > 0) {
                atomicAdd(counts + current, run);
                run = 0;
            }
            current = counter;
            ++run;
        });
        if (run > 0) atomicAdd(counts + current, run);
    }
}
