// The score of a cut, built up one channel at a time. docs/algorithm.md fixes every operation.
//
// Twin: backends/cpu/criteria.py
#pragma once
#include "fit.cuh"

#ifndef CRITERION
#define CRITERION Gini
#endif

constexpr double LN_2 = 0.6931471805599453;

// The powers of two by which a node's weights and targets are scaled to integers.
struct Scale {
    int weight;
    int target;
};

// Library logarithms differ in the last bit between machines; this one does not.
DEVICE double exact_log2(double x) {
    int exponent;
    double mantissa = frexp(x, &exponent);
    if (mantissa < 0.75) {
        mantissa *= 2;
        --exponent;
    }
    const double z = (mantissa - 1) / (mantissa + 1);
    const double square = z * z;
    double series = 1.0 / 23;
#pragma unroll
    for (int odd = 21; odd > 0; odd -= 2) series = series * square + 1.0 / odd;
    return exponent + z * series * 2.8853900817779268;
}

DEVICE double x_log2_x(double x) { return x > 0 ? x * exact_log2(x) : 0.0; }

// Each criterion has:
//   add(fit, L, R, NL, NR)       take in one channel; the counting criteria need no NL and NR yet
//   score(fit, NL, NR)           higher is better
//   decrease(fit, score, N, s)   on the tally that has every row on the left: what a cut of this
//                                score takes off the weighted impurity, in the user's units

struct Counting {
    using Sum = u32;
    static constexpr bool scaled = false;
    static constexpr bool regression = false;
    static constexpr bool from_zero = false;
};

struct Scaled {
    using Sum = u64;
    static constexpr bool scaled = true;
    static constexpr bool regression = false;
    static constexpr bool from_zero = false;
};

struct Gini : Counting {
    u64 left_squares = 0;
    u64 right_squares = 0;

    DEVICE void add(const Fit&, Sum left, Sum right, Sum, Sum) {
        left_squares += u64(left) * left;
        right_squares += u64(right) * right;
    }
    DEVICE double score(const Fit&, double left_weight, double right_weight) const {
        return (left_squares * right_weight + right_squares * left_weight) /
               (left_weight * right_weight);
    }
    DEVICE double decrease(const Fit&, double score, double weight, Scale) const {
        return score - left_squares / weight;
    }
};

struct Entropy : Counting {
    i64 sum = 0;

    static DEVICE i64 table(const Fit& fit, Sum count) { return __ldg(fit.entropy_table + count); }

    DEVICE void add(const Fit& fit, Sum left, Sum right, Sum, Sum) {
        sum += table(fit, left) + table(fit, right);
    }
    DEVICE double score(const Fit& fit, Sum left_weight, Sum right_weight) const {
        return double(sum - table(fit, left_weight) - table(fit, right_weight));
    }
    DEVICE double decrease(const Fit& fit, double score, Sum weight, Scale) const {
        return ldexp(score - double(sum - table(fit, weight)), -fit.entropy_shift);
    }
};

// Gini is the squared error of the class indicators.
struct ScaledGini : Scaled {
    double sum = 0;

    DEVICE void add(const Fit&, double left, double right, double left_weight,
                    double right_weight) {
        const double difference = left * right_weight - right * left_weight;
        sum += difference * difference;
    }
    DEVICE double score(const Fit&, double left_weight, double right_weight) const {
        return sum / (left_weight * right_weight);
    }
    DEVICE double decrease(const Fit& fit, double score, double weight, Scale scale) const {
        return ldexp(score / weight, -scale.weight - 2 * scale.target) / fit.outputs;
    }
};

struct SquaredError : ScaledGini {
    static constexpr bool regression = true;
};

struct ScaledEntropy : Scaled {
    double sum = 0;

    DEVICE void add(const Fit&, double left, double right, double, double) {
        sum += x_log2_x(left) + x_log2_x(right);
    }
    DEVICE double score(const Fit& fit, double left_weight, double right_weight) const {
        return sum - fit.outputs * (x_log2_x(left_weight) + x_log2_x(right_weight));
    }
    DEVICE double decrease(const Fit& fit, double score, double weight, Scale scale) const {
        return ldexp(score - (sum - fit.outputs * x_log2_x(weight)), -scale.weight) / fit.outputs;
    }
};

struct Poisson : Scaled {
    static constexpr bool regression = true;
    static constexpr bool from_zero = true;
    double sum = 0;

    static DEVICE double side(double amount, double weight) {
        return amount > 0 ? amount * exact_log2(amount / weight) : 0.0;
    }

    DEVICE void add(const Fit&, double left, double right, double left_weight,
                    double right_weight) {
        sum += side(left, left_weight) + side(right, right_weight);
    }
    DEVICE double score(const Fit&, double, double) const { return sum; }
    DEVICE double decrease(const Fit& fit, double score, double, Scale scale) const {
        return ldexp((score - sum) * LN_2, -scale.weight - scale.target) / fit.outputs;
    }
};

using Criterion = CRITERION;
using Sum = Criterion::Sum;

// Known at compile time for the counting criteria, whose loops over outputs then vanish.
DEVICE int outputs_of(const Fit& fit) { return Criterion::scaled ? fit.outputs : 1; }

// All that is known of one cut. Feed it the rows, then the weight (if scaled), then the channels.
struct Tally {
    Criterion criterion;
    Sum left_weight = 0;
    Sum right_weight = 0;
    bool legal = true;

    DEVICE void add_rows(const Fit& fit, int left, int right) {
        legal = min(left, right) >= fit.min_samples_leaf;
    }

    DEVICE void add_weight(Sum left, Sum right) {
        left_weight += left;
        right_weight += right;
    }

    DEVICE void add_channel(const Fit& fit, Sum left, Sum right) {
        if (!Criterion::scaled) add_weight(left, right);
        if (Criterion::from_zero) legal = legal && left > 0 && right > 0;
        criterion.add(fit, left, right, left_weight, right_weight);
    }

    DEVICE bool is_legal(const Fit& fit, int tree, Scale scale) const {
        const Sum lighter = left_weight < right_weight ? left_weight : right_weight;
        if (!legal || lighter == 0) return false;
        return fit.min_weight_fraction_leaf == 0 ||
               ldexp(double(lighter), -scale.weight) >=
                   fit.min_weight_fraction_leaf * fit.bag_weights[tree];
    }

    DEVICE double score(const Fit& fit) const {
        return criterion.score(fit, left_weight, right_weight);
    }

    // On the tally that has every row on the left: is a cut of this score worth making?
    DEVICE bool gains_enough(const Fit& fit, int tree, Scale scale, double score) const {
        return fit.min_impurity_decrease == 0 ||
               criterion.decrease(fit, score, left_weight, scale) >=
                   fit.min_impurity_decrease * fit.bag_weights[tree];
    }
};
