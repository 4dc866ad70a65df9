import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from gpuforest.backends.cpu import CpuBackend, binning
from gpuforest.backends.cpu.binning import Bins, encode, find_bins
from gpuforest.inputs.matrix import Matrix
from gpuforest.limits import MAX_BINS
from tests import oracle

ROWS = 1500


def awkward_columns(dtype):
    """Columns of few codes come first, so that the codes must be widened part of the way."""
    random = np.random.default_rng(0)
    normal, rare, limits = random.normal(size=ROWS), random.random(ROWS) < 0.1, np.finfo(dtype)
    columns = [
        np.where(rare, np.nan, normal.round()),
        np.full(ROWS, np.nan),
        np.zeros(ROWS),
        random.choice([-0.0, 0.0, limits.smallest_subnormal, limits.max, limits.min, np.nan], ROWS),
        rare * normal,
        np.where(rare, np.where(normal > 1, -np.nan, normal), 0),
        normal,
        np.where(normal > 0, 0.5, normal * 3 + 1),
        1 + random.integers(0, 400, ROWS) * limits.eps,
        np.where(rare, np.nan, -1 - random.integers(0, 400, ROWS) * limits.eps),
    ]
    return np.column_stack(columns).astype(dtype)


def assert_same_binning(actual, expected):
    for name in ("codes", "bin_start", "lower", "upper"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


@pytest.mark.parametrize("columns_per_read", [1, 3, 100])
@pytest.mark.parametrize("max_bins", [2, 64, 255, 256, MAX_BINS])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_codes_follow_the_definition(dtype, max_bins, columns_per_read, monkeypatch):
    monkeypatch.setattr(binning, "CELLS_PER_READ", ROWS * columns_per_read)
    X = awkward_columns(dtype)
    binned = CpuBackend(2).bin(Matrix(X), max_bins)

    expected = [oracle.find_bins(column, max_bins) for column in X.T]
    narrow = max(len(lower) for lower, _ in expected) <= 255
    assert binned.codes.dtype == (np.uint8 if narrow else np.uint16)
    assert not np.signbit(binned.lower[binned.lower == 0]).any()
    for feature, (lower, upper) in enumerate(expected):
        span = slice(*binned.bin_start[feature : feature + 2])
        assert binned.lower[span].tolist() == lower
        assert binned.upper[span].tolist() == upper
        column = X[:, feature]
        codes = np.where(np.isnan(column), 255 if narrow else 65535, np.searchsorted(upper, column))
        np.testing.assert_array_equal(binned.codes[:, feature], codes)


@pytest.mark.parametrize("max_bins", [100, MAX_BINS])
def test_finding_bins_by_columns_then_encoding_by_rows_gives_the_same(max_bins):
    X = awkward_columns(np.float64)
    whole = CpuBackend(1).bin(Matrix(X), max_bins)
    bins = Bins.concatenate([find_bins(X[:, :4], max_bins), find_bins(X[:, 4:], max_bins, 4)])
    codes = np.concatenate([encode(part, bins) for part in np.array_split(X, 7)])
    assert_same_binning(type(whole)(codes, bins.bin_start, bins.lower, bins.upper), whole)
    np.testing.assert_array_equal(encode(X[:9, 6:8], bins, 6), whole.codes[:9, 6:8], strict=True)


@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array, sparse.csc_array])
def test_the_container_and_dropped_rows_do_not_matter(container):
    X, kept = awkward_columns(np.float32), np.arange(1, ROWS, 3)
    backend = CpuBackend(1)
    expected = backend.bin(Matrix(X[kept]), 100)
    assert_same_binning(backend.bin(Matrix(container(X), kept), 100), expected)


def test_sparse_input_is_never_dense_as_floats(monkeypatch):
    monkeypatch.setattr(binning, "CELLS_PER_READ", 1 << 18)
    X = sparse.random_array((5000, 4000), density=0.001, format="csr", rng=0)
    tracemalloc.start()
    binned = CpuBackend(1).bin(Matrix(X), MAX_BINS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert binned.codes.dtype == np.uint8
    assert peak < 2 * binned.codes.size


def test_thirty_extreme_values_among_ten_million_keep_their_codes():
    X = np.random.default_rng(0).random((10_000_000, 1), dtype=np.float32)
    X[:15, 0], X[15:30, 0] = -100 - np.arange(15), 100 + np.arange(15)
    binned = CpuBackend(1).bin(Matrix(X), MAX_BINS)
    assert len(binned.lower) <= MAX_BINS
    codes = binned.codes[:, 0]
    assert (np.bincount(codes)[codes[:30]] == 1).all()


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_infinity_is_refused_by_column(infinity, monkeypatch):
    monkeypatch.setattr(binning, "CELLS_PER_READ", 20)
    X = np.zeros((10, 7))
    X[3, 5] = infinity
    with pytest.raises(ValueError, match="infinity in column 5"):
        CpuBackend(2).bin(Matrix(X), MAX_BINS)
