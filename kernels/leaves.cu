// Each leaf's weight and value.
//
// Grid: a warp takes `per_warp` leaves, fewer the larger they are on average. A lane does a small
//       leaf alone; then the whole warp does the others in turn.
//       The kernels of the other task are left empty, which spares compiling them.
// Twin: backends/cpu/leaves.py
#include "sums.cuh"

struct Leaves {
    i64 count;
    int per_warp;
    int lone_rows;     // the largest leaf that a lane does alone
    const u32* first;  // the first entry, counted across both buffers
    const int* rows;
    int* draws;  // either this or `weights` is null
    double* weights;
};

template <class Team> DEVICE Rows<Team> rows_of(const Fit& fit, const Leaves& leaves, i64 leaf) {
    const u32 first = leaves.first[leaf];
    return {fit, fit.entries + first, leaves.rows[leaf], tree_at(fit, first % fit.positions)};
}

// Call visit(team, leaf) for each of this warp's leaves.
template <class Visit> DEVICE void each_leaf(const Leaves& leaves, Visit visit) {
    const i64 first = thread_in_grid() / 32 * leaves.per_warp;
    const bool exists = lane() < leaves.per_warp && first + lane() < leaves.count;
    const bool large = exists && leaves.rows[first + lane()] > leaves.lone_rows;
    if (exists && !large) visit(Lone(), first + lane());
    for (u32 waiting = Warp::ballot(large); waiting; waiting &= waiting - 1)
        visit(Warp(), first + lowest_bit(waiting));
}

// Store a leaf's weight, and return it scaled.
template <class Team>
DEVICE double weigh(const Rows<Team>& rows, const Leaves& leaves, i64 leaf, int scale) {
    const double scaled = double(rows.scaled_weight(scale));
    if (Team::rank() == 0) {
        if (leaves.weights) leaves.weights[leaf] = ldexp(scaled, -scale);
        else leaves.draws[leaf] = int(ldexp(scaled, -scale));
    }
    return scaled;
}

// Weigh the pure leaves and give them their class. The mixed ones get -1.
extern "C" __global__ void __launch_bounds__(128, 4)
    classify_leaves(Fit fit, Leaves leaves, int* classes) {
    if (Criterion::regression) return;
    each_leaf(leaves, [&](auto team, i64 leaf) {
        const auto rows = rows_of<decltype(team)>(fit, leaves, leaf);
        const bool pure = fit.outputs == 1 && rows.has_one_class();
        if (pure) weigh(rows, leaves, leaf, rows.weight_scale());
        if (team.rank() == 0) classes[leaf] = pure ? rows.entries[0].label : -1;
    });
}

// Number each tree's mixed leaves from left to right.
//
// Grid: one block per tree.
extern "C" __global__ void __launch_bounds__(1024)
    number_mixed_leaves(const i64* split_start, int* classes, int* mixed_counts) {
    const int tree = blockIdx.x;
    int* of_tree = classes + split_start[tree] + tree;
    const int count = Block::scan(
        split_start[tree + 1] - split_start[tree] + 1, [&](int leaf) { return of_tree[leaf] < 0; },
        [&](int leaf, int before) { of_tree[leaf] = ~before; });
    if (threadIdx.x == 0) mixed_counts[tree] = count;
}

// Weigh the mixed leaves and fill in their class shares, which start at zero.
extern "C" __global__ void __launch_bounds__(128, 4)
    share_classes(Fit fit, Leaves leaves, const i64* mixed_start, int* classes, double* values) {
    if (Criterion::regression) return;
    each_leaf(leaves, [&](auto team, i64 leaf) {
        if (classes[leaf] >= 0) return;
        const auto rows = rows_of<decltype(team)>(fit, leaves, leaf);
        const i64 value_row = mixed_start[rows.tree] + ~classes[leaf];
        double* shares = values + value_row * fit.channels;
        const int scale = rows.weight_scale();
        const double weight = weigh(rows, leaves, leaf, scale);
        // These are whole numbers that float64 adds exactly, in any order.
        rows.each([&](int, Entry entry) {
            for (int output = 0; output < outputs_of(fit); ++output)
                atomicAdd(shares + label_of(fit, entry, output), double(rows.amount(entry, scale)));
        });
        team.sync();
        for (int channel = team.rank(); channel < fit.channels; channel += team.size())
            shares[channel] /= weight;
        if (team.rank() == 0) classes[leaf] = ~int(value_row);
    });
}

extern "C" __global__ void __launch_bounds__(128, 4)
    average_leaves(Fit fit, Leaves leaves, double* values, double* impurities) {
    if (!Criterion::regression) return;
    each_leaf(leaves, [&](auto team, i64 leaf) {
        const auto rows = rows_of<decltype(team)>(fit, leaves, leaf);
        const int scale = rows.weight_scale();
        const double weight = weigh(rows, leaves, leaf, scale);
        double impurity = 0;
        for (int output = 0; output < fit.outputs; ++output) {
            const auto mean_of = [&](auto term) {
                return rows.template sum<i64>([&](Entry entry) {
                    return rows.amount(entry, scale, term(target_of(fit, entry, output)));
                }) / weight;
            };
            const Interval range = rows.targets(output);
            double value = range.least + 0.0;  // either zero may be the least; -0.0 + 0.0 is 0.0
            if (range.least < range.most) {
                const int unit = -exponent_of(range.most - range.least);
                const auto scaled = [&](double y) { return ldexp(y - range.least, unit); };
                const double mean = mean_of(scaled);
                value += ldexp(mean, -unit);
                if (Criterion::from_zero) {
                    const int size = -exponent_of(range.most);
                    const auto entropy = [&](double y) { return x_log2_x(ldexp(y, size)); };
                    impurity += ldexp(fmax(0.0, mean_of(entropy) - entropy(value)) * LN_2, -size);
                } else {
                    const double square = mean_of([&](double y) { return scaled(y) * scaled(y); });
                    impurity += ldexp(fmax(0.0, square - mean * mean), -2 * unit);
                }
            }
            if (team.rank() == 0) values[leaf * fit.outputs + output] = value;
        }
        if (team.rank() == 0) impurities[leaf] = impurity / fit.outputs;
    });
}
