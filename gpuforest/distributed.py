"""Growing trees on a Dask cluster: several GPUs, several machines, or both.

The client bins the matrix and sends it to each worker once. A tree depends on nothing but its row
of the batch, so it cannot matter which worker grows it, or whether a second one has to.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import joblib
import numpy as np

from gpuforest.docstrings import shared_parameters
from gpuforest.engine import backends
from gpuforest.engine.costs import Workload
from gpuforest_kernels.cpu import CpuBackend
from gpuforest_kernels.host import to_host
from gpuforest_kernels.nodes import join
from gpuforest_kernels.tables import Backend, Batch, Binned, Grown, Task, n_rows_of

if TYPE_CHECKING:
    from distributed import Client

Estimator = TypeVar("Estimator")
WorkerCall = Callable[[Backend, Any, Any, Any], Any]  # of (backend, binned, common, item)

# Rows are summed over the trees of a range, all of which a worker holds until it sends them.
_MAX_ROWS_PER_RANGE = 1 << 25
_TIMEOUT = 600  # seconds, for a cluster's first worker to arrive
_MAX_RESENDS = 3
_CLIENT = "A Dask client, or the address of a scheduler."


@shared_parameters(client=_CLIENT)
def fit(
    estimator: Estimator, X: Any, y: Any, *, client: "Client | str", **fit_params: Any
) -> Estimator:
    """Fit an estimator, with its trees grown by a cluster's workers.

    Parameters
    ----------
    estimator
        One of gpuforest's, or a pipeline or a search that holds some.
    X, y
        As its `fit` takes them. Only this process reads them.
    {client}
    **fit_params
        Further arguments of its `fit`, such as `sample_weight`.

    Returns
    -------
    The estimator, fitted. It equals one that was fitted on one machine, bit for bit.

    Examples
    --------
    >>> import gpuforest
    >>> from distributed import Client
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = gpuforest.RandomForestClassifier(10, random_state=0)
    >>> with Client(processes=False, protocol="tcp", dashboard_address=None) as client:
    ...     gpuforest.distributed.fit(model, X, y, client=client).backend_
    'dask'
    """
    if client is None:
        raise TypeError("client must be a Dask Client or a scheduler's address, not NoneType.")
    with growing_on(client):
        return estimator.fit(X, y, **fit_params)  # type: ignore[attr-defined]


@contextmanager
@shared_parameters(client=f"{_CLIENT} With None, trees are grown here as usual.")
def growing_on(client: "Client | str | None") -> Iterator[None]:
    """Send the trees of every fit in a `with` block to a cluster, such as those of `train`.

    Parameters
    ----------
    {client}

    Returns
    -------
    A context manager, which holds for the thread that enters it.

    Examples
    --------
    >>> import gpuforest
    >>> from distributed import Client
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> with Client(processes=False, protocol="tcp", dashboard_address=None) as client:
    ...     with gpuforest.distributed.growing_on(client):
    ...         gpuforest.ExtraTreesClassifier(10).fit(X, y).backend_
    'dask'
    """
    if client is None:
        yield
        return
    # joblib's own workers, as in stacking or a grid search, would not know of the cluster.
    with _connected(client) as connected, joblib.parallel_config(backend="sequential"):
        _count_threads(connected)
        token = backends.training_backend.set(partial(ClusterBackend, connected))
        try:
            with _keeping_copies(connected):
                yield
        finally:
            backends.training_backend.reset(token)


class ClusterBackend(CpuBackend):
    """Bins and predicts here. Each worker grows trees on its own backend called `remote`."""

    name = "dask"

    def __init__(
        self, client: "Client", remote: str, n_jobs: int | None, workload: Workload
    ) -> None:
        backends.for_training("cpu", n_jobs, workload)  # the binned matrix has to fit here too
        super().__init__(backends.n_threads(n_jobs), grows_here=remote == "cpu")
        self.client, self.workload, self.remote = client, workload, remote
        self._resident: _WorkerMatrix | None = None
        self._sent: Any = None

    def grow(self, binned: Binned, task: Task, batch: Batch) -> Iterator[Grown]:
        ranges = self.ranges(len(batch.seed), _MAX_ROWS_PER_RANGE // n_rows_of(task))
        return self.dispatch(_grow, binned, task, (batch.rows(*trees) for trees in ranges))

    def ranges(self, count: int, max_size: int) -> Iterator[tuple[int, int]]:
        """Split `count` items: long ranges fill a GPU, and short ones last let all end together."""
        first, n_threads = 0, _count_threads(self.client)
        while first < count:
            stop = first + max(min((count - first) // (2 * n_threads), max_size), 1)
            yield first, stop
            first = stop

    def dispatch(
        self, work: WorkerCall, binned: Binned, common: Any, items: Iterable[Any]
    ) -> Iterator[Any]:
        """Have workers call `work` for each item, and yield the results in order.

        Dask repeats the work of a worker that dies. What it cannot do is replace the matrix if all
        that held it have died, and then that is sent again.
        """
        if self._resident is None or self._resident.binned is not binned:
            self._resident = _WorkerMatrix(binned, self.remote, self.workload)
            self._sent = self._send(self._resident)
        shared, items = self._send(common), iter(items)
        pending: deque[tuple[Any, Any]] = deque()
        n_ahead, n_resends = 3 * _count_threads(self.client), 0

        def submit(item: Any) -> tuple[Any, Any]:
            # As an argument of its own, a tuple would be searched for futures and rebuilt.
            call = partial(_on_worker, work, item)
            return item, self.client.submit(call, self._sent, shared, pure=False)

        try:
            while True:
                pending.extend(map(submit, islice(items, n_ahead - len(pending))))
                if not pending:
                    return
                try:
                    result = pending[0][1].result()
                except CancelledError:  # which is what Dask does to tasks whose data is lost
                    if n_resends == _MAX_RESENDS:
                        raise
                    n_resends += 1
                    self._sent, shared = self._send(self._resident), self._send(common)
                    pending = deque(submit(item) for item, _ in pending)
                    continue
                pending.popleft()
                n_resends = 0
                yield result
        finally:
            for _, future in pending:
                future.release()

    def _send(self, value: Any) -> Any:
        scatter = partial(self.client.scatter, broadcast=True, hash=False, timeout=_TIMEOUT)
        with suppress(OSError):  # a worker died while it was receiving
            return scatter([value])[0]
        return scatter([value])[0]


class _WorkerMatrix:
    """A binned matrix on a worker. It moves to the backend at first use, and is freed with this."""

    def __init__(self, binned: Binned, backend: str, workload: Workload) -> None:
        self.binned, self.backend, self.workload = binned, backend, workload
        self.lock = threading.Lock()
        self._opened: tuple[Backend, Any] | None = None

    def open(self) -> tuple[Backend, Any]:
        with self.lock:
            if self._opened is None:
                # One thread a task, as Dask runs a task on each of a worker's threads.
                backend = backends.choose(self.backend, 1)
                if backend.name in backends.ON_GPU:
                    backend = backends.for_training(self.backend, 1, self.workload)
                self._opened = backend, backend.adopt(self.binned)
            return self._opened

    def __del__(self) -> None:
        if self._opened:
            backend, self._opened = self._opened[0], None
            backend.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return _WorkerMatrix, (self.binned, self.backend, self.workload)

    def __sizeof__(self) -> int:
        return self.workload.n_bytes


def _on_worker(work: WorkerCall, item: Any, resident: _WorkerMatrix, common: Any) -> Any:
    backend, binned = resident.open()
    # A batch is sized to fill a GPU's memory, so threads take turns at one.
    with resident.lock if backend.name in backends.ON_GPU else nullcontext():
        return work(backend, binned, common, item)


def _grow(backend: Backend, binned: Any, task: Task, batch: Batch) -> Grown:
    parts, leaves = zip(*map(to_host, backend.grow(binned, task, batch)), strict=True)
    return Grown(join(parts), np.concatenate(leaves))


@contextmanager
def _connected(client: "Client | str") -> Iterator["Client"]:
    if find_spec("distributed") is None:
        raise backends.BackendError(
            'A cluster needs Dask. Install gpuforest with the extra "dask".'
        )
    from distributed import Client

    if isinstance(client, Client):
        yield client
    elif isinstance(client, str):
        with Client(client, set_as_default=False) as own:
            yield own
    else:
        kind = type(client).__name__
        raise TypeError(f"client must be a distributed.Client or an address, not {kind}.")


@contextmanager
def _keeping_copies(client: "Client") -> Iterator[None]:
    """Pause Dask's memory manager, which would take the matrix from any worker that stood idle."""
    was_running = client.amm.running()
    client.amm.stop()
    try:
        yield
    finally:
        if was_running and client.status == "running":
            client.amm.start()


def _count_threads(client: "Client") -> int:
    if not (threads := client.nthreads()):
        client.wait_for_workers(1, _TIMEOUT)
        threads = client.nthreads()
    return sum(threads.values())
