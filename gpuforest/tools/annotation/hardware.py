"""Where training and annotation compute, and on how many threads."""

import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from operator import call
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from gpuforest.engine import backends, costs
from gpuforest_kernels.host import free_host_bytes
from gpuforest_kernels.tables import Processor

MAX_THREADS = 12  # which bounds the peak, however much memory is free
THREAD_BYTES = 1 << 29  # since each thread holds a few dense copies of a sample
N_TREES_PER_CELL = 400  # that take as long as all the work on one cell

_IS_LIMITED = threading.Lock()


def processor_for(
    n_cells: int, backend: str, n_jobs: int | None
) -> AbstractContextManager[Processor]:
    """Where the rules for so many cells run. A backend that is named and cannot run is an error."""
    if backend == "auto":
        workload = costs.of_predicting(n_cells, N_TREES_PER_CELL)
        chosen = backends.for_prediction("auto", n_jobs, workload)
    else:
        chosen = backends.choose(backend, n_jobs)
    return backends.releasing(backends.processor_of(chosen, n_jobs))


class AlgebraThreads(ExitStack):
    """Runs dense algebra on the host: whole tasks side by side, each with BLAS on one thread.

    So `n_jobs` changes no result. BLAS's limit is the whole process's. Of calls that overlap only
    the first sets it, since a later one would restore the first one's limit for good.
    """

    def __init__(self, n_jobs: int | None) -> None:
        super().__init__()
        n_that_fit = max(free_host_bytes() // THREAD_BYTES, 1)
        self.count = min(backends.n_threads(n_jobs), MAX_THREADS, n_that_fit)

    def __enter__(self) -> Self:
        if _IS_LIMITED.acquire(blocking=False):
            self.callback(_IS_LIMITED.release)
            self.enter_context(ThreadpoolController().limit(limits=1))
            self.enter_context(
                warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
            )
        self._threads = backends.host(self.count).threads
        self.callback(self._threads.close)
        return self

    def run(self, tasks: list[Callable[[], Any]]) -> list[Any]:
        return self._threads.each(call, tasks)
