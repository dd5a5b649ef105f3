"""The threads of a backend. They start when first needed, and are kept until it is released."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from time import perf_counter, thread_time
from typing import Any

_AHEAD = 64  # tasks for each thread that are queued, or finished and not yet taken
_SAMPLE_SECONDS = 0.05  # by which teams are judged
_PAUSE = 10  # times as long as a sample that went badly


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
        ahead: int = _AHEAD,
    ) -> Iterator[Any]:
        """`map`, on other threads so that this one hears Ctrl-C, which then calls `stop`.

        At most `most` calls run at once, and `ahead` items for each thread are held.
        """
        turns = nullcontext() if most in (None, self.count) else threading.Semaphore(most or 1)

        def call(item: Any) -> Any:
            with turns:
                return function(item)

        pool, pending = self._started(), deque[Future[Any]]()
        try:
            for item in items:
                pending.append(pool.submit(call, item))
                if len(pending) > ahead * self.count:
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


class Teams:
    """Runs the members of teams, and notices when other programs leave them too few cores.

    Members wait for each other, so on a busy machine a team is slower than one thread.
    """

    def __init__(self) -> None:
        self._elapsed = self._running = self._paused_until = 0.0

    def are_paused(self) -> bool:
        return perf_counter() < self._paused_until

    def run(self, function: Callable[[int], Any], size: int, stop: Callable[[], None]) -> None:
        """Call `function` with 0 to size - 1, each on its own thread. If one fails, call `stop`."""
        if size == 1:
            return function(0)

        def call(member: int) -> float:
            try:
                start = thread_time()
                function(member)
                return thread_time() - start
            except BaseException:
                stop()
                raise

        start = perf_counter()
        with ThreadPoolExecutor(size - 1) as pool:
            try:
                others = pool.map(call, range(1, size))
            except BaseException:
                stop()
                raise
            running = min(call(0), *others)
        self.note(perf_counter() - start, running)

    def note(self, elapsed: float, running: float) -> None:
        """Of a team's seconds, those for which its least lucky member had a core."""
        self._elapsed, self._running = self._elapsed + elapsed, self._running + running
        if self._elapsed >= _SAMPLE_SECONDS:
            if self._running < self._elapsed / 2:
                self._paused_until = perf_counter() + _PAUSE * self._elapsed
            self._elapsed = self._running = 0.0


def _result(pending: deque[Future[Any]]) -> Any:
    """The first one's. It stays pending while it is waited for, in case of Ctrl-C."""
    result = pending[0].result()
    pending.popleft()
    return result
