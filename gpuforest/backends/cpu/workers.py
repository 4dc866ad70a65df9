"""Threads that stop promptly when their caller does."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Event
from types import TracebackType
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Ctrl-C does not break an unlimited wait once polars has set its own signal handler.
LONGEST_WAIT_SECONDS = 0.05


def carry_on() -> None:
    """The `check` of work in a process's main thread, which Ctrl-C reaches by itself."""


class Workers:
    """A pool for one `with` block. Leaving it, by Ctrl-C too, ends tasks at their next `check`."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="gpuforest")
        self._stopping = Event()

    def __enter__(self) -> Workers:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stopping.set()
        self._pool.shutdown(cancel_futures=True)

    def map(self, task: Callable[[Item], Result], items: list[Item]) -> Iterable[Result]:
        """The results, in order."""
        if self._threads == 1 or len(items) == 1:
            return map(task, items)
        return _results(deque(self._pool.submit(task, item) for item in items))

    def check(self) -> None:
        if self._stopping.is_set():
            raise CancelledError


def _results(futures: deque[Future[Result]]) -> Iterator[Result]:
    while futures:
        with suppress(TimeoutError):
            futures[0].exception(LONGEST_WAIT_SECONDS)
        if futures[0].done():
            yield futures.popleft().result()
