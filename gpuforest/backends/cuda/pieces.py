"""Work that is cut into pieces to fit the card."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from gpuforest.backends.cuda.device import Device
from gpuforest.backends.cuda.kernels import Kernels, Struct
from gpuforest.inputs.matrix import refuse_infinity

Result = TypeVar("Result")

# Streaming gains nothing from larger pieces, and the host holds a copy of each.
STREAMED_BYTES = 1 << 30


def in_pieces(
    device: Device,
    items: range,
    work: Callable[[range], Result],
    what: str,
    bytes_each: int,
    most: int | None = None,
) -> Iterator[Result]:
    """`work` on consecutive pieces of `most` items, halved whenever memory runs out."""
    size = max(1, STREAMED_BYTES // bytes_each if most is None else most)
    while items:
        piece = items[:size]
        try:
            result = work(piece)
        except MemoryError:
            size = len(piece) // 2
        else:
            items = items[size:]
            yield result
        if size == 0:  # Outside the handler, so that the failed piece's arrays count as free.
            raise device.out_of_memory(what, bytes_each)


def as_slice(piece: range) -> slice:
    return slice(piece.start, piece.stop)


def upload_table(device: Device, kernels: Kernels, block: Any) -> Struct:
    """A block of X as a `Table`, in the order that it has."""
    rows, columns = block.shape
    by_column = abs(block.strides[0]) < abs(block.strides[1])
    return kernels.struct(
        "Table",
        cells=device.upload(block.T if by_column else block),
        row_step=1 if by_column else columns,
        column_step=rows if by_column else 1,
        rows=rows,
        columns=columns,
        infinite=device.zeros(1, "i4"),
    )


def check_finite(device: Device, table: Struct, first_column: int = 0) -> None:
    """Call this after a kernel has read the whole table."""
    if found := int(device.download(table["infinite"])[0]):
        refuse_infinity(first_column + table["columns"] - found)


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where consecutive runs of these lengths begin, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
