"""Which backend to use, and why another cannot be."""

import ctypes
import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.util import find_spec
from typing import TypeVar, cast

import joblib
import numpy as np

from gpuforest.engine.costs import Workload, repays_a_gpu
from gpuforest_kernels.array import ArrayBackend
from gpuforest_kernels.cpu import CpuBackend
from gpuforest_kernels.host import cached_for, is_out_of_memory, unless_out_of_memory
from gpuforest_kernels.tables import Backend, Matrix, Processor

NAMES = ("cuda", "cpu", "cupy", "numpy")  # the fastest first
ON_GPU = ("cuda", "cupy")

Held = TypeVar("Held", Backend, Processor)

_EXTRA = '"cuda12" or "cuda13", whichever CUDA version nvidia-smi shows'
_NO_GPU = (34, 100)  # what the driver's cuInit returns if it is only a stub, or has no device
_started: set[int] = set()  # the processes in which a GPU has run a kernel


class BackendError(RuntimeError):
    """A backend that was asked for by name cannot run here. The message says why.

    Examples
    --------
    >>> import gpuforest
    >>> try:
    ...     model = gpuforest.RandomForestClassifier(backend="cuda").fit([[0], [1]], ["B", "T"])
    ... except gpuforest.BackendError:
    ...     model = gpuforest.RandomForestClassifier(backend="cpu").fit([[0], [1]], ["B", "T"])
    """


_n_cores = cached_for(1.0)(joblib.cpu_count)


def n_threads(n_jobs: int | None) -> int:
    """As in scikit-learn: -1 is every core, -2 all but one, and None is 1 outside joblib.

    There are never more threads than the process has cores, since those would only take turns.
    """
    if n_jobs is not None and n_jobs < 0:
        return max(_n_cores() + 1 + n_jobs, 1)
    return min(joblib.effective_n_jobs(n_jobs), _n_cores())


def host(n_jobs: int | None = -1) -> CpuBackend:
    return CpuBackend(n_threads(n_jobs))


def processor_of(backend: Backend, n_jobs: int | None = 1) -> Processor:
    """Where a backend's rules run. The array backends compile nothing, so theirs run on the CPU."""
    return host(n_jobs) if isinstance(backend, ArrayBackend) else cast(Processor, backend)


def choose(name: str, n_jobs: int | None = -1) -> Backend:
    """The backend of that name, or for "auto" the best one that works."""
    if name == "auto":
        name = _best(os.getpid())
    elif problem := why_unusable(name):
        raise BackendError(f'backend="{name}" cannot run here: {problem}')
    return _create(name, n_jobs)


def for_prediction(name: str, n_jobs: int | None, workload: Workload) -> Backend:
    """All backends predict alike, so a model that was fitted on a GPU needs none to be used."""
    return _for_workload("cpu" if name in ON_GPU and why_unusable(name) else name, n_jobs, workload)


def for_training(name: str, n_jobs: int | None, workload: Workload) -> Backend:
    """As `choose`. Under "auto", a job that is too small or too large for the GPU gets the CPU."""
    backend = _for_workload(name, n_jobs, workload)
    if _can_hold(backend, workload.n_bytes):
        return backend
    backend.release()  # which may drop the forests that were kept there for prediction
    if _can_hold(backend, workload.n_bytes):
        return backend
    if name != "auto" or backend.name == "cpu":
        raise MemoryError(no_room(backend, workload.n_bytes))
    warnings.warn(no_room(backend, workload.n_bytes, "Using the cpu backend."), RuntimeWarning, 2)
    return for_training("cpu", n_jobs, workload)


# What gives a fit its backend. `gpuforest.distributed` puts a cluster here.
training_backend: ContextVar[Callable[[str, int | None, Workload], Backend]] = ContextVar(
    "training_backend", default=for_training
)


def _can_hold(backend: Backend, n_bytes: int) -> bool:
    """Whether so many bytes are free. A GPU is asked to allocate them, as only that can tell."""
    if n_bytes > backend.free_bytes():
        return False
    with unless_out_of_memory():
        backend.xp.empty(n_bytes if backend.name in ON_GPU else 0, np.uint8)
        return True
    return False


