"""Stand between the engine and a backend or device, and note what passes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from time import perf_counter, process_time, thread_time
from types import MethodType
from typing import Any
from unittest import mock

import numpy as np

from gpuforest.engine import backends, training
from gpuforest.estimators import tree_model
from gpuforest_kernels.cpu.threads import Threads


class MeteredDevice:
    """A device that counts launches of our kernels, waits and bytes, but not what CuPy does.

    Parameters
    ----------
    device
        The `Device` that does the work.
    wait
        Waits for the device. If given, it is called around each launch and copy, to time them.
    """

    def __init__(self, device: Any, wait: Callable[[], object] | None = None) -> None:
        self.device, self.wait = device, wait
        self.reset()

    def __getattr__(self, name: str) -> Any:
        """The device's `for_each` is bound to the meter, so that its launches are seen."""
        found = getattr(self.device, name)
        return MethodType(found.__func__, self) if name == "for_each" else found

    def reset(self) -> None:
        """Start counting from zero."""
        self.launches: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self.kernels: set[Any] = set()  # each case of a specialised kernel is one
        self.synchronisations = self.bytes_up = self.bytes_down = 0

    def upload(self, array: Any) -> Any:
        self.bytes_up += array.nbytes if isinstance(array, np.ndarray) else 0
        with self._timed("(upload)"):
            return self.device.upload(array)

    def download(self, array: Any) -> Any:
        self.synchronisations += 1
        self.bytes_down += array.nbytes
        with self._timed("(download)"):
            return self.device.download(array)

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        self.launches[kernel.__name__] += 1
        self.kernels.add(kernel)
        with self._timed(kernel.__name__):
            self.device.launch(kernel, blocks, threads, *arguments)

    def summary(self) -> str:
        return (
            f"{self.launches.total():,} launches, {self.synchronisations:,} synchronisations, "
            f"{self.bytes_up:,} bytes up, {self.bytes_down:,} down"
        )

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        if self.wait is None:
            yield
            return
        self.wait()
        start = perf_counter()
        yield
        self.wait()
        self.seconds[name] += perf_counter() - start


@contextmanager
def cpu_seconds() -> Iterator[dict[str, float]]:
    """The CPU time of what runs inside: "all" of it, and what is on one thread "alone".

    The second is the calling thread's time, less that in tasks which any thread could have taken.
    No further core would shorten it.
    """
    seconds, each, caller = (
        {"all": -process_time(), "alone": -thread_time()},
        Threads.each,
        get_ident(),
    )
    depth = 0

    def timed(threads: Threads, function: Any, items: Any) -> Any:
        nonlocal depth
        items = list(items)
        if get_ident() != caller or depth or min(len(items), threads.count) < 2:
            return each(threads, function, items)
        depth, start = 1, thread_time()
        try:
            return each(threads, function, items)
        finally:
            depth, seconds["alone"] = 0, seconds["alone"] - (thread_time() - start)

    with mock.patch.object(Threads, "each", timed):
        yield seconds
    seconds["all"] += process_time()
    seconds["alone"] += thread_time()


@contextmanager
def using(backend: Any) -> Iterator[None]:
    """Have estimators compute on this backend object, whatever they ask for."""
    with mock.patch.object(backends, "choose", lambda name, n_jobs: backend):
        yield


@contextmanager
def phases() -> Iterator[dict[str, float]]:
    """The seconds that the fits inside spend on checking input, on binning and on growing."""
    seconds = {"check": 0.0, "bin": 0.0, "grow": 0.0}

    def timed(phase: str, function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            start = perf_counter()
            result = function(*arguments)
            seconds[phase] += perf_counter() - start
            return result

        return call

    start = perf_counter()
    with (
        mock.patch.object(tree_model, "as_source", timed("check", tree_model.as_source)),
        mock.patch.object(training, "_bin", timed("bin", training._bin)),
    ):
        yield seconds
    seconds["grow"] = perf_counter() - start - sum(seconds.values())
