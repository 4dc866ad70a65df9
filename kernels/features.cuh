// Which features a node tries.
//
// Twin: backends/cpu/features.py
#pragma once
#include "fit.cuh"
#include "teams.cuh"

// Would a node try the feature at this place of its order, after `varying` earlier ones varied?
DEVICE bool tries(const Fit& fit, int place, int varying) {
    return place < fit.features && varying < fit.max_features &&
           (place < 8 * fit.max_features || varying == 0);
}

// How many features to draw next. Usually the first max_features all vary, and no more are needed.
DEVICE int next_draws(const Fit& fit, int drawn) {
    return min(32, drawn < fit.max_features ? fit.max_features - drawn : fit.features - drawn);
}

// For a whole warp to call: lane i < count gets the feature at place first + i of the node's order.
//
// The order is a Fisher-Yates shuffle, but no array is shuffled: each lane traces its place back
// through the swaps, so the cost does not depend on how many features there are.
DEVICE int draw_features(const Fit& fit, u64 node_key, int first, int count) {
    const u64 key = hash_of(node_key, FEATURE_ORDER);
    const int place = first + lane();
    int feature = -1;
    for (int top = first + count; top > 0; top -= 32) {
        const int bottom = max(top - 32, 0);
        const int my_step = min(bottom + lane(), top - 1);
        const int my_partner = my_step + below(hash_of(key, my_step), fit.features - my_step);
        for (int step = top - 1; step >= bottom; --step) {
            const int partner = Warp::from(step - bottom, my_partner);
            if (step == place) feature = partner;
            else if (feature == partner) feature = step;
        }
    }
    return feature;
}
