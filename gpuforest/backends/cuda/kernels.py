"""Compiled kernels, launched with checked arguments."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.backends.cuda.sources import Declarations, Field

MAX_GRID_Y = 65_535
# Dynamic shared memory that every card grants without asking, less room for the static part.
MAX_SHARED_BYTES = 47 * 1024


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)


@dataclass(frozen=True)
class Struct:
    """A C struct to pass by value. It keeps alive the arrays that it points to."""

    packed: np.ndarray
    members: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.members[name]


class Kernels:
    """One module on one device."""

    def __init__(self, module: Any, declarations: Declarations, counts: Counter[str]) -> None:
        self._declarations = declarations
        self._functions = {name: module.get_function(name) for name in declarations.kernels}
        self._counts = counts

    def size_of(self, struct: str) -> int:
        """An array of structs is an array of bytes, with this many along its last axis."""
        return self._declarations.struct(struct)[1].itemsize

    def struct(self, name: str, /, **members: Any) -> Struct:
        fields, layout = self._declarations.struct(name)
        if members.keys() != {field.name for field in fields}:
            raise TypeError(f"{name} has the members {layout.names}, not {tuple(members)}")
        values = []
        for field in fields:
            value = _checked(field, members[field.name])
            if field.is_pointer:
                value = 0 if value is None else value.data.ptr
            values.append(value[0] if isinstance(value, np.ndarray) else value)
        return Struct(np.array([tuple(values)], layout), members)

    def launch(
        self, name: str, grid: int | tuple[int, int], block: int, *arguments: Any, shared: int = 0
    ) -> None:
        grid = (grid, 1) if isinstance(grid, int) else grid
        if 0 in grid:  # CuPy would run one block.
            return
        fields = self._declarations.kernels[name]
        checked = tuple(_checked(*pair) for pair in zip(fields, arguments, strict=True))
        self._functions[name](grid, (block,), checked, shared_mem=shared)
        self._counts["launches"] += 1

    def map(self, name: str, items: int, *arguments: Any) -> None:
        """Launch a thread for each item."""
        self.launch(name, blocks_for(items, 256), 256, *arguments)


def _checked(field: Field, value: Any) -> Any:
    """The value as CuPy must be given it. A pointer may be None."""
    if not field.is_pointer:
        if not field.dtype.names:
            # Through a Python number, so that a value out of range raises and does not wrap.
            return field.dtype.type(value.item() if isinstance(value, np.generic) else value)
        if value.packed.dtype == field.dtype:
            return value.packed
    elif value is None:
        return None
    elif not isinstance(value, np.ndarray) and value.flags.c_contiguous:
        is_records = value.dtype == np.uint8 and value.shape[-1] == field.dtype.itemsize
        if is_records if field.dtype.names else value.dtype == field.dtype:
            return value
    raise TypeError(
        f"{field.name} must be a {field.type_name} or a contiguous device array of them"
    )
