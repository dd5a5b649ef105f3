"""The threads of a backend. They start when first needed, and are kept until it is released."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from queue import SimpleQueue
from typing import Any

_AHEAD = 64  # tasks for each thread that are queued, or finished and not yet taken


class Threads:
    def __init__(self, count: int) -> None:
        self.count, self._lock = count, threading.Lock()
        self._pool: ThreadPoolExecutor | None = None

    def map(
        self,
        function: Callable[[Any], Any],
        items: Iterable[Any],
        stop: Callable[[], None] = lambda: None,
        max_threads: int | None = None,
        ahead: int = _AHEAD,
    ) -> Iterator[Any]:
        """`map`, on other threads so that this one hears Ctrl-C, which then calls `stop`.

        At most `max_threads` calls run at once, and `ahead` items for each thread are held.
        """
        is_limited = max_threads not in (None, self.count)
        turns = threading.Semaphore(max_threads or 1) if is_limited else nullcontext()

        def call(item: Any) -> Any:
            with turns:
                return function(item)

        pool, pending = self._started(), deque[Future[Any]]()
        try:
            for item in items:
                pending.append(pool.submit(call, item))
                if len(pending) > ahead * self.count:
                    yield _first_result(pending)
            while pending:
                yield _first_result(pending)
        finally:
            running = [future for future in pending if not future.cancel()]
            stop()
            wait(running)

    def each(
        self, function: Callable[[Any], Any], items: Iterable[Any], max_threads: int | None = None
    ) -> list[Any]:
        """The results of calls that are each brief.

        This thread makes the calls itself, and idle threads of the pool take some off it. So it
        never waits for a thread that has no core, unless that one is in the middle of a call, and
        a task of the pool may call `each` in turn.
        """
        items = list(items)
        n_helpers = min(len(items), max_threads or self.count) - 1
        if n_helpers < 1:
            return list(map(function, items))
        results, errors, numbers = [None] * len(items), list[BaseException](), SimpleQueue[int]()
        for number in [*range(len(items)), *[-1] * (n_helpers + 1)]:  # and an end for each thread
            numbers.put(number)

        def work() -> None:
            while not errors and (number := numbers.get()) >= 0:
                try:
                    results[number] = function(items[number])
                except BaseException as error:
                    errors.append(error)

        helpers = [self._started().submit(work) for _ in range(n_helpers)]
        try:
            work()
        finally:
            wait([helper for helper in helpers if not helper.cancel()])
        if errors:
            raise errors[0]
        return results

    def close(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown()

    def _started(self) -> ThreadPoolExecutor:
        with self._lock:
            self._pool = self._pool or ThreadPoolExecutor(self.count)
            return self._pool


def _first_result(pending: deque[Future[Any]]) -> Any:
    """Take the first future's result. It stays pending while it is awaited, in case of Ctrl-C."""
    result = pending[0].result()
    pending.popleft()
    return result
