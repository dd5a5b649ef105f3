"""The threads of a backend. They start when first needed, and are kept until it is released."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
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
        most: int | None = None,
    ) -> Iterator[Any]:
        """`map`, on other threads so that this one hears Ctrl-C, which then calls `stop`.

        At most `most` calls run at once.
        """
        turns = nullcontext() if most in (None, self.count) else threading.Semaphore(most or 1)

        def call(item: Any) -> Any:
            with turns:
                return function(item)

        pool, pending = self._started(), deque[Future[Any]]()
        try:
            for item in items:
                pending.append(pool.submit(call, item))
                if len(pending) > _AHEAD * self.count:
                    yield _result(pending)
            while pending:
                yield _result(pending)
        finally:
            running = [future for future in pending if not future.cancel()]
            stop()
            wait(running)

    def each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """The results of calls that are each brief. A single call needs no other thread."""
        items = list(items)
        is_serial = len(items) == 1 or self.count == 1
        return list(map(function, items) if is_serial else self.map(function, items))

    def close(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown()

    def _started(self) -> ThreadPoolExecutor:
        with self._lock:
            self._pool = self._pool or ThreadPoolExecutor(self.count)
            return self._pool


def together(function: Callable[[int], Any], size: int, stop: Callable[[], None]) -> None:
    """Call `function` with 0 to size - 1, each on its own thread. If one fails, call `stop`."""
    if size == 1:
        return function(0)

    def call(member: int) -> None:
        try:
            function(member)
        except BaseException:
            stop()
            raise

    with ThreadPoolExecutor(size - 1) as pool:
        try:
            others = pool.map(call, range(1, size))
            function(0)
        except BaseException:
            stop()
            raise
        list(others)


def _result(pending: deque[Future[Any]]) -> Any:
    """The first one's. It stays pending while it is waited for, in case of Ctrl-C."""
    result = pending[0].result()
    pending.popleft()
    return result
