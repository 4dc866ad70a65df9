// The rise in each tree's out-of-bag error when each group of features is permuted.
//
// A tree's out-of-bag rows are shuffled into a ring, once. For each group, a row's donor lies a
// hashed number of places further on, so nothing is stored for a group.
//
// Twin: backends/cpu/permuting.py
#include "errors.cuh"
#include "hashing.cuh"
#include "teams.cuh"
#include "walking.cuh"

constexpr int SHUFFLE_ROUNDS = 4;

// A bit for each of the 32 rows of a word that exists and is out of the bag.
DEVICE u32 outside_bag(const u32* in_bag, int rows, int word) {
    return ~in_bag[word] & low_bits(min(32, rows - 32 * word));
}

// Count the out-of-bag rows of each tree, and before each word that holds some.
//
// Grid: one block per tree.
extern "C" __global__ void __launch_bounds__(256)
    rank_rows(const u32* in_bag, int rows, int* ranks, int* counts) {
    const int words = (rows + 31) / 32;
    const i64 first = i64(blockIdx.x) * words;
    const int count = Block::scan(
        words, [&](int word) { return __popc(outside_bag(in_bag + first, rows, word)); },
        [&](int word, int before) { ranks[first + word] = before; });
    if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

// A random place for each of `count` ranks: a Feistel network on a square that holds them.
DEVICE int shuffled(u64 key, u32 count, u32 rank) {
    const u32 side = u32(sqrt(double(count - 1))) + 1;
    do {
        u32 high = rank / side, low = rank % side;
        for (int round = 0; round < SHUFFLE_ROUNDS; ++round) {
            const u32 sum = high + below(hash_of(hash_of(key, round), low), side);
            high = low;
            low = sum < side ? sum : sum - side;
        }
        rank = high * side + low;
    } while (rank >= count);
    return rank;
}

struct Rings {
    u64 seed;
    int first_tree;
    int pitch;
    const int* counts;
    int* rows;  // (trees, pitch)
};

// Grid: x over rows, y over trees.
extern "C" __global__ void __launch_bounds__(256)
    fill_rings(const u32* in_bag, int rows, const int* ranks, Rings rings) {
    const i64 row = thread_in_grid();
    if (row >= rows) return;
    const i64 first = i64(blockIdx.y) * ((rows + 31) / 32);
    const u32 outside = outside_bag(in_bag + first, rows, row / 32);
    if (!(outside >> row % 32 & 1)) return;
    const int rank = ranks[first + row / 32] + __popc(outside & low_bits(row % 32));
    const u64 key = hash_of(tree_key(rings.seed, rings.first_tree + blockIdx.y), SHUFFLE);
    rings.rows[i64(blockIdx.y) * rings.pitch + shuffled(key, rings.counts[blockIdx.y], rank)] = row;
}

// Unless errors are squared, the trees' values are votes.
DEVICE double rise_in_error(const Trees& trees, const Errors& errors, int tree, i64 row, int output,
                            int leaf, int moved) {
    const i64 cell = row * errors.outputs + output;
    const int label = errors.labels ? errors.labels[cell] : -1;
    if (!errors.squared)
        return leaf_value(trees, tree, leaf, label) - leaf_value(trees, tree, moved, label);
    double rise = 0;
    const int end = errors.channel_start[output + 1];
#pragma unroll 1
    for (int channel = errors.channel_start[output]; channel < end; ++channel) {
        const double y = errors.labels ? double(channel == label) : errors.targets[cell];
        const double before = leaf_value(trees, tree, leaf, channel);
        const double after = leaf_value(trees, tree, moved, channel);
        rise += (after - before) * ((after - y) + (before - y));
    }
    return rise;
}

struct Permutation {
    const Key* keys;    // all of X, row by row
    const int* groups;  // each feature's, or -1; null if each feature is its own
    int features;
    int staged;  // do a block's rows fit in shared memory?
    i64* sums;   // (trees, bands, features + 1, channels)
};

DEVICE int group_of(const Permutation& permutation, int feature) {
    return permutation.groups ? permutation.groups[feature] : feature;
}

// Call visit(group, leaf) for each group whose permutation turns the row `own` off its path.
template <class DonorOf, class Visit>
DEVICE void each_detour(const Tree& tree, const Permutation& permutation, const Key* own,
                        DonorOf donor_of, Visit visit) {
    u64 turned = 0;  // a bit for each group, modulo 64, that has turned further up
    int node = tree.root;
    while (node >= 0) {
        // Every lane finds its next turn before any walks on, so that they walk detours together.
        int group = -1, split = 0, other = node;
        const Key* donor = own;
        while (node >= 0 && other == node) {
            split = node;
            group = group_of(permutation, int(tree.steps[split].packed >> 2));
            donor = group < 0 ? own : donor_of(group);
            node = tree.descend(split, [&](int feature) { return own[feature]; });
            other = tree.descend(split, [&](int feature) { return donor[feature]; });
        }
        if (other == node) break;

        const auto permuted = [&](int feature) {
            return (group_of(permutation, feature) == group ? donor : own)[feature];
        };
        if (turned >> group % 64 & 1) {
            if (permutation.features <= 64) continue;
            // The bit may be another group's. In preorder, a walk that misses a split passes it.
            int reached = tree.root;
            while (reached >= 0 && reached < split) reached = tree.descend(reached, permuted);
            if (reached != split) continue;
        }
        turned |= 1ull << group % 64;
        visit(group, tree.leaf_below(other, permuted));
    }
}

// Grid:   x strides over a ring, a thread for each place, and y is over trees. Blocks that run
//         together walk the same tree, which stays in L2, and near the root a warp's donors are
//         neighbours in the ring.
// Shared: the counters; and, if they fit, the threads' rows at an odd pitch.
extern "C" __global__ void __launch_bounds__(256)
    sum_rises(Trees trees, Errors errors, Rings rings, Permutation permutation) {
    extern __shared__ __align__(16) u8 shared[];
    __shared__ Counters counters;
    counters.clear();
    const int features = permutation.features;
    const int index = rings.first_tree + blockIdx.y;
    const Tree tree(trees, index);
    const u32 count = rings.counts[blockIdx.y];
    const int* ring = rings.rows + i64(blockIdx.y) * rings.pitch;
    const u64 shift_key = hash_of(tree_key(rings.seed, index), SHIFT);
    const i64 band_size = i64(features + 1) * trees.channels;
    i64* sums = permutation.sums + i64(blockIdx.y) * errors.bands * band_size;

    for (u32 place = thread_in_grid(); place - lane() < count; place += threads_in_grid()) {
        const int row = ring[min(place, count - 1)];
        const Key* own = permutation.keys + i64(row) * features;
        if (permutation.staged) {
            const int pitch = features | 1;
            Key* of_warp = reinterpret_cast<Key*>(shared) + (threadIdx.x - lane()) * pitch;
            Warp::sync();
#pragma unroll 4
            for (int cell = lane(); cell < 32 * features; cell += 32) {
                const int member = cell / features, feature = cell % features;
                const i64 first = i64(Warp::from(member, row)) * features;
                of_warp[member * pitch + feature] = permutation.keys[first + feature];
            }
            Warp::sync();
            own = of_warp + lane() * pitch;
        }
        if (place >= count) continue;

        const auto add = [&](int group, int output, double term) {
            const Amount amount(errors, errors.weight ? term * errors.weight[row] : term);
            const i64 cell = i64(row) * errors.outputs + output;
            const int channel = errors.labels ? errors.labels[cell] : output;
            const i64 counter = amount.band * band_size + i64(group) * trees.channels + channel;
            counters.add(sums, counter, amount.value);
        };
        const auto donor_of = [&](int group) {
            const u32 ahead = place + 1 + below(hash_of(shift_key, group), count - 1);
            return permutation.keys + i64(ring[ahead < count ? ahead : ahead - count]) * features;
        };
#pragma unroll 1
        for (int output = 0; output < errors.outputs; ++output) add(features, output, 1.0);
        const int leaf = tree.leaf_below(tree.root, [&](int feature) { return own[feature]; });
        each_detour(tree, permutation, own, donor_of, [&](int group, int moved) {
#pragma unroll 1
            for (int output = 0; output < errors.outputs; ++output) {
                const double rise = rise_in_error(trees, errors, index, row, output, leaf, moved);
                if (rise != 0) add(group, output, ldexp(rise, -errors.exponent));
            }
        });
    }
    counters.flush(sums);
}
