// Find each feature's codes from its sorted values, and encode X.
//
// Twin: backends/cpu/binning.py
#include "keys.cuh"
#include "teams.cuh"

// A float32 key leaves room for its column above it, so one radix sort orders many columns.
DEVICE u64 sortable(Key key, int column) {
    if (sizeof(Key) == 4) return u64(column) << 32 | (u32(key) ^ 1u << 31);
    return u64(key) ^ 1ull << 63;
}

DEVICE Key key_from(u64 sorted) { return Key(sorted ^ 1ull << (8 * sizeof(Key) - 1)); }

// Write the table's keys column by column, ready to sort.
//
// Grid: x over rows, y over groups of 8 columns, which fill a sector of a row in C order.
extern "C" __global__ void __launch_bounds__(256) transpose_keys(Table table, u64* keys) {
    const i64 row = thread_in_grid();
    if (row >= table.rows) return;
    const int first = 8 * blockIdx.y;
    for (int column = first; column < min(first + 8, table.columns); ++column)
        keys[i64(column) * table.rows + row] = sortable(read_key(table, row, column), column);
}

// Find where each code begins in the sorted columns, and where the last one ends.
//
// Grid:    one block per column.
// Scratch: run_starts, rows + 1 per column.
extern "C" __global__ void __launch_bounds__(1024)
    find_codes(const u64* sorted, int rows, int max_bins, int* run_starts, int* code_starts,
               int* code_counts) {
    const u64* keys = sorted + i64(blockIdx.x) * rows;
    int* runs = run_starts + i64(blockIdx.x) * (rows + 1);
    int* starts = code_starts + i64(blockIdx.x) * (min(rows, max_bins) + 1);

    int distinct = Block::scan(
        rows, [&](int i) { return i == 0 || keys[i] != keys[i - 1]; },
        [&](int i, int run) { runs[run] = i; });
    if (threadIdx.x == 0) runs[distinct] = rows;
    if (key_from(keys[rows - 1]) == MISSING_KEY) --distinct;
    Block::sync();

    const int tail = distinct > max_bins ? max_bins / 64 : distinct;
    const i64 middle_begin = runs[tail];
    const i64 middle_size = runs[distinct - tail] - middle_begin;
    const auto group = [&](int run) {
        const i64 position = (i64(runs[run]) + runs[run + 1]) / 2;
        return (position - middle_begin) * (max_bins - 2 * tail) / middle_size;
    };
    const int codes = Block::scan(
        distinct,
        [&](int run) {
            return run <= tail || run >= distinct - tail || group(run) != group(run - 1);
        },
        [&](int run, int code) { starts[code] = runs[run]; });
    if (threadIdx.x == 0) {
        starts[codes] = runs[distinct];
        code_counts[blockIdx.x] = codes;
    }
}

// Read each code's smallest and largest value.
//
// Grid: x over codes, y over columns.
extern "C" __global__ void __launch_bounds__(256)
    read_bounds(const u64* sorted, int rows, int max_bins, const int* code_starts,
                const i64* bin_start, double* lower, double* upper) {
    const u64* keys = sorted + i64(blockIdx.y) * rows;
    const int* starts = code_starts + i64(blockIdx.y) * (min(rows, max_bins) + 1);
    const i64 code = thread_in_grid();
    const i64 bin = bin_start[blockIdx.y] + code;
    if (bin >= bin_start[blockIdx.y + 1]) return;
    lower[bin] = value_of(key_from(keys[starts[code]]));
    upper[bin] = value_of(key_from(keys[starts[code + 1] - 1]));
}

// Grid: one thread per cell.
extern "C" __global__ void __launch_bounds__(256)
    encode(Table table, const i64* bin_start, const double* upper, Code* codes, int pitch) {
    const i64 row = thread_in_grid() / table.columns;
    const int column = thread_in_grid() % table.columns;
    if (row >= table.rows) return;
    const Key key = read_key(table, row, column);
    int code = MISSING;
    if (key != MISSING_KEY) {
        const double value = value_of(key);
        const double* bounds = upper + bin_start[column];
        code = 0;
        for (int last = bin_start[column + 1] - bin_start[column] - 1; code < last;) {
            const int middle = (code + last) / 2;
            if (bounds[middle] < value) code = middle + 1;
            else last = middle;
        }
    }
    codes[row * pitch + column] = Code(code);
}
