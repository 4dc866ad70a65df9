// Passes over a node's rows: purity, and weights and targets as integers scaled to the node.
#pragma once
#include "criteria.cuh"
#include "teams.cuh"

DEVICE int exponent_of(double x) {
    int exponent;
    frexp(x, &exponent);
    return exponent;
}

struct Interval {
    double least;
    double most;
};

// The entries of a node, and the team that reads them.
template <class Team> struct Rows {
    const Fit& fit;
    const Entry* entries;
    int count;
    int tree;

    template <class Visit> DEVICE void each(Visit visit) const {
#pragma unroll 2
        for (int i = Team::rank(); i < count; i += Team::size()) visit(i, entries[i]);
    }

    template <class T, class Term> DEVICE T sum(Term term) const {
        T total = 0;
        each([&](int, Entry entry) { total += term(entry); });
        return Team::reduce(total, Add());
    }

    DEVICE int draws() const {
        return sum<int>([](Entry entry) { return entry.count; });
    }

    DEVICE bool weighted() const { return fit.weights || fit.class_factors; }

    DEVICE double weight_of(Entry entry) const {
        double weight = fit.weights ? __ldg(fit.weights + entry.row) : 1.0;
        if (Criterion::regression || !fit.class_factors) return weight;
#pragma unroll 1
        for (int output = 0; output < fit.outputs; ++output)
            weight *= fit.class_factors[i64(tree) * fit.channels + label_of(fit, entry, output)];
        return weight;
    }

    DEVICE int weight_scale() const {
        if (!Criterion::scaled) return 0;
        double heaviest = 1;
        if (weighted()) {
            heaviest = 0;
            each([&](int, Entry entry) { heaviest = fmax(heaviest, weight_of(entry)); });
            heaviest = Team::reduce(heaviest, Most());
        }
        return 52 - bit_length(draws()) - exponent_of(heaviest);
    }

    // What all draws of a row add to a sum of weight x term, for a term within [-1, 1].
    DEVICE i64 amount(Entry entry, int weight_scale, double term = 1) const {
        if (!Criterion::scaled) return entry.count;
        const double weight = fmax(1.0, rint(ldexp(weight_of(entry), weight_scale)));
        return entry.count * __double2ll_rn(weight * term);
    }

    DEVICE i64 scaled_weight(int weight_scale) const {
        return sum<i64>([&](Entry entry) { return amount(entry, weight_scale); });
    }

    DEVICE Interval targets(int output) const {
        Interval range = {infinity(), -infinity()};
        each([&](int, Entry entry) {
            const double target = target_of(fit, entry, output);
            range = {fmin(range.least, target), fmax(range.most, target)};
        });
        return {Team::reduce(range.least, Least()), Team::reduce(range.most, Most())};
    }

    // A mixed node usually shows it in the first round.
    DEVICE bool has_one_class() const {
        for (int output = 0; output < outputs_of(fit); ++output) {
            const int label = label_of(fit, entries[0], output);
            for (int start = 0; start < count; start += Team::size()) {
                const int i = start + Team::rank();
                if (Team::any(i < count && label_of(fit, entries[i], output) != label))
                    return false;
            }
        }
        return true;
    }

    // Get a node ready for the search: false if it is pure. Otherwise find its scale, and write the
    // rows' scaled weights and targets from `position` on, once for all candidates.
    DEVICE bool prepare(int position, Scale& scale) const {
        scale = {0, 0};
        Interval range = {0, 0};
        if (Criterion::regression) {
            bool pure = true;
            double widest = 0;
            for (int output = fit.outputs - 1; output >= 0; --output) {
                range = targets(output);
                pure = pure && range.least == range.most;
                widest = fmax(widest, Criterion::from_zero ? range.most : range.most - range.least);
            }
            if (pure) return false;
            scale.target = -exponent_of(widest);
        } else if (has_one_class()) {
            return false;
        }
        if (!Criterion::scaled) return true;

        scale.weight = weight_scale();
        u64* amounts = fit.amounts + position;
        each([&](int i, Entry entry) { amounts[i] = amount(entry, scale.weight); });
        for (int output = 0; Criterion::regression && output < fit.outputs; ++output) {
            if (output > 0) range = targets(output);
            const double origin = Criterion::from_zero ? 0.0 : range.least;
            amounts += fit.positions;
            each([&](int i, Entry entry) {
                const double term = ldexp(target_of(fit, entry, output) - origin, scale.target);
                amounts[i] = amount(entry, scale.weight, term);
            });
        }
        return true;
    }
};
