// Open each node: drop it if pure, scale its rows, and draw features until enough of them vary.
//
// Grid: one block per node. Every warp holds the same drawn features, one per lane.
// Twin: backends/cpu/features.py
#include "features.cuh"
#include "frontier.cuh"

// Which of the `count` features drawn from `first` on vary, as far as it decides what is tried.
DEVICE u32 find_varying(const Fit& fit, const Rows<Block>& rows, int feature, int first, int count,
                        int found) {
    constexpr int ROWS_PER_LANE = 8;
    const bool drawn = lane() < count;

    // Two rows settle nearly every continuous feature. Only a constant one needs all of them.
    const int reference = drawn ? code_of(fit, rows.entries[0].row, feature) : 0;
    u32 varying =
        Warp::ballot(drawn && code_of(fit, rows.entries[rows.count - 1].row, feature) != reference);
    for (int start = 0; start < rows.count;) {
        const u32 in_doubt =
            Warp::ballot(drawn && !(varying >> lane() & 1) &&
                         tries(fit, first + lane(), found + __popc(varying & low_bits(lane()))));
        if (!in_doubt) break;

        // Lanes form groups as wide as the features in doubt, and each group reads its own rows.
        const int width = __popc(in_doubt);
        const int groups = 32 / width;
        const int owner = __fns(in_doubt, 0, lane() % width + 1);
        const int my_feature = Warp::from(owner, feature);
        const int my_reference = Warp::from(owner, reference);
        int difference = 0;
#pragma unroll
        for (int k = 0; k < ROWS_PER_LANE; ++k) {
            const int i = start + (Block::warp() * ROWS_PER_LANE + k) * groups + lane() / width;
            const int row = rows.entries[min(i, rows.count - 1)].row;
            difference |= code_of(fit, row, my_feature) ^ my_reference;
        }
        varying |= Block::reduce(u32(difference != 0) << owner, Either());
        start += Block::warps() * ROWS_PER_LANE * groups;
    }
    return varying;
}

extern "C" __global__ void __launch_bounds__(1024, 1) draw_candidates(Fit fit, Level level) {
    const Node node = level.nodes[blockIdx.x];
    Candidate* candidates = level.candidates + i64(blockIdx.x) * fit.max_features;
    const Rows<Block> rows = {fit, entries_in(fit, level.buffer) + node.begin,
                              node.end - node.begin, tree_at(fit, node.begin)};
    const auto fresh = [](int feature) {
        return Candidate{feature, MISSING, 0, false, -infinity(), 0, false};
    };

    Scale scale;
    const bool mixed = rows.prepare(node.begin, scale);
    if (threadIdx.x == 0) level.scales[blockIdx.x] = scale;

    int found = 0;
    for (int drawn = 0; mixed && tries(fit, drawn, found);) {
        const int count = next_draws(fit, drawn);
        const int feature = draw_features(fit, node.key, drawn, count);
        const u32 varying = find_varying(fit, rows, feature, drawn, count, found);
        const int slot = found + __popc(varying & low_bits(lane()));
        const bool taken = (varying >> lane() & 1) && tries(fit, drawn + lane(), slot);
        if (taken && Block::warp() == 0) candidates[slot] = fresh(feature);
        found += __popc(Warp::ballot(taken));
        drawn += count;
    }
    for (int slot = found + threadIdx.x; slot < fit.max_features; slot += blockDim.x)
        candidates[slot] = fresh(-1);
}
