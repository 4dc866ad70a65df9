// Copy each node's candidate codes into contiguous scratch, and find their ranges.
//
// This is the level's only pass of random reads; the search and the partition stream the copy.
//
// Grid: x over (node, group of candidates), the group fastest so that its neighbours find a row in
//       L2; y strides over the rows of a large node.
#include "frontier.cuh"

constexpr int GROUP = 8;

extern "C" __global__ void __launch_bounds__(256) gather_codes(Fit fit, Level level) {
    const int groups = (fit.max_features + GROUP - 1) / GROUP;
    const int first_slot = blockIdx.x % groups * GROUP;
    const Node node = level.nodes[blockIdx.x / groups];
    Candidate* candidates =
        level.candidates + i64(blockIdx.x / groups) * fit.max_features + first_slot;
    const i64 first = i64(node.begin) + blockIdx.y * blockDim.x;
    if (first >= node.end || candidates[0].feature < 0) return;

    int features[GROUP];
    int lo[GROUP];
    int hi[GROUP];
    u32 missing = 0;
#pragma unroll
    for (int k = 0; k < GROUP; ++k) {
        features[k] = first_slot + k < fit.max_features ? candidates[k].feature : -1;
        lo[k] = MISSING;
        hi[k] = 0;
    }

    const Entry* entries = entries_in(fit, level.buffer);
    Code* gathered = fit.gathered + i64(first_slot) * fit.positions;
    for (i64 i = first + threadIdx.x; i < node.end; i += gridDim.y * blockDim.x) {
        const int row = entries[i].row;
        // All loads go out before the first store, so that they wait together.
        int codes[GROUP];
#pragma unroll
        for (int k = 0; k < GROUP; ++k)
            codes[k] = features[k] < 0 ? 0 : code_of(fit, row, features[k]);
#pragma unroll
        for (int k = 0; k < GROUP; ++k) {
            if (features[k] < 0) continue;
            gathered[i64(k) * fit.positions + i] = Code(codes[k]);
            lo[k] = min(lo[k], codes[k]);
            if (codes[k] == MISSING) missing |= 1u << k;
            else hi[k] = max(hi[k], codes[k]);
        }
    }

    missing = Warp::reduce(missing, Either());
#pragma unroll
    for (int k = 0; k < GROUP; ++k) {
        if (features[k] < 0) continue;
        const int least = Warp::reduce(lo[k], Least());
        const int most = Warp::reduce(hi[k], Most());
        if (lane() != 0) continue;
        atomicMin(&candidates[k].lo, least);
        atomicMax(&candidates[k].hi, most);
        if (missing >> k & 1) atomicMax(&candidates[k].has_missing, 1);
    }
}
