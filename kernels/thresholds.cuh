// From a cut between codes to a threshold on raw values.
//
// Twin: backends/cpu/thresholds.py
#pragma once
#include "fit.cuh"
#include "keys.cuh"
#include "teams.cuh"

// The nearest float32, with the denormals that a plain conversion would flush.
DEVICE double narrowed(double value) {
    return fabs(value) < 0x1p-126 ? rint(value * 0x1p149) * 0x1p-149 : double(float(value));
}

// Move a point, if its neighbours allow, to where rounding takes no value across it.
DEVICE double at_rounding_boundary(double point, double below, double above) {
    const double low = narrowed(below);
    const double high = narrowed(above);
    if (low == high || low == -infinity() || high == infinity() || (low == below && high == above))
        return point;
    const int left =
        min(Format<float>::key_at_most(narrowed(point)), Format<float>::key_at_most(high) - 1);
    const double middle = (value_of<float>(left) + value_of<float>(left + 1)) / 2;
    if (narrowed(middle) == value_of<float>(left)) return middle;
    return value_of<double>(Format<double>::key_at_most(middle) - 1);
}

struct Threshold {
    double value;
    bool needs_float64;
};

// The smallest and largest value of each code of one feature.
struct Bounds {
    const double* lower;
    const double* upper;
    int feature;

    DEVICE Bounds(const Fit& fit, int feature)
        : lower(fit.lower + fit.bin_start[feature]),
          upper(fit.upper + fit.bin_start[feature]),
          feature(feature) {}

    DEVICE double point_between(int low_code, int high_code, double share) const {
        const double low = upper[low_code];
        const double high = lower[high_code];
        const double point = low * (1 - share) + high * share;
        return low <= point && point < high ? point : low;
    }

    DEVICE double drawn_point(u64 node_key, int lo, int hi) const {
        return point_between(lo, hi,
                             unit_interval(hash_of(hash_of(node_key, RANDOM_CUT), feature)));
    }

    // The last code that begins at or below a point between these two.
    DEVICE int last_at_most(double point, int low_code, int high_code) const {
        while (high_code - low_code > 1) {
            const int middle = (low_code + high_code) / 2;
            if (lower[middle] <= point) low_code = middle;
            else high_code = middle;
        }
        return low_code;
    }
};

DEVICE Threshold threshold_of(const Fit& fit, const Split& split, int feature) {
    if (split.high_code == MISSING) return {infinity(), false};
    const Bounds bounds(fit, feature);
    double point =
        fit.extra_trees ? split.drawn : bounds.point_between(split.low_code, split.high_code, 0.5);
    const int last = bounds.last_at_most(point, split.low_code, split.high_code);
    const double below = bounds.upper[last];
    point = at_rounding_boundary(Most()(point, below), below, bounds.lower[last + 1]);
    return {point, narrowed(bounds.upper[split.low_code]) > point ||
                       narrowed(bounds.lower[split.high_code]) <= point};
}
