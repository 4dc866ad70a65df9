// The index from leaves to rows, and the questions that it answers. docs/quantiles.md has the
// rules.
//
// Twin: backends/cpu/neighbours.py
#include "teams.cuh"

constexpr double WHOLE_SHARE = 4294967296.0;
constexpr int WEIGHT_BITS = 31;
constexpr int WARPS = 8;

struct LeafIndex {
    const i64* leaf_start;  // of each tree
    const i64* start;       // of each leaf's members
    const int* members;     // ascending within a leaf
    const i64* running;     // each leaf's weight up to and with a member; null if all weigh 1
    int rows;
    int trees;
};

struct Queries {
    const int* leaves;  // (count, trees); -1 where a tree does not answer
    const int* own;     // if not null, the member that each query must not see
    int count;
};

// How many of the ascending values are at most `most`, given that it is between low and high.
template <class Count, class T>
DEVICE Count count_at_most(const T* values, Count low, Count high, T most) {
    while (low < high) {
        const Count middle = low + (high - low) / 2;
        if (values[middle] <= most) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Lay some rows' leaves out tree by tree, where the members will be, so that the card need not hold
// the leaves beside the index.
//
// Grid: one thread per (row, tree) of these rows.
extern "C" __global__ void __launch_bounds__(256)
    park_leaves(LeafIndex index, const int* leaves, int first_row, int rows, int* members) {
    const i64 row = thread_in_grid() / index.trees, tree = thread_in_grid() % index.trees;
    if (row < rows) members[tree * index.rows + first_row + row] = leaves[thread_in_grid()];
}

// From the parked leaves, keys that sort by leaf, then by member.
//
// Grid: one thread per (tree, row) of these trees.
extern "C" __global__ void __launch_bounds__(256)
    key_members(LeafIndex index, const int* ranks, int first_tree, int trees, u64* keys) {
    const i64 tree = first_tree + thread_in_grid() / index.rows;
    const int row = thread_in_grid() % index.rows;
    if (tree >= first_tree + trees) return;
    const u64 leaf = index.leaf_start[tree] + index.members[tree * index.rows + row];
    keys[thread_in_grid()] = leaf * index.rows + (ranks ? ranks[row] : row);
}

// Grid: one thread per sorted key or per leaf of these trees, whichever are more.
extern "C" __global__ void __launch_bounds__(256)
    list_members(LeafIndex index, const u64* keys, int first_tree, int trees, int* members,
                 i64* start) {
    const i64 before = i64(first_tree) * index.rows;
    const i64 count = i64(trees) * index.rows;
    if (thread_in_grid() < count)
        members[before + thread_in_grid()] = keys[thread_in_grid()] % index.rows;
    const i64 next = index.leaf_start[first_tree] + thread_in_grid() + 1;
    if (next <= index.leaf_start[first_tree + trees])
        start[next] = before + count_at_most(keys, i64(0), count, u64(next) * index.rows - 1);
}

// Grid: one warp per leaf.
extern "C" __global__ void __launch_bounds__(256)
    weigh_members(LeafIndex index, const double* weights, i64* running) {
    const i64 leaf = thread_in_grid() / 32;
    if (leaf >= index.leaf_start[index.trees]) return;
    const i64 begin = index.start[leaf], end = index.start[leaf + 1];
    double largest = 0;
    for (i64 place = begin + lane(); place < end; place += 32)
        largest = Most()(largest, weights[index.members[place]]);
    int exponent;
    frexp(Warp::reduce(largest, Most()), &exponent);

    i64 total = 0;
    for (i64 first = begin; first < end; first += 32) {
        const i64 place = first + lane();
        i64 weight = 0;
        if (place < end) {
            const double scaled = ldexp(weights[index.members[place]], WEIGHT_BITS - exponent);
            weight = Most()(i64(1), i64(rint(scaled)));
        }
        total += Warp::sum_before(weight) + weight;
        if (place < end) running[place] = total;
        total = Warp::from(31, total);
    }
}

// A query's leaf in one tree. It is empty if there is no such tree, or the tree does not answer.
struct Leaf {
    i64 begin = 0;
    int size = 0;

    DEVICE Leaf() {}
    DEVICE Leaf(const LeafIndex& index, const Queries& queries, i64 query, int tree) {
        const int within = tree < index.trees ? queries.leaves[query * index.trees + tree] : -1;
        if (within < 0) return;
        const i64* start = index.start + index.leaf_start[tree] + within;
        begin = start[0];
        size = start[1] - begin;
    }
};

// A leaf during a bisection. Its bounds close in, so that late probes read no members.
struct Bracket {
    i64 begin;
    i64 own_weight;
    i64 weight;  // without the query's own
    int low, high, found;

    DEVICE Bracket() {}
    DEVICE Bracket(const LeafIndex& index, const Leaf& leaf, int own)
        : begin(leaf.begin), own_weight(0), low(0), high(leaf.size), found(0) {
        if (own >= 0 && leaf.size > 0) {
            const int count = count_at_most(index.members + begin, low, high, own);
            own_weight = weight_of_first(index, count) - weight_of_first(index, count - 1);
        }
        weight = weight_of_first(index, leaf.size) - own_weight;
    }

    DEVICE i64 weight_of_first(const LeafIndex& index, int count) const {
        return index.running && count > 0 ? index.running[begin + count - 1] : count;
    }

    // The share of the members up to and with `probe`.
    DEVICE i64 share_through(const LeafIndex& index, int probe, int own) {
        if (weight == 0) return 0;
        found = count_at_most(index.members + begin, low, high, probe);
        const i64 through = weight_of_first(index, found) - (own <= probe ? own_weight : 0);
        return i64(ceil(double(through) / double(weight) * WHOLE_SHARE));
    }

    DEVICE void narrow(bool downwards) {
        if (downwards) high = found;
        else low = found;
    }
};

// Bisect for the first member at which the trees' shares reach a level. Nothing is gathered, so a
// leaf costs the logarithm of its size and no memory.
//
// Grid: one warp per (query, level), so that a query's levels share its leaves in L1, and lanes
//       over trees. The first 128 trees stay in registers; others are looked up at each probe.
extern "C" __global__ void __launch_bounds__(256, 2)
    find_quantiles(LeafIndex index, Queries queries, const double* levels, int n_levels,
                   int* result) {
    constexpr int HELD = 4;
    const i64 task = thread_in_grid() / 32;
    const i64 query = task / n_levels;
    if (query >= queries.count) return;
    const int own = queries.own ? queries.own[query] : -1;
    const auto open = [&](int tree) {
        return Bracket(index, Leaf(index, queries, query, tree), own);
    };

    Bracket held[HELD];
    int answers = 0;
#pragma unroll
    for (int slot = 0; slot < HELD; ++slot) {
        held[slot] = open(32 * slot + lane());
        answers += held[slot].weight > 0;
    }
    for (int tree = 32 * HELD + lane(); tree < index.trees; tree += 32)
        answers += open(tree).weight > 0;
    answers = Warp::reduce(answers, Add());
    const i64 needed = Most()(i64(1), i64(levels[task % n_levels] * answers * WHOLE_SHARE));

    int low = 0, high = index.rows - 1;
    while (low < high) {
        const int probe = low + (high - low) / 2;
        i64 share = 0;
#pragma unroll
        for (int slot = 0; slot < HELD; ++slot)
            share += held[slot].share_through(index, probe, own);
        for (int tree = 32 * HELD + lane(); tree < index.trees; tree += 32)
            share += open(tree).share_through(index, probe, own);
        const bool reached = Warp::reduce(share, Add()) >= needed;
#pragma unroll
        for (int slot = 0; slot < HELD; ++slot) held[slot].narrow(reached);
        if (reached) high = probe;
        else low = probe + 1;
    }
    if (lane() == 0) result[task] = answers ? low : -1;
}

// Grid: one warp per (query, bound), and lanes over trees.
extern "C" __global__ void __launch_bounds__(256)
    find_shares(LeafIndex index, Queries queries, const int* bounds, int n_bounds, double* result) {
    const i64 task = thread_in_grid() / 32;
    const i64 query = task / n_bounds;
    if (query >= queries.count) return;
    const int own = queries.own[query];
    i64 share = 0;
    int answers = 0;
    for (int tree = lane(); tree < index.trees; tree += 32) {
        Bracket leaf(index, Leaf(index, queries, query, tree), own);
        share += leaf.share_through(index, bounds[task], own);
        answers += leaf.weight > 0;
    }
    share = Warp::reduce(share, Add());
    answers = Warp::reduce(answers, Add());
    if (lane() == 0) result[task] = answers ? share / (answers * WHOLE_SHARE) : not_a_number();
}

// What is left to read of a query's leaf.
struct __align__(16) Cursor {
    i64 place;
    int left;
    int head;  // the next member, or LARGEST_INT
};

constexpr int WINDOW = 512;
constexpr int SHORT_RUN = 8;

// `touched` gains a bit for each group of 32 counters that this lane adds to.
DEVICE void count_member(int slot, int* counts, u32& touched) {
    atomicAdd(counts + slot, 1);
    touched |= 1u << slot / 32;
}

// One lane counts the first few of a leaf's members below `first + WINDOW`. Few leaves have more
// in one window, so a warp serves 32 leaves in the time that count_run takes for one.
DEVICE Cursor count_short_run(const LeafIndex& index, Cursor cursor, int first, int* counts,
                              u32& touched) {
#pragma unroll 1
    for (int taken = 0; taken < SHORT_RUN && cursor.head - first < WINDOW; ++taken) {
        count_member(cursor.head - first, counts, touched);
        ++cursor.place;
        cursor.head = --cursor.left ? index.members[cursor.place] : LARGEST_INT;
    }
    return cursor;
}

// The whole warp counts a leaf's members below `first + WINDOW`.
DEVICE Cursor count_run(const LeafIndex& index, i64 place, int left, int first, int* counts,
                        u32& touched) {
    while (true) {
        const int member = lane() < left ? index.members[place + lane()] : LARGEST_INT;
        const bool inside = member - first < WINDOW;
        if (inside) count_member(member - first, counts, touched);
        const int taken = __popc(Warp::ballot(inside));
        place += taken;
        left -= taken;
        if (taken < 32) return {place, left, Warp::from(taken, member)};
    }
}

// Merge a query's leaves a window of members at a time, skipping the stretches that none holds. All
// lanes call visit(member, leaves shared) together, members ascending; the count may be 0.
//
// Shared: a window of counters for each warp, whatever the size of the leaves.
template <class Visit> DEVICE void each_neighbour(const LeafIndex& index, const Queries& queries,
                                                  i64 query, Cursor* cursors, Visit visit) {
    __shared__ int windows[WARPS * WINDOW];
    int* counts = windows + Block::warp() * WINDOW;
    for (int slot = lane(); slot < WINDOW; slot += 32) counts[slot] = 0;
    cursors += query * index.trees;
    int least = LARGEST_INT;
    for (int tree = lane(); tree < index.trees; tree += 32) {
        const Leaf leaf(index, queries, query, tree);
        const int head = leaf.size ? index.members[leaf.begin] : LARGEST_INT;
        cursors[tree] = {leaf.begin, leaf.size, head};
        least = min(least, head);
    }

    for (int first; (first = Warp::reduce(least, Least())) != LARGEST_INT;) {
        Warp::sync();
        least = LARGEST_INT;
        u32 touched = 0;
        for (int tree = lane(); tree - lane() < index.trees; tree += 32) {
            Cursor mine = {0, 0, LARGEST_INT};
            if (tree < index.trees) mine = cursors[tree];
            if (mine.head - first < WINDOW)
                cursors[tree] = mine = count_short_run(index, mine, first, counts, touched);
            for (u32 due = Warp::ballot(mine.head - first < WINDOW); due; due &= due - 1) {
                const int owner = lowest_bit(due);
                const i64 place = Warp::from(owner, mine.place);
                const int left = Warp::from(owner, mine.left);
                const Cursor moved = count_run(index, place, left, first, counts, touched);
                if (lane() == owner) cursors[tree] = mine = moved;
            }
            least = min(least, mine.head);
        }
        Warp::sync();
        for (touched = Warp::reduce(touched, Either()); touched; touched &= touched - 1) {
            const int slot = 32 * lowest_bit(touched) + lane();
            const int count = counts[slot];
            counts[slot] = 0;
            visit(first + slot, count);
        }
    }
}

// Put a member behind all that have its count or more, over the entry at `last`.
DEVICE void insert(int* members, int* counts, int last, int member, int count) {
    for (int place = last - lane();; place -= 32) {
        const bool changes = place >= 0 && counts[place] < count;
        const bool shifts = changes && place > 0 && counts[place - 1] < count;
        const int new_member = shifts ? members[place - 1] : member;
        const int new_count = shifts ? counts[place - 1] : count;
        Warp::sync();
        if (changes) {
            members[place] = new_member;
            counts[place] = new_count;
        }
        Warp::sync();
        if (Warp::any(!shifts)) return;
    }
}

// Grid: one warp per query. `members` and `counts` are (queries, k), and start at zero.
extern "C" __global__ void __launch_bounds__(256)
    find_nearest(LeafIndex index, Queries queries, Cursor* cursors, int k, int* members,
                 int* counts) {
    const i64 query = thread_in_grid() / 32;
    if (query >= queries.count) return;
    const int own = queries.own ? queries.own[query] : -1;
    members += query * k;
    counts += query * k;
    int last = 0, weakest = 0;
    each_neighbour(index, queries, query, cursors, [&](int member, int count) {
        if (member == own) count = 0;
        while (const u32 better = Warp::ballot(count > weakest)) {
            const int source = lowest_bit(better);
            insert(members, counts, last, Warp::from(source, member), Warp::from(source, count));
            if (lane() == source) count = 0;
            last = min(last + 1, k - 1);
            weakest = counts[k - 1];
        }
    });
}

// Grid: one warp per query.
extern "C" __global__ void __launch_bounds__(256)
    add_squares(LeafIndex index, Queries queries, Cursor* cursors, const int* groups, i64* sums) {
    const i64 query = thread_in_grid() / 32;
    if (query >= queries.count) return;
    const int group = groups[queries.own[query]];
    i64 sum = 0;
    each_neighbour(index, queries, query, cursors, [&](int member, int count) {
        if (count > 0 && groups[member] == group) sum += i64(count) * count;
    });
    sum = Warp::reduce(sum, Add());
    if (lane() == 0) sums[query] = sum;
}
