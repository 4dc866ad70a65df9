// Take each node's best cut, move its entries to their sides and queue its children.
//
// Grid:   one block per node. The left side fills from the front and the right from the back, so
//         no count is needed first. Warps claim room as they come; the order changes no sum.
// Shared: the two cursors.
// Twin:   backends/cpu/growing.py
#include "buckets.cuh"
#include "frontier.cuh"

extern "C" __global__ void __launch_bounds__(1024)
    partition_rows(Fit fit, Level level, Frontier next) {
    constexpr int AT_ONCE = 4;
    __shared__ int left_end;
    __shared__ int right_begin;

    const Node node = level.nodes[blockIdx.x];
    const Candidate* candidates = level.candidates + i64(blockIdx.x) * fit.max_features;
    Offer best;
    for (int slot = lane(); slot < fit.max_features; slot += 32)
        if (candidates[slot].score > -infinity()) best.improve(candidates[slot].score, slot);
    best = best.best_of<Warp>();
    if (!best.exists()) return;
    const Candidate cut = candidates[best.place];

    if (threadIdx.x == 0) {
        left_end = node.begin;
        right_begin = node.end;
    }
    Block::sync();

    const Code* codes = fit.gathered + i64(best.place) * fit.positions;
    const Entry* source = entries_in(fit, level.buffer);
    Entry* destination = entries_in(fit, 1 - level.buffer);
    Gap gap;
    for (int start = node.begin + AT_ONCE * 32 * Block::warp(); start < node.end;
         start += AT_ONCE * Block::size()) {
        Entry entry[AT_ONCE];
        int code[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) {
            const int position = min(start + 32 * k + lane(), node.end - 1);
            entry[k] = source[position];
            code[k] = codes[position];
        }

        u32 lefts[AT_ONCE];
        int left_count = 0;
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) {
            const bool left = code[k] == MISSING ? cut.missing_left : code[k] <= cut.last_left_code;
            gap.add(code[k], left);
            lefts[k] = Warp::ballot(left && start + 32 * k + lane() < node.end);
            left_count += __popc(lefts[k]);
        }

        int left_at = 0;
        int right_at = 0;
        if (lane() == 0) {
            const int right_count = min(AT_ONCE * 32, node.end - start) - left_count;
            left_at = atomicAdd(&left_end, left_count);
            right_at = atomicAdd(&right_begin, -right_count) - right_count;
        }
        left_at = Warp::from(0, left_at);
        right_at = Warp::from(0, right_at);
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) {
            const int lefts_before = __popc(lefts[k] & low_bits(lane()));
            const bool left = lefts[k] >> lane() & 1;
            if (start + 32 * k + lane() < node.end)
                destination[left ? left_at + lefts_before : right_at + lane() - lefts_before] =
                    entry[k];
            left_at += __popc(lefts[k]);
            right_at += 32 - __popc(lefts[k]);
        }
    }

    gap = gap.of_all<Block>(fit);
    Block::sync();
    if (threadIdx.x < 2) enqueue(fit, next, child_of(node, left_end, threadIdx.x));
    if (threadIdx.x == 2)
        record_split(fit, node, left_end, cut.feature, cut.missing_left, gap, 1 - level.buffer);
}
