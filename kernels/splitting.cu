// Find each candidate's best cut, from histograms that never leave shared memory.
//
// Grid:   one block per (node, candidate), the candidate fastest so that a node's entries come from
//         L2. A small node gets one warp, in which a lane scores 8 cuts.
// Shared: `tile` planes of 256 sums. The planes are the distinct rows (if min_samples_leaf needs
//         them), the weight (if scaled) and the channels; more than fit take further passes.
// Twin:   backends/cpu/splitting.py
#include "buckets.cuh"
#include "frontier.cuh"

constexpr int CELLS = 256;

// A lane's share of a plane, moved as whole vectors to keep bank conflicts down.
struct __align__(16) Eighth {
    Sum cells[CELLS / 32];
};

DEVICE void add_to(u32* cell, u32 amount) { atomicAdd(cell, amount); }

// Shared memory has no native 64-bit add.
DEVICE void add_to(u64* cell, u64 amount) {
    u32* halves = reinterpret_cast<u32*>(cell);
    const u32 low = u32(amount);
    u32 high = u32(amount >> 32);
    if (low) high += atomicAdd(halves, low) > ~low;
    if (high) atomicAdd(halves + 1, high);
}

// The planes of one pass over a node's rows.
struct Histogram {
    Sum* cells;
    int first;  // plane numbers: channels count from 0
    int end;

    static constexpr int WEIGHT = -1;
    static constexpr int ROWS = Criterion::scaled ? -2 : -1;

    DEVICE bool holds(int plane) const { return first <= plane && plane < end; }
    DEVICE Sum* plane(int number) const { return cells + (number - first) * CELLS; }

    DEVICE void clear() const {
        for (int i = threadIdx.x; i < (end - first) * CELLS; i += blockDim.x) cells[i] = 0;
    }

    DEVICE void add_row(const Fit& fit, int position, Entry entry, Sum weight, int cell) const {
        if (holds(ROWS)) add_to(plane(ROWS) + cell, Sum(1));
        if (Criterion::scaled && holds(WEIGHT)) add_to(plane(WEIGHT) + cell, weight);
        if (Criterion::regression) {
#pragma unroll 1
            for (int output = max(first, 0); output < end; ++output)
                add_to(plane(output) + cell,
                       Sum(fit.amounts[i64(1 + output) * fit.positions + position]));
        } else {
#pragma unroll 1
            for (int output = 0; output < outputs_of(fit); ++output) {
                const int label = label_of(fit, entry, output);
                if (holds(label)) add_to(plane(label) + cell, weight);
            }
        }
    }

    // Make each cell the sum of its plane up to it. A warp takes a plane at a time.
    DEVICE void accumulate() const {
        for (int number = first + Block::warp(); number < end; number += Block::warps()) {
            Eighth* mine = reinterpret_cast<Eighth*>(plane(number)) + lane();
            Eighth sums = *mine;
#pragma unroll
            for (int k = 1; k < CELLS / 32; ++k) sums.cells[k] += sums.cells[k - 1];
            const Sum before = Warp::sum_before(sums.cells[CELLS / 32 - 1]);
#pragma unroll
            for (int k = 0; k < CELLS / 32; ++k) sums.cells[k] += before;
            *mine = sums;
        }
    }
};

template <class CellOf> DEVICE void count_rows(const Fit& fit, const Histogram& histogram,
                                               const Node& node, const Entry* entries,
                                               const Code* codes, CellOf cell_of) {
    constexpr int AT_ONCE = Criterion::scaled ? 2 : 4;
    for (int start = node.begin + threadIdx.x; start < node.end; start += AT_ONCE * blockDim.x) {
        Entry entry[AT_ONCE];
        Sum weight[AT_ONCE];
        int code[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) {
            const int position = min(start + k * Block::size(), node.end - 1);
            code[k] = codes[position];
            entry[k] = Criterion::regression ? Entry() : entries[position];
            weight[k] = Criterion::scaled ? Sum(fit.amounts[position]) : entry[k].count;
        }
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) {
            const int position = start + k * Block::size();
            if (position < node.end)
                histogram.add_row(fit, position, entry[k], weight[k], cell_of(code[k]));
        }
    }
}

