"""Python values as JSON and bytes, and back, without pickle. docs/saving.md lists the forms.

A file never names code to run: the only classes built from it are those listed here and the
dataclasses that the reader's own type annotations ask for.
"""

from __future__ import annotations

import dataclasses
import datetime as dt
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

Members = dict[str, NDArray[np.uint8]]

DTYPE = re.compile(r"[<|][biufSUMm][1-9]\d*(\[\w+\])?")


def _write_generator(generator: np.random.RandomState) -> list[Any]:
    state: Any = generator.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        raise TypeError(f"a RandomState on {state['bit_generator']} cannot be stored")
    twister = state["state"]
    return [twister["key"].tolist(), twister["pos"], state["has_gauss"], state["gauss"]]


def _read_generator(state: list[Any]) -> np.random.RandomState:
    key, position, has_gauss, gauss = state
    # NumPy would read past the key.
    if not 0 <= position <= len(key) == 624:
        raise ValueError("the state of random_state is out of range")
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", key, position, has_gauss, gauss))
    return generator


# How each kind is written and read. A datetime is a date, so it comes first.
SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    float: (str, float),
    bytes: (bytes.hex, bytes.fromhex),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    dt.datetime: (dt.datetime.isoformat, dt.datetime.fromisoformat),
    dt.date: (dt.date.isoformat, dt.date.fromisoformat),
    dt.time: (dt.time.isoformat, dt.time.fromisoformat),
    dt.timedelta: (lambda t: [t.days, t.seconds, t.microseconds], lambda t: dt.timedelta(*t)),
    np.random.RandomState: (_write_generator, _read_generator),
}
READERS = {kind.__name__: read for kind, (_, read) in SCALARS.items()}


@dataclasses.dataclass(frozen=True)
class Record:
    """A dataclass as the file has it, until `conform` builds it."""

    name: str
    fields: dict[str, Any]


def encode(value: Any, name: str, members: Members) -> Any:
    """The value as JSON, with its arrays added to `members`. TypeError if it has no such form."""

    def each(items: Any) -> list[Any]:
        return [encode(item, f"{name}/{index}", members) for index, item in enumerate(items)]

    if isinstance(value, np.generic) and value.dtype.kind not in "US":
        return {"scalar": encode(np.array(value), name, members)}
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, Mapping):
        return {"dict": each(map(list, value.items()))}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OT":
            return {"objects": each(value.ravel().tolist()), "shape": value.shape}
        dtype = value.dtype.newbyteorder("<")
        if DTYPE.fullmatch(dtype.str):
            members[name] = np.ascontiguousarray(value, dtype).reshape(-1).view(np.uint8)
            return {"array": name, "dtype": dtype.str, "shape": value.shape}
    for kind, (write, read) in SCALARS.items():
        # A subclass, such as pandas' Timestamp, may hold more than its base class writes.
        if isinstance(value, kind) and (type(value) is kind or read(write(value)) == value):
            return {kind.__name__: write(value)}
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith("gpuforest."):
        names = [field.name for field in dataclasses.fields(value)]
        fields = {key: encode(getattr(value, key), f"{name}/{key}", members) for key in names}
        return {"record": type(value).__name__, "fields": fields}
    raise TypeError(f"a {type(value).__name__} cannot be stored without pickle")


def decode(node: Any, members: Members) -> Any:
    """The reverse of `encode`. It takes the arrays out of `members`, so none serves twice."""
    match node:
        case list():
            return [decode(item, members) for item in node]
        case {"tuple": list(items)}:
            return tuple(decode(items, members))
        case {"dict": list(pairs)}:
            return dict(decode(pairs, members))
        case {"objects": list(items), "shape": list(shape)}:
            return np.fromiter(decode(items, members), dtype=object).reshape(shape)
        case {"array": str(name), "dtype": str(dtype), "shape": list(shape)}:
            return _array(name, members, dtype, shape)
        case {"scalar": array}:
            return np.asarray(decode(array, members)).reshape(())[()]
        case {"record": str(name), "fields": dict(fields)}:
            return Record(name, {key: decode(item, members) for key, item in fields.items()})
        case dict():
            if len(node) != 1 or (kind := next(iter(node))) not in READERS:
                raise ValueError(f"an entry has the unknown form {sorted(node)}")
            return READERS[kind](node[kind])
    return node


def _array(name: str, members: Members, dtype: str, shape: list[int]) -> np.ndarray:
    if name not in members or not DTYPE.fullmatch(dtype):
        raise ValueError(f"the array {name} is missing, or has an unknown dtype")
    content = members.pop(name)
    array = content.view(dtype).reshape(shape)
    # NumPy takes any byte as a truth value, and any four as a character.
    if array.dtype.kind == "b" and content.max(initial=0) > 1:
        raise ValueError(f"{name} holds a boolean that is neither 0 nor 1")
    if array.dtype.kind == "U" and content.view("<u4").max(initial=0) > 0x10FFFF:
        raise ValueError(f"{name} holds text that is not Unicode")
    return array


def conform(value: Any, annotation: Any, name: str) -> Any:
    """A decoded value with its records built, or ValueError if it is not of the annotated type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    options = arguments if origin in (Union, UnionType) else (annotation,)
    if len(options) > 1:
        annotation = next((option for option in options if _fits(value, option)), options[0])
        return conform(value, annotation, name)
    if not _fits(value, annotation):
        raise ValueError(f"{name} has the wrong type")
    if isinstance(value, Record):
        hints = get_type_hints(annotation)
        if unknown := value.fields.keys() - hints.keys():
            raise ValueError(f"{name} has the unknown field {min(unknown)!r}")
        return annotation(
            **{key: conform(item, hints[key], key) for key, item in value.fields.items()}
        )
    if origin is tuple:
        return tuple(conform(item, arguments[0], name) for item in value)
    if origin in (Mapping, dict):
        keys, items = arguments
        return {conform(key, keys, name): conform(item, items, name) for key, item in value.items()}
    return value


def _fits(value: Any, annotation: Any) -> bool:
    """Whether the value is of that type, not counting what it contains."""
    if annotation is Any:
        return True
    if isinstance(value, Record):
        named = isinstance(annotation, type) and annotation.__name__ == value.name
        return named and dataclasses.is_dataclass(annotation)
    if isinstance(value, np.ndarray):
        typed = (NDArray[kind] for kind in value.dtype.type.__mro__)  # type: ignore[valid-type]
        return annotation is np.ndarray or annotation in typed
    if get_origin(annotation) is Literal:
        return isinstance(value, str) and value in get_args(annotation)
    wider: dict[Any, Any] = {float: int | float | np.number, int: int | np.integer}
    kind = get_origin(annotation) or annotation
    return isinstance(kind, type) and isinstance(value, wider.get(kind, kind))
