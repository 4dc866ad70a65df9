"""Bin X on the device. Only the codes, not the raw matrix, must fit there."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.backends.cuda.device import Device
from gpuforest.backends.cuda.kernels import MAX_GRID_Y, Struct, blocks_for
from gpuforest.backends.cuda.pieces import (
    as_slice,
    check_finite,
    in_pieces,
    starts_of,
    upload_table,
)
from gpuforest.backends.cuda.sources import C_NAMES, Variant
from gpuforest.backends.interface import Binned
from gpuforest.inputs.matrix import Matrix

SECTOR_BYTES = 32
# A cell's value, its sort key and run start, and the sort's own working copies.
SORT_BYTES_PER_CELL = 56
# Library sorts index with 32 bits in places.
MAX_SORTED_CELLS = 1 << 30
# CuPy sorts one dimension by radix, but two by comparison, which only short columns make up for.
ROWS_WORTH_A_SORT = 1 << 17


@dataclass
class Bins:
    """The codes of some adjacent columns."""

    counts: np.ndarray
    lower: Any
    upper: Any
    table: Struct | None
    """Kept if these are all the columns, so that X is uploaded once."""


def row_pitch(features: int, dtype: np.dtype) -> int:
    """Codes per row, padded so that a row straddles as few sectors as it can."""
    per_sector = SECTOR_BYTES // dtype.itemsize
    if features < per_sector:
        return 1 << (features - 1).bit_length()
    return blocks_for(features, per_sector) * per_sector


def upload_binned(device: Device, binned: Binned) -> Binned:
    """Codes from either back end, on the device and padded."""
    if not isinstance(binned.codes, np.ndarray):
        return binned
    features = binned.codes.shape[1]
    padding = row_pitch(features, binned.codes.dtype) - features
    codes = device.upload(np.pad(binned.codes, ((0, 0), (0, padding))))
    return Binned(codes, binned.bin_start, device.upload(binned.lower), device.upload(binned.upper))


def bin_matrix(device: Device, X: Matrix, max_bins: int) -> Binned:
    rows, features = X.shape
    value = C_NAMES[X.dtype]
    cells = min(MAX_SORTED_CELLS, device.free_bytes() // SORT_BYTES_PER_CELL)
    groups = list(
        in_pieces(
            device,
            range(features),
            lambda columns: _find_bins(device, X, columns, max_bins),
            "Sorting one column",
            rows * SORT_BYTES_PER_CELL,
            most=min(cells // rows, MAX_GRID_Y),
        )
    )
    counts = np.concatenate([group.counts for group in groups])
    bin_start = starts_of(counts)
    lower = device.join([group.lower for group in groups])
    upper = device.join([group.upper for group in groups])
    whole = groups[0].table
    del groups

    dtype = np.dtype(np.uint8 if counts.max() <= 255 else np.uint16)
    kernels = device.kernels("binning", variant=Variant(C_NAMES[dtype], value))
    pitch = row_pitch(features, dtype)
    codes = device.empty((rows, pitch), dtype)
    starts = device.upload(bin_start)

    def encode(piece: range) -> None:
        with device.stage("upload"):
            table = whole or upload_table(device, kernels, X.block(as_slice(piece)))
        with device.stage("encoding"):
            encoded = codes[as_slice(piece)]
            kernels.map("encode", len(piece) * features, table, starts, upper, encoded, pitch)

    if whole:
        encode(range(rows))
    else:
        list(in_pieces(device, range(rows), encode, "One row", features * X.dtype.itemsize))
    return Binned(codes, bin_start, lower, upper)


def _find_bins(device: Device, X: Matrix, columns: range, max_bins: int) -> Bins:
    kernels = device.kernels("binning", variant=Variant(value=C_NAMES[X.dtype]))
    rows, width = X.shape[0], len(columns)
    with device.stage("upload"):
        table = upload_table(device, kernels, X.block(columns=as_slice(columns)))

    with device.stage("sorting"):
        keys = device.empty((width, rows), "u8")
        grid = blocks_for(rows, 256), blocks_for(width, 8)
        kernels.launch("transpose_keys", grid, 256, table, keys)
        if X.dtype == np.float32:
            device.sort(keys.reshape(-1))
        elif rows < ROWS_WORTH_A_SORT:
            device.sort(keys)
        else:
            for column in range(width):
                device.sort(keys[column])

    with device.stage("binning"):
        runs = device.empty((width, rows + 1), "i4")
        starts = device.empty((width, min(rows, max_bins) + 1), "i4")
        found = device.empty(width, "i4")
        threads = min(1024, 32 * blocks_for(rows, 128))
        kernels.launch("find_codes", width, threads, keys, rows, max_bins, runs, starts, found)
        check_finite(device, table, columns.start)
        counts = device.download(found)

        bin_start = starts_of(counts)
        lower, upper = (device.empty(int(bin_start[-1]), "f8") for _ in range(2))
        grid = blocks_for(int(counts.max()), 256), width
        bounds = device.upload(bin_start), lower, upper
        kernels.launch("read_bounds", grid, 256, keys, rows, max_bins, starts, *bounds)
    return Bins(counts, lower, upper, table if width == X.shape[1] else None)
