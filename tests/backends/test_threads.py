"""Threads help where they can, and nothing waits for one that is not free."""

import threading
from contextlib import closing
from functools import partial

import pytest

from gpuforest.engine import backends
from gpuforest_kernels.cpu.threads import Threads


@pytest.fixture
def threads():
    with closing(Threads(3)) as threads:
        yield threads


def test_each_keeps_the_order_and_uses_all_threads(threads):
    together = threading.Barrier(3, timeout=60)

    def square(number):
        together.wait()
        return number**2

    assert threads.each(square, range(9)) == [number**2 for number in range(9)]


def test_each_needs_no_thread_of_the_pool(threads):
    """All of them are inside `each` themselves, so none is free to help another."""
    together = threading.Barrier(3, timeout=60)

    def helpers_of(_):
        together.wait()
        seen = threads.each(lambda _: threading.get_ident(), range(20))
        together.wait()
        return set(seen) - {threading.get_ident()}

    assert list(threads.map(helpers_of, range(3))) == [set()] * 3


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_after_an_error_the_calls_under_way_finish_and_no_more_begin(threads, error):
    together, finished = threading.Barrier(3, timeout=60), []

    def call(number):
        if number < 3:
            together.wait()
        if number == 1:
            raise error("the second")
        threading.Event().wait(0.05)
        finished.append(number)

    with pytest.raises(error, match="the second"):
        threads.each(call, range(1000))
    assert {0, 2} <= set(finished)
    assert len(finished) < 900


def test_there_are_no_more_threads_than_cores(monkeypatch):
    monkeypatch.setattr(backends, "_n_cores", lambda: 4)
    assert [backends.n_threads(n) for n in (None, 3, 32, -1, -2, -9)] == [1, 3, 4, 4, 3, 1]


def test_finish_does_every_task_that_another_returns(threads):
    leaves = []

    def divide(first, stop):
        if stop - first == 1:
            leaves.append(first)
            return []
        middle = first + (stop - first + 2) // 3
        return [partial(divide, first, middle), partial(divide, middle, stop)]

    threads.finish([partial(divide, 0, 2000)], 3)
    assert sorted(leaves) == list(range(2000))
