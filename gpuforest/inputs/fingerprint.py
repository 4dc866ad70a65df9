"""A cheap mark by which a fitted model knows its training data again."""

from __future__ import annotations

import hashlib

import numpy as np
from scipy import sparse

from gpuforest.backends.interface import Targets
from gpuforest.inputs.gpu import on_host
from gpuforest.inputs.matrix import Matrix

SAMPLED_CELLS = 1 << 15
MIN_SAMPLED_ROWS = 32
CHECKSUM_WIDTH = 1021


def fingerprint(matrix: Matrix, targets: Targets) -> str:
    """Covers every target and weight, in order, and evenly spread rows of X.

    It depends on the values of X alone, and not on their container, layout or dtype.
    """
    rows, columns = matrix.data.shape
    sample = matrix.data[fingerprinted_rows(rows, columns)]
    return fingerprint_of_sample(sample, rows, targets, matrix.kept)


def fingerprinted_rows(rows: int, columns: int) -> slice:
    return slice(None, None, max(1, rows // max(MIN_SAMPLED_ROWS, SAMPLED_CELLS // columns)))


def fingerprint_of_sample(
    sample: np.ndarray, rows: int, targets: Targets, kept: np.ndarray | None
) -> str:
    """The same, given only the `fingerprinted_rows` of an X that has `rows`."""
    columns = sample.shape[1]
    cells, values = _nonzero_cells(sample)
    values[np.isnan(values)] = np.nan  # NaNs differ in their bits.
    digest = hashlib.sha256(repr((rows, columns, targets.y.shape)).encode())
    for array in (cells, values, targets.y, targets.weight, kept):
        if array is not None:
            digest.update(_checksum(array))
    return digest.hexdigest()


def _nonzero_cells(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if sparse.issparse(sample):
        entries = sparse.coo_array(sample, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        return np.ravel_multi_index(entries.coords, entries.shape), entries.data.astype(np.float64)
    flat = on_host(sample).ravel()
    cells = np.flatnonzero(flat != 0)
    return cells, flat[cells].astype(np.float64)


def _checksum(array: np.ndarray) -> bytes:
    """Row and column sums of the words laid out as a grid: a word that moves changes one or both.

    This runs at the speed of memory, ten times as fast as hashing the words.
    """
    words = np.ascontiguousarray(array).reshape(-1).view(np.uint32)
    whole = len(words) - len(words) % CHECKSUM_WIDTH
    grid = words[:whole].reshape(-1, CHECKSUM_WIDTH)
    sums = (grid.sum(axis=0, dtype=np.uint32), grid.sum(axis=1, dtype=np.uint32), words[whole:])
    return np.concatenate(sums).tobytes()