// Thread t scores the cuts after cells t, t + 256 / CUTS, and so on. Threads past 256 only count.
template <int CUTS> DEVICE void find_cut(const Fit& fit, const Level& level, int tile) {
    extern __shared__ __align__(16) u8 shared[];
    constexpr int SCORERS = CELLS / CUTS;

    Candidate& candidate = level.candidates[blockIdx.x];
    if (candidate.feature < 0) return;
    const Node node = level.nodes[blockIdx.x / fit.max_features];
    const Scale scale = level.scales[blockIdx.x / fit.max_features];
    const int tree = tree_at(fit, node.begin);
    const Code* codes = fit.gathered + i64(blockIdx.x % fit.max_features) * fit.positions;
    const int has_missing = candidate.has_missing;
    const Buckets buckets(fit, node.key, candidate.feature, candidate.lo, candidate.hi);

    // With few buckets, each is spread over 2^spread cells, or a warp's atomics would all collide.
    const int spread = min(8 - bit_length(buckets.count + has_missing - 1), 5);
    const int within_bucket = (1 << spread) - 1;
    const int first_plane = fit.min_samples_leaf > 1 ? Histogram::ROWS : -int(Criterion::scaled);

    // A cut's place is 4 x bucket + 2 x missing is tried on the left + the left is heavier.
    Offer best;
    Tally whole;
    for (int missing_left = 0; missing_left <= has_missing; ++missing_left) {
        Tally tallies[CUTS];
        for (int first = first_plane; first < fit.channels; first += tile) {
            const Histogram histogram = {reinterpret_cast<Sum*>(shared), first,
                                         min(first + tile, fit.channels)};
            histogram.clear();
            Block::sync();
            count_rows(fit, histogram, node, entries_in(fit, level.buffer), codes, [&](int code) {
                return buckets.place(code, missing_left) << spread | (lane() & within_bucket);
            });
            Block::sync();
            histogram.accumulate();
            Block::sync();
            for (int number = first; number < histogram.end && threadIdx.x < SCORERS; ++number) {
                const Sum* plane = histogram.plane(number);
                const Sum total = plane[CELLS - 1];
                if (total == 0 && !Criterion::from_zero) continue;
#pragma unroll
                for (int k = 0; k < CUTS; ++k) {
                    const Sum left = plane[threadIdx.x + k * SCORERS];
                    if (number >= 0) tallies[k].add_channel(fit, left, total - left);
                    else if (number == Histogram::ROWS)
                        tallies[k].add_rows(fit, left, total - left);
                    else tallies[k].add_weight(left, total - left);
                }
            }
            Block::sync();
        }
#pragma unroll
        for (int k = 0; k < CUTS; ++k) {
            const Tally& tally = tallies[k];
            const int cell = threadIdx.x + k * SCORERS;
            const int bucket = (cell >> spread) - missing_left;
            if ((cell & within_bucket) == within_bucket && bucket >= 0 &&
                tally.is_legal(fit, tree, scale))
                best.improve(tally.score(fit), 4 * bucket + 2 * missing_left +
                                                   (tally.left_weight > tally.right_weight));
        }
        whole = tallies[CUTS - 1];
    }

    // The last scorer holds the last cell, which has every row on its left.
    best = best.best_of<Block>();
    if (threadIdx.x == SCORERS - 1 && best.exists() &&
        whole.gains_enough(fit, tree, scale, best.score)) {
        candidate.score = best.score;
        candidate.last_left_code = buckets.last_code(best.place / 4);
        candidate.missing_left = best.place >> has_missing & 1;
    }
}

extern "C" __global__ void __launch_bounds__(32) find_cuts_by_warp(Fit fit, Level level, int tile) {
    find_cut<8>(fit, level, tile);
}

// For blocks of 256 threads or more.
extern "C" __global__ void __launch_bounds__(1024, 1)
    find_cuts_by_block(Fit fit, Level level, int tile) {
    find_cut<1>(fit, level, tile);
}
