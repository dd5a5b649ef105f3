"""Where training and annotation compute, and on how many threads."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

from gpuforest.engine import backends

_BLAS_IS_LIMITED = threading.Lock()


def hardware(backend: str | None, n_jobs: int | None) -> dict[str, Any]:
    """The estimators' parameters that say where to compute, as far as the user chose them."""
    if backend not in (None, "auto"):
        backends.choose(backend)  # raises if it cannot run, where predicting would use the CPU
    chosen = {"backend": backend, "n_jobs": n_jobs}
    return {name: value for name, value in chosen.items() if value is not None}


@contextmanager
def blas_threads(n_jobs: int | None) -> Iterator[None]:
    """Hold the linear models to `n_jobs` too.

    The limit is the whole process's. Of calls that overlap only the first sets it, since a later
    one would restore the first one's limit for good.
    """
    with ExitStack() as stack:
        if n_jobs and 0 < n_jobs < backends.n_threads(-1) and _BLAS_IS_LIMITED.acquire(False):
            stack.callback(_BLAS_IS_LIMITED.release)
            stack.enter_context(threadpool_limits(n_jobs, user_api="blas"))
        yield