@contextmanager
def releasing(backend: Held) -> Iterator[Held]:
    """At the end of the block, free the memory that the backend keeps between calls."""
    try:
        yield backend
    except BaseException as error:
        _clear_frames(error)
        raise
    finally:
        backend.release()


def _clear_frames(error: BaseException | None) -> None:
    """Drop the arrays that a traceback holds, since a notebook keeps the last traceback."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def no_room(backend: Backend, needed: int, advice: str = "Use fewer rows or features.") -> str:
    return (
        f"Binning this matrix needs about {needed:,} bytes, and the {backend.name} backend has "
        f"{backend.free_bytes():,} free. {advice}"
    )


def _for_workload(name: str, n_jobs: int | None, workload: Workload) -> Backend:
    repays = partial(repays_a_gpu, workload, n_threads(n_jobs), os.getpid() in _started)
    # The kernels are looked for only where they decide, since that needs slow imports.
    if name == "auto" and not (repays(False) or (repays(True) and not _must_compile())):
        name = "cpu"
    return choose(name, n_jobs)


def _must_compile() -> bool:
    """Whether there is a GPU on which no tree has been grown since gpuforest was installed."""
    if not gpu_is_present():
        return False
    try:
        from gpuforest_kernels.cuda.search import is_compiled
    except Exception:  # `_probe` reports the cause
        return False
    return not is_compiled()


def why_unusable(name: str) -> str | None:
    """Why a backend cannot run here and how to mend that, or None if it works."""
    return _probe(name, os.getpid()) if name in ON_GPU else None


def gpu_is_present() -> bool:
    """Whether NVIDIA's driver has a device for this process, or fails for some other reason."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) not in _NO_GPU


@cache
def _best(process: int) -> str:
    """The fastest backend that works, by process: a forked child cannot use its parent's GPU."""
    if not gpu_is_present():
        return "cpu"
    if problem := why_unusable("cuda"):
        message = f"This machine has a GPU, but gpuforest is using the CPU: {problem}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return "cpu"
    return "cuda"


@cache
def _probe(name: str, process: int) -> str | None:
    """`why_unusable` for a GPU. Only running a kernel shows that its software fits together."""
    for module in ("cupy", "numba_cuda") if name == "cuda" else ("cupy",):
        if find_spec(module) is None:
            package = module.replace("_", "-")
            return f"{package} is not installed. Install gpuforest with the extra {_EXTRA}."
    try:
        backend = _create(name, 1)
        matrix = Matrix(np.arange(3), np.empty(0, np.int32), np.arange(2, dtype=np.float32), 1)
        backend.bin(backend.load(matrix), np.arange(2), np.full(1, 255), np.zeros(1, bool))
        backend.release()
    except Exception as error:  # drivers and compilers fail in ways of their own
        if not is_out_of_memory(error):  # each job checks for the room that it needs
            advice = f"It needs an NVIDIA GPU, and a driver that suits the extra: {_EXTRA}."
            return f"{_cause(error)}. {advice}"
    _started.add(process)
    return None


def _cause(error: BaseException) -> str:
    """The first line of the first error. CuPy wraps a failed import in a page of advice."""
    while error.__cause__:
        error = error.__cause__
    lines = [line for line in str(error).splitlines() if any(map(str.isalnum, line))]
    return ": ".join([type(error).__name__, *map(str.strip, lines[:1])]).rstrip(".")


def _create(name: str, n_jobs: int | None) -> Backend:
    if name == "cpu":
        return host(n_jobs)
    if name == "numpy":
        return ArrayBackend(np)
    if name not in ON_GPU:
        raise ValueError(f'backend must be "auto" or one of {NAMES}, not {name!r}.')
    import cupy

    if name == "cupy":
        return ArrayBackend(cupy)
    from gpuforest_kernels.cuda import CudaBackend, Device

    return CudaBackend(Device(cupy, n_threads(n_jobs)))
