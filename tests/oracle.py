"""docs/algorithm.md in plain loops, sharing no arithmetic with either back end."""

from bisect import bisect_right
from collections import Counter
from functools import reduce
from math import frexp, inf, isnan, ldexp
from operator import add

import numpy as np

from gpuforest.forest import Forest

LN_2 = 0.6931471805599453


def mix(z):
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def hash_(key, i):
    return mix((key + (i + 1) * 0x9E3779B97F4A7C15) % 2**64)


def shuffle(key, n):
    order = list(range(n))
    for j in range(n):
        other = j + (hash_(hash_(key, 2), j) * (n - j) >> 64)
        order[j], order[other] = order[other], order[j]
    return order


def log2(x):
    m, k = frexp(x)
    if m < 0.75:
        m, k = 2 * m, k - 1
    z, p = (m - 1) / (m + 1), 1 / 23
    for j in range(21, 0, -2):
        p = p * (z * z) + 1 / j
    return k + z * p * 2.8853900817779268


def e(x):
    return x * log2(x) if x else 0.0


def total(terms):
    return reduce(add, terms, 0)  # The built-in sum compensates for rounding.


def find_bins(column, max_bins):
    """One feature's `lower` and `upper`."""
    tally = sorted(Counter(float(x) + 0.0 for x in column if not isnan(x)).items())
    tail, groups, p = max_bins // 64, {}, 0
    begin, end = total(n for _, n in tally[:tail]), total(n for _, n in tally[: len(tally) - tail])
    for value, n in tally:
        group = ("alone", value)
        if len(tally) > max_bins and begin <= p < end:
            group = ((2 * p + n) // 2 - begin) * (max_bins - 2 * tail) // (end - begin)
        groups.setdefault(group, []).append(value)
        p += n
    return [group[0] for group in groups.values()], [group[-1] for group in groups.values()]


class Oracle:
    def __init__(self, X, targets, bags, rules, max_bins):
        self.targets, self.bags, self.rules, self.y = targets, bags, rules, targets.y.tolist()
        self.outputs, self.counted = len(self.y[0]), rules.sums_counts(targets)
        self.bins = [find_bins(column, max_bins) for column in X.T]
        self.codes = [
            [None if isnan(x) else bisect_right(lower, x) - 1 for x in column]
            for column, (lower, _) in zip(X.T.tolist(), self.bins, strict=True)
        ]

    def forest(self, trees):
        return Forest.concatenate([self.tree(t, t - trees.start) for t in trees])

    def tree(self, index, offset):
        key, bags, targets = hash_(mix(self.bags.seed), index), self.bags, self.targets
        drawn = [hash_(hash_(key, 0), i) * bags.rows >> 64 for i in range(bags.draws)]
        self.c = Counter(drawn if bags.bootstrap else range(bags.rows))
        self.w = [1.0] * bags.rows if targets.weight is None else targets.weight.tolist()
        if targets.class_factors is not None:
            for row in self.c:
                for label in self.y[row]:
                    self.w[row] *= targets.class_factors[offset, label]
        q, ew = self.weights(self.c)
        self.bag_weight = ldexp(total(self.c[r] * q[r] for r in q), -ew)
        self.splits, self.leaves, self.values = [], [], []
        self.node(list(self.c), hash_(key, 1), 0)
        rows, weight, kept = zip(*self.leaves, strict=True)
        return Forest(
            np.array([0, len(self.splits)]),
            np.array([split[0] for split in self.splits], np.int32),
            np.array([split[1][0] for split in self.splits], np.float64),
            np.array([split[2] for split in self.splits], bool),
            np.array([split[1][1] for split in self.splits], bool),
            np.array([split[3:] for split in self.splits], np.int32).reshape(-1, 2),
            np.array(rows, np.int32),
            np.array(weight, np.float64 if targets.weighted else np.int32),
            np.array(kept if self.rules.classifies else [], np.int32),
            np.array([] if self.rules.classifies else kept, np.float64),
            np.array(self.values, np.float64).reshape(-1, targets.n_channels),
        )

    def weights(self, rows):
        if self.counted:
            return dict.fromkeys(rows, 1), 0
        draws = total(self.c[r] for r in rows)
        ew = 52 - draws.bit_length() - frexp(max(self.w[r] for r in rows))[1]
        return {r: max(1, round(ldexp(self.w[r], ew))) for r in rows}, ew

    def summands(self, rows):
        """For each row, its weight followed by what it adds to each channel."""
        (q, ew), c, y, channels = self.weights(rows), self.c, self.y, range(self.targets.n_channels)
        if self.rules.classifies:
            return {r: [c[r] * q[r] * n for n in [1, *map(y[r].count, channels)]] for r in q}, ew, 0
        poisson = self.rules.criterion == "poisson"
        origin = [0 if poisson else min(y[r][o] for r in rows) for o in channels]
        ey = -frexp(max(y[r][o] - origin[o] for r in rows for o in channels))[1]
        u = {r: [1] + [ldexp(y[r][o] - origin[o], ey) for o in channels] for r in rows}
        return {r: [c[r] * round(q[r] * x) for x in u[r]] for r in rows}, ew, ey

    def node(self, rows, key, depth):
        rules = self.rules
        pure = all(self.y[r] == self.y[rows[0]] for r in rows)
        stop = pure or depth >= rules.max_depth or len(rows) < rules.min_rows_to_split
        best = None if stop else self.best_cut(rows, key)
        if best is None:
            self.leaves.append(self.leaf(rows, pure))
            return ~(len(self.leaves) - 1)
        *split, left, right = best
        number = len(self.splits)
        self.splits.append(split)
        split.append(self.node(left, hash_(key, 0), depth + 1))
        split.append(self.node(right, hash_(key, 1), depth + 1))
        return number

    def candidates(self, rows, key):
        found, wanted = [], self.rules.max_features
        for entry, f in enumerate(shuffle(key, len(self.codes))):
            if len(found) == wanted or (entry >= 8 * wanted and found):
                break
            if len({self.codes[f][r] for r in rows}) > 1:
                found.append(f)
        return found

    def buckets(self, f, codes, key):
        """Each code's bucket, and the point that an extra tree draws."""
        (lower, upper), lo, hi = self.bins[f], min(codes), max(codes)
        if self.rules.extra_trees:
            a, b, u = upper[lo], lower[hi], (hash_(hash_(key, 3), f) >> 11) * 2.0**-53
            point = a * (1 - u) + b * u if a <= a * (1 - u) + b * u < b else a
            return {code: int(lower[code] > point) for code in codes}, point
        shift = next(s for s in range(17) if (hi >> s) - (lo >> s) < 255)
        return {code: (code >> shift) - (lo >> shift) for code in codes}, None

    def best_cut(self, rows, key):
        rules, best, best_score = self.rules, None, -inf
        summands, ew, ey = self.summands(rows)
        for f in self.candidates(rows, key):
            code = self.codes[f]
            bucket, point = self.buckets(f, {code[r] for r in rows} - {None}, key)
            for cut in sorted(set(bucket.values())):
                for missing_left in (False, True):
                    goes_left = {None: missing_left} | {k: b <= cut for k, b in bucket.items()}
                    sides = [[r for r in rows if goes_left[code[r]] == s] for s in (True, False)]
                    if min(map(len, sides)) < rules.min_samples_leaf:
                        continue
                    (NL, *L), (NR, *R) = (
                        map(sum, zip(*map(summands.get, side), strict=True)) for side in sides
                    )
                    if ldexp(min(NL, NR), -ew) < rules.min_weight_fraction_leaf * self.bag_weight:
                        continue
                    if rules.criterion == "poisson" and min(L + R) == 0:
                        continue
                    score, decrease = self.score(L, R, NL, NR, ew, ey)
                    if score > best_score:
                        saw_missing = any(code[r] is None for r in rows)
                        threshold = self.threshold(f, *sides, point)
                        best = f, threshold, missing_left if saw_missing else NL > NR, *sides
                        best_score, best_decrease = score, decrease
        least = rules.min_impurity_decrease * self.bag_weight
        return None if best and least > 0 and best_decrease < least else best

    def score(self, L, R, NL, NR, ew, ey):
        criterion, outputs, N = self.rules.criterion, self.outputs, NL + NR
        pairs = [(float(a), float(b)) for a, b in zip(L, R, strict=True)]
        NL, NR, T = float(NL), float(NR), [a + b for a, b in pairs]
        if self.counted and criterion == "gini":
            score = (total(a * a for a in L) * NR + total(b * b for b in R) * NL) / (NL * NR)
            return score, score - total(t * t for t in T) / N
        if self.counted:
            s = 46 - self.bags.draws.bit_length()
            E = {n: round(ldexp(e(n), s)) for n in [*L, *R, *T, NL, NR, N]}
            score = total(E[n] for n in L + R) - E[NL] - E[NR]
            return score, ldexp(score - (total(E[t] for t in T) - E[N]), -s)
        if criterion == "entropy":
            score = total(e(a) + e(b) for a, b in pairs) - outputs * (e(NL) + e(NR))
            return score, ldexp(score - (total(map(e, T)) - outputs * e(N)), -ew) / outputs
        if criterion == "poisson":
            score = total(a * log2(a / NL) + b * log2(b / NR) for a, b in pairs)
            gain = (score - total(t * log2(t / N) for t in T)) * LN_2
            return score, ldexp(gain, -ew - ey) / outputs
        score = total(d * d for d in [a * NR - b * NL for a, b in pairs]) / (NL * NR)
        return score, ldexp(score / N, -ew - 2 * ey) / outputs

    def threshold(self, f, left, right, point):
        lower, upper = self.bins[f]
        low, high = ({self.codes[f][r] for r in side} - {None} for side in (left, right))
        if not high:
            return inf, False
        a, b = upper[max(low)], lower[min(high)]
        if point is None:
            point = a / 2 + b / 2 if a <= a / 2 + b / 2 < b else a
        next_code = bisect_right(lower, point)
        below, above = upper[next_code - 1], lower[next_code]
        point = max(point, below)
        with np.errstate(all="ignore"):
            r = {x: float(np.float32(x)) for x in (a, b, below, above)}
            if -inf < r[below] < r[above] < inf and (r[below], r[above]) != (below, above):
                left = min(np.float32(point), np.nextafter(np.float32(above), np.float32(-inf)))
                point = (float(left) + float(np.nextafter(left, np.float32(inf)))) / 2
                if np.float32(point) != left:
                    point = float(np.nextafter(point, -inf))
        return point, not r[a] <= point < r[b]

    def leaf(self, rows, pure):
        """Store the leaf's values; return its rows, its weight and its class or impurity."""
        (q, ew), c, y = self.weights(rows), self.c, self.y
        N = total(c[r] * q[r] for r in rows)
        if self.rules.classifies and pure and self.outputs == 1:
            return len(rows), ldexp(N, -ew), y[rows[0]][0]
        if self.rules.classifies:
            channels = range(self.targets.n_channels)
            self.values.append([total(c[r] * q[r] for r in q if k in y[r]) / N for k in channels])
            return len(rows), ldexp(N, -ew), ~(len(self.values) - 1)

        def mean(values):
            return total(c[r] * round(q[r] * x) for r, x in zip(rows, values, strict=True)) / N

        means, impurity = [], 0.0
        for column in zip(*(y[r] for r in rows), strict=True):
            origin = min(column)
            ey, g = -frexp(max(column) - origin)[1], -frexp(max(column))[1]
            u = [ldexp(x - origin, ey) for x in column]
            means.append(origin + ldexp(mean(u), -ey))
            if self.rules.criterion != "poisson":
                impurity += ldexp(max(0, mean([x * x for x in u]) - mean(u) * mean(u)), -2 * ey)
            elif origin < max(column):
                excess = mean([e(ldexp(x, g)) for x in column]) - e(ldexp(means[-1], g))
                impurity += ldexp(max(0, excess) * LN_2, -g)
        self.values.append(means)
        return len(rows), ldexp(N, -ew), impurity / self.outputs
