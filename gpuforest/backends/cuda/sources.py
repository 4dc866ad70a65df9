"""The kernels' source text, and the structs and signatures that it declares.

CuPy passes whatever it is given to a kernel, unchecked. Reading the declarations from the source
lets every argument be checked and converted, with no second copy of them to fall out of step.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

SCALARS = {
    "bool": "?",
    "u8": "u1",
    "u16": "u2",
    "u32": "u4",
    "u64": "u8",
    "int": "i4",
    "i64": "i8",
    "float": "f4",
    "double": "f8",
}
C_NAMES = {np.dtype(code): name for name, code in SCALARS.items()}


@dataclass(frozen=True)
class Variant:
    """What a module is compiled for."""

    code: str = "u16"
    value: str = "float"
    criterion: str = "Gini"

    @property
    def options(self) -> tuple[str, ...]:
        defines = f"-DCODE={self.code}", f"-DVALUE={self.value}", f"-DCRITERION={self.criterion}"
        return "--std=c++17", "--fmad=false", *defines

    def resolve(self, type_name: str) -> str:
        key = "int" if self.value == "float" else "i64"
        return {"Code": self.code, "Value": self.value, "Key": key}.get(type_name, type_name)


class Field(NamedTuple):
    """A struct's member or a kernel's parameter."""

    name: str
    type_name: str
    dtype: np.dtype
    """Of the value, or of what it points to."""
    is_pointer: bool


@cache
def source_text(stages: tuple[str, ...]) -> str:
    """These stages' .cu files as one text. Headers are inlined: CuPy's cache ignores includes."""
    seen: set[str] = set()

    def lines(name: str) -> Iterator[str]:
        seen.add(name)
        text = files("gpuforest.kernels").joinpath(name).read_text(encoding="utf-8")
        yield f'#line 1 "{name}"'
        for number, line in enumerate(text.replace("#pragma once", "").splitlines(), start=1):
            if not line.startswith("#include"):
                yield line
                continue
            if (header := line.split('"')[1]) not in seen:
                yield from lines(header)
            yield f'#line {number + 1} "{name}"'

    return "\n".join(line for stage in stages for line in lines(f"{stage}.cu")) + "\n"


class Declarations:
    """The plain structs and the kernels of one module."""

    def __init__(self, text: str, variant: Variant) -> None:
        self._variant = variant
        text = re.sub(r"//.*", "", text)
        plain = re.findall(r"struct (?:__align__\(\d+\) )?(\w+) \{([\w\s*;]*)\};", text)
        self._bodies = dict(plain)
        self._structs: dict[str, tuple[list[Field], np.dtype]] = {}
        kernels = re.findall(r"__global__ void __launch_bounds__\(.*?\)\s+(\w+)\(([^)]*)\)", text)
        self.kernels = {name: self._fields(listed.split(",")) for name, listed in kernels}

    def struct(self, name: str) -> tuple[list[Field], np.dtype]:
        """A struct's members, and its layout."""
        if name not in self._structs:
            members = self._fields(self._bodies[name].split(";")[:-1])
            layout = [(one.name, "u8" if one.is_pointer else one.dtype) for one in members]
            self._structs[name] = members, np.dtype(layout, align=True)
        return self._structs[name]

    def _fields(self, declarations: list[str]) -> list[Field]:
        fields = []
        for declaration in declarations:
            words = re.findall(r"\w+", declaration)
            declared, name = (word for word in words if word not in ("const", "__restrict__"))
            declared = self._variant.resolve(declared)
            dtype = np.dtype(SCALARS[declared]) if declared in SCALARS else self.struct(declared)[1]
            fields.append(Field(name, declared, dtype, "*" in declaration))
        return fields
