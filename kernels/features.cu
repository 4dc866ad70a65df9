// Open each node: drop it if pure, scale its rows, and draw features until enough of them vary.
//
// Grid: one block per node. Every warp holds the same drawn features, one per lane, and looks at
//       its own rows, so that one load serves a row's candidates.
// Twin: backends/cpu/features.py
#include "features.cuh"
#include "frontier.cuh"

// Which of the `count` features drawn from `first` on vary, as far as it decides what is tried.
DEVICE u32 find_varying(const Fit& fit, const Rows<Block>& rows, int feature, int first, int count,
                        int found) {
    constexpr int ROWS_PER_WARP = 8;
    const bool drawn = lane() < count;
    const auto code_at = [&](int i) { return code_of(fit, rows.entries[i].row, feature); };

    // Two rows settle nearly every continuous feature. Only a constant one needs all of them.
    const int reference = drawn ? code_at(0) : 0;
    u32 varying = Warp::ballot(drawn && code_at(rows.count - 1) != reference);
    for (int start = 0; start < rows.count; start += ROWS_PER_WARP * Block::warps()) {
        const bool in_doubt = drawn && !(varying >> lane() & 1) &&
                              tries(fit, first + lane(), found + __popc(varying & low_bits(lane())));
        if (!Warp::any(in_doubt)) break;
        int difference = 0;
        if (in_doubt) {
#pragma unroll
            for (int k = 0; k < ROWS_PER_WARP; ++k) {
                const int i = min(start + ROWS_PER_WARP * Block::warp() + k, rows.count - 1);
                difference |= code_at(i) ^ reference;
            }
        }
        varying |= Block::reduce(u32(difference != 0) << lane(), Either());
    }
    return varying;
}

extern "C" __global__ void __launch_bounds__(1024) draw_candidates(Fit fit, Level level) {
    const Node node = level.nodes[blockIdx.x];
    Candidate* candidates = level.candidates + i64(blockIdx.x) * fit.max_features;
    const Rows<Block> rows = {fit, entries_in(fit, level.buffer) + node.begin, node.end - node.begin,
                              tree_at(fit, node.begin)};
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
