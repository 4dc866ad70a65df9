// Grow the whole subtree under each node of at most 32 rows. Most splits of a deep tree are here.
//
// Grid:   one warp per node. For a node of n rows the warp forms 32 / n groups of n lanes. A group
//         tries one feature, and each lane the cut just after its own row: there is no histogram
//         to clear or scan, and the smaller the node, the more features go at once.
// Shared: the subtree's entries, kept in node order, and its stack of open nodes.
// Twin:   backends/cpu/splitting.py
#include "buckets.cuh"
#include "features.cuh"
#include "sums.cuh"

constexpr int WARPS_PER_BLOCK = 2;
// As many as leave each thread the registers that it needs not to spill.
constexpr int RESIDENT_BLOCKS = Criterion::scaled ? 8 : 10;

// The best cut that one lane has seen. Its offer's place is that of the feature in the node's
// order.
struct LaneCut {
    Offer offer;
    int rank = 0;  // among the feature's cuts
    int feature = 0;
    u32 left = 0;  // a bit per row of the node
    int missing_left = false;
};

// Add up `amount` of the lanes in `rows`, apart for the two sides of this lane's cut.
DEVICE void sum_sides(Sum amount, u32 rows, u32 left_rows, Sum& left, Sum& right) {
    left = right = 0;
    for (; rows; rows &= rows - 1) {
        const int row = lowest_bit(rows);
        const Sum value = Warp::from(row, amount);
        if (left_rows >> row & 1) left += value;
        else right += value;
    }
}

// Tally this lane's cut, and the node as a whole. Lane i < count must hold the node's row i.
DEVICE void tally_cut(const Fit& fit, int count, int position, Entry entry, u32 left_rows,
                      Tally& tally, Tally& whole) {
    const u32 all_rows = low_bits(count);
    const Sum weight = Criterion::scaled ? Sum(fit.amounts[position]) : entry.count;
    Sum left, right;
    const auto add_channel = [&](Sum amount, u32 rows) {
        sum_sides(amount, rows, left_rows, left, right);
        tally.add_channel(fit, left, right);
        if (fit.min_impurity_decrease > 0) whole.add_channel(fit, left + right, 0);
    };

    tally.add_rows(fit, __popc(left_rows), count - __popc(left_rows));
    if (Criterion::scaled) {
        sum_sides(weight, all_rows, left_rows, left, right);
        tally.add_weight(left, right);
        whole.add_weight(left + right, 0);
    }
    for (int output = 0; output < outputs_of(fit); ++output) {
        if (Criterion::regression) {
            add_channel(Sum(fit.amounts[i64(1 + output) * fit.positions + position]), all_rows);
            continue;
        }
        const int label = label_of(fit, entry, output);
        for (u32 waiting = all_rows; waiting;) {
            const int lowest = Warp::reduce(waiting >> lane() & 1 ? label : LARGEST_INT, Least());
            const u32 of_class = Warp::ballot(label == lowest) & all_rows;
            add_channel(weight, of_class);
            waiting &= ~of_class;
        }
    }
}

