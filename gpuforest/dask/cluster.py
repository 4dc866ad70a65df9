"""How work is put on the cluster. Every task uses one thread, so none crowds its worker."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from itertools import pairwise
from typing import Any, TypeVar

from dask.sizeof import sizeof
from distributed import Future, get_client

from gpuforest.backends.interface import Backend
from gpuforest.backends.selection import select_backend

Held = TypeVar("Held", bound=type)

# `catch_warnings` swaps state that belongs to the whole process.
_recording = threading.Lock()


def submit(
    task: Callable[..., Any], *arguments: Any, near: str | None = None, **options: Any
) -> Future:
    """Run a task on the worker `near` while that lives, and otherwise on any.

    Left alone, Dask would crowd tasks that share a large input onto the worker that holds it.
    """
    if near is not None:
        options |= {"workers": [near], "allow_other_workers": True}
    return get_client().submit(task, *arguments, pure=False, **options)


def threads_by_worker() -> dict[str, int]:
    """By address, once there is a worker."""
    client = get_client()
    while not (threads := client.nthreads()):
        client.wait_for_workers(1)
    return threads


def slots(threads: dict[str, int]) -> list[str]:
    """An address for each thread, with every worker's first ahead of any worker's second."""
    turns = range(max(threads.values()))
    return [worker for turn in turns for worker, count in threads.items() if turn < count]


def divide(length: int, parts: int) -> list[range]:
    """Consecutive runs of even length; fewer than `parts` rather than empty ones."""
    parts = min(parts, length)
    bounds = [length * part // max(parts, 1) for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds)]


def worker_backend(device: str) -> Backend:
    return select_backend(device, 1)


@contextmanager
def recorded_warnings() -> Iterator[list[Warning]]:
    """Afterwards the list holds the warnings, which the user would not see in a worker's log."""
    messages: list[Warning] = []
    with _recording, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield messages
    messages += [found.message for found in caught if isinstance(found.message, UserWarning)]


def repeat_warnings(messages: Sequence[Warning]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)


def measured(kind: Held) -> Held:
    """Let Dask see the size of a dataclass's arrays, so that it can spill them."""
    sizeof.register(kind, _size_of_fields)
    return kind


def _size_of_fields(value: Any) -> int:
    return sum(map(_size_of_fields, vars(value).values())) if is_dataclass(value) else sizeof(value)
