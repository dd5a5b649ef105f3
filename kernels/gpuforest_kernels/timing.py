"""Where the time of a fit goes.

    with timing.phases() as seconds:
        model.fit(X, y)

The phases of a fit, such as "bin", are timed on the thread that called it. Those inside a grower,
such as "grow: gather", are summed over its threads.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter


class Timer:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    def add(self, name: str, seconds: float) -> None:
        with self._lock:
            self.seconds[name] += seconds

    def share_out(self, name: str, seconds: float, shares: dict[str, float]) -> None:
        """Add to the parts of a phase."""
        for part, share in shares.items():
            self.add(f"{name}: {part}", seconds * share)


_timer: ContextVar[Timer | None] = ContextVar("timer", default=None)
current = _timer.get


@contextmanager
def phases() -> Iterator[dict[str, float]]:
    """The seconds that this thread's fits spend on each phase, filled in as they go."""
    timer = Timer()
    token = _timer.set(timer)
    try:
        yield timer.seconds
    finally:
        _timer.reset(token)


@contextmanager
def phase(name: str) -> Iterator[None]:
    timer, start = current(), perf_counter()
    yield
    if timer is not None:
        timer.add(name, perf_counter() - start)
