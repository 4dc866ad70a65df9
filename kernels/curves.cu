// The out-of-bag error after each tree, from the leaves of one walk.
//
// Twin: backends/cpu/curves.py
#include "errors.cuh"
#include "walking.cuh"

// A row's error, scaled, from the totals of this many answers. They lie `pitch` apart.
DEVICE double error_of(const Errors& errors, i64 row, const double* totals, i64 pitch,
                       int answers) {
    double error = 0;
    for (int output = 0; output < errors.outputs; ++output) {
        if (errors.squared) {
            const double mean = totals[output * pitch] / answers;
            const double miss = mean - errors.targets[row * errors.outputs + output];
            error += miss * miss;
            continue;
        }
        int winner = 0;
        double best = -1;
        const int end = errors.channel_start[output + 1];
        for (int channel = errors.channel_start[output]; channel < end; ++channel) {
            const double share = totals[channel * pitch] / answers;
            if (share > best) {
                best = share;
                winner = channel;
            }
        }
        if (winner != errors.labels[row * errors.outputs + output]) error = 1;
    }
    return ldexp(error, -errors.exponent);
}

// Grid:   one thread per row, through the trees in order. The leaves lie tree by tree, and the
//         totals, which start at zero, channel by channel.
// Shared: the counters of (tree, band), for as many trees at a time as have a slot for each.
//         Otherwise the first trees would keep the slots, and all rows would contend for the same
//         few global counters in each later one.
extern "C" __global__ void __launch_bounds__(256, 4)
    trace_errors(Trees trees, Errors errors, const int* leaves, int rows, double* totals,
                 i64* changes) {
    __shared__ Counters counters;
    const int trees_per_round = Counters::SLOTS / (errors.bands + 1);
    const i64 row = thread_in_grid();
    int answers = 0;
    double before = 0;
    for (int start = 0; start < trees.count; start += trees_per_round) {
        counters.clear();
        const int end = row < rows ? min(start + trees_per_round, trees.count) : start;
        for (int tree = start; tree < end; ++tree) {
            const int leaf = leaves[i64(tree) * rows + row];
            if (leaf < 0) continue;
            const i64 first = i64(tree) * (errors.bands + 1);
            if (++answers == 1) counters.add(changes, first + errors.bands, 1);
            for (int channel = 0; channel < trees.channels; ++channel)
                totals[i64(channel) * rows + row] += leaf_value(trees, tree, leaf, channel);
            const double after = error_of(errors, row, totals + row, rows, answers);
            if (after == before) continue;
            const Amount added(errors, after), removed(errors, -before);
            counters.add(changes, first + added.band, added.value);
            counters.add(changes, first + removed.band, removed.value);
            before = after;
        }
        counters.flush(changes);
    }
}