DEVICE LaneCut try_features(const Fit& fit, const Node& node, const Rows<Warp>& rows, Scale scale) {
    const int groups = 32 / rows.count;
    const int group = lane() / rows.count;
    const int member = lane() % rows.count;
    const int leader = lane() - member;
    const Entry entry = rows.entries[member];

    LaneCut best;
    int found = 0;
    for (int drawn = 0; tries(fit, drawn, found);) {
        const int count = next_draws(fit, drawn);
        const int features = draw_features(fit, node.key, drawn, count);
        for (int step = 0; step < count && tries(fit, drawn + step, found); step += groups) {
            const int place = drawn + step + group;
            const int feature = Warp::from((step + group) % 32, features);
            const bool busy = group < groups && step + group < count;
            const int code = busy ? code_of(fit, entry.row, feature) : 0;

            int lo = MISSING;
            int hi = 0;
            bool has_missing = false;
            for (int row = 0; row < rows.count; ++row) {
                const int other = Warp::from((leader + row) % 32, code);
                lo = min(lo, other);
                if (other == MISSING) has_missing = true;
                else hi = max(hi, other);
            }
            const bool varies = busy && lo != MISSING && (lo < hi || has_missing);
            const u32 varying = Warp::ballot(varies && member == 0);
            const bool taken =
                varies && tries(fit, place, found + __popc(varying & low_bits(leader)));
            found += __popc(varying);
            if (!varying) continue;

            const Buckets buckets = taken ? Buckets(fit, node.key, feature, lo, hi) : Buckets();
            const int sides = 1 + Warp::any(taken && has_missing);
            for (int missing_left = 0; missing_left < sides; ++missing_left) {
                const int mine = buckets.place(code, missing_left);
                u32 left = 0;
                for (int row = 0; row < rows.count; ++row)
                    left |= u32(Warp::from((leader + row) % 32, mine) <= mine) << row;

                Tally tally, whole;
                tally_cut(fit, rows.count, node.begin + member, entry, left, tally, whole);
                if (!taken || code == MISSING || missing_left > has_missing ||
                    !tally.is_legal(fit, rows.tree, scale))
                    continue;
                const double score = tally.score(fit);
                if (whole.gains_enough(fit, rows.tree, scale, score) &&
                    best.offer.improve(score, place)) {
                    best.rank = 2 * (mine - missing_left) + missing_left;
                    best.feature = feature;
                    best.left = left;
                    best.missing_left =
                        has_missing ? missing_left : tally.left_weight > tally.right_weight;
                }
            }
        }
        drawn += count;
    }
    return best;
}

// Split a node in place. Returns where its right child begins, or -1 if it is a leaf.
DEVICE int split_node(const Fit& fit, const Node& node, Entry* entries, int tree, int buffer) {
    const Rows<Warp> rows = {fit, entries, node.end - node.begin, tree};
    Scale scale;
    if (!rows.prepare(node.begin, scale)) return -1;
    Warp::sync();

    const LaneCut mine = try_features(fit, node, rows, scale);
    const Offer best = mine.offer.best_of<Warp>();
    if (!best.exists()) return -1;
    const bool leads = mine.offer.score == best.score && mine.offer.place == best.place;
    const int winner = Warp::reduce(leads ? 32 * mine.rank + lane() : LARGEST_INT, Least()) % 32;
    const int feature = Warp::from(winner, mine.feature);
    const int missing_left = Warp::from(winner, mine.missing_left);
    const u32 lefts = Warp::from(winner, mine.left);

    const int member = min(lane(), rows.count - 1);
    const Entry entry = entries[member];
    const bool left = lefts >> member & 1;
    const int lefts_before = __popc(lefts & low_bits(member));
    Warp::sync();
    if (lane() == member)
        entries[left ? lefts_before : __popc(lefts) + member - lefts_before] = entry;

    Gap gap;
    gap.add(code_of(fit, entry.row, feature), left);
    gap = gap.of_all<Warp>(fit);
    const int middle = node.begin + __popc(lefts);
    if (lane() == 0) record_split(fit, node, middle, feature, missing_left, gap, buffer);
    return middle;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS_PER_BLOCK, RESIDENT_BLOCKS)
    grow_subtrees(Fit fit, const Node* roots, int count, int buffer) {
    __shared__ Entry all_entries[WARPS_PER_BLOCK][32];
    __shared__ Node all_stacks[WARPS_PER_BLOCK][16];  // open nodes are disjoint, of 2 rows or more
    Entry* entries = all_entries[Block::warp()];
    Node* stack = all_stacks[Block::warp()];

    if (thread_in_grid() / 32 >= count) return;
    const Node root = roots[thread_in_grid() / 32];
    const int tree = tree_at(fit, root.begin);
    const bool has_row = lane() < root.end - root.begin;
    Entry* stored = entries_in(fit, buffer) + root.begin;
    if (has_row) entries[lane()] = stored[lane()];
    if (lane() == 0) stack[0] = root;
    Warp::sync();

    for (int open = 1; open > 0;) {
        const Node node = stack[--open];
        const int middle = split_node(fit, node, entries + (node.begin - root.begin), tree, buffer);
        for (int side = LEFT; side <= RIGHT && middle >= 0; ++side) {
            const Node child = child_of(node, middle, side);
            if (!may_split(fit, child)) continue;
            if (lane() == 0) stack[open] = child;
            ++open;
        }
        Warp::sync();
    }
    if (has_row) stored[lane()] = entries[lane()];
}
