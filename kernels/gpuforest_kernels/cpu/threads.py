"""The threads of a backend. They start when first needed, and are kept until it is released."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import partial
from typing import Any

Task = Callable[[], Sequence[Any]]  # returns further tasks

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

    def each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """The results of calls that are each brief, made as by `finish`."""
        results = list(items)
        if min(len(results), self.count) < 2:
            return list(map(function, results))

        def call(number: int) -> list[Task]:
            results[number] = function(results[number])
            return []

        self.finish([partial(call, i) for i in reversed(range(len(results)))], self.count)
        return results

    def finish(self, tasks: Sequence[Task], n_threads: int) -> None:
        """Do some brief tasks and all that they return, the latest first, on up to `n_threads`.

        This thread does them itself, and idle threads of the pool take some off it. So it never
        waits for a thread that has no core, unless that one is in the middle of a task, and a task
        of the pool may call `finish` in turn.
        """
        _Stack(self._started(), n_threads - 1).finish(tasks)

    def close(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown()

    def _started(self) -> ThreadPoolExecutor:
        with self._lock:
            self._pool = self._pool or ThreadPoolExecutor(self.count)
            return self._pool


class _Stack:
    """Tasks that wait for a thread. A helper is called when there is one to spare for it."""

    def __init__(self, pool: ThreadPoolExecutor, max_helpers: int) -> None:
        self.pool, self.n_free_helpers, self.n_running = pool, max_helpers, 0
        self.waiting, self.errors = list[Task](), list[BaseException]()
        self.lock = threading.Lock()  # taken directly, since Ctrl-C can split a condition's `with`
        self.changed = threading.Condition(self.lock)

    def finish(self, tasks: Sequence[Task]) -> None:
        try:
            with self.lock:
                self._add(tasks)
            while self._wait_for_a_task():
                self._work()
        except BaseException as error:  # Ctrl-C, between tasks
            self.errors.append(error)
        if self.errors:
            raise self.errors[0]

    def _wait_for_a_task(self) -> bool:
        """Returns false once there can be no more."""
        with self.lock:
            self.changed.wait_for(lambda: self._has_a_task() or not self.n_running)
            return self._has_a_task()

    def _has_a_task(self) -> bool:
        return bool(self.waiting) and not self.errors

    def _add(self, tasks: Sequence[Task]) -> None:
        """The thread that adds tasks will take one of them itself."""
        self.waiting += tasks
        self.changed.notify()
        for _ in range(min(len(tasks) - 1, self.n_free_helpers)):
            self.n_free_helpers -= 1
            self.pool.submit(self._work, is_helper=True)

    def _work(self, is_helper: bool = False) -> None:
        """Do tasks until none is waiting."""
        while True:
            with self.lock:
                if not self._has_a_task():
                    self.n_free_helpers += is_helper
                    return
                task, more = self.waiting.pop(), list[Task]()
                self.n_running += 1
            try:
                more += task()
            except BaseException as error:
                self.errors.append(error)
            with self.lock:
                self.n_running -= 1
                self._add(more)


def _first_result(pending: deque[Future[Any]]) -> Any:
    """Take the first future's result. It stays pending while it is awaited, in case of Ctrl-C."""
    result = pending[0].result()
    pending.popleft()
    return result
