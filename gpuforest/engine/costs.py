"""Whether a job is large enough to repay a GPU.

The CPU's rates are rough fits to `python -m benchmarks cpu`, and the GPU's delays are estimates.
They decide only where a job runs, which cannot change its result.
"""

import math
from typing import NamedTuple

_START_SECONDS = 2.0  # to import CuPy and numba-cuda, start the driver and load the kernels
_COMPILE_SECONDS = 20.0  # for the kernels of a first fit, which are then kept on disk
_STEP_SECONDS = 2e-3  # for the launches and read-backs of one depth, or of one prediction
_PROBE_SECONDS, _VALUE_SECONDS = 0.45e-9, 1.7e-9  # of a CPU thread, for a row and candidate
_ROUTE_SECONDS = 55e-9  # of a CPU thread, to send a row down a tree


class Workload(NamedTuple):
    """An estimate of what a fit or a prediction takes."""

    n_bytes: int  # of the backend's memory
    thread_seconds: float  # on a CPU
    n_steps: float  # on a GPU, each of which waits for the one before
    is_on_gpu: bool = False  # whether its input is there already


def of_growing(
    n_bytes: int,
    n_rows: int,
    density: float,
    max_features: float,
    max_depth: float,
    n_trees: int,
    n_rounds: int = 1,
) -> Workload:
    """The workload of `n_rounds` of `n_trees` each, on a binned matrix of `n_bytes`."""
    depth = min(float(max_depth), 2 * math.log2(n_rows + 1))
    n_probes = depth * max_features * n_rows * n_trees * n_rounds
    return Workload(
        n_bytes, n_probes * (_PROBE_SECONDS + density * _VALUE_SECONDS), depth * n_rounds
    )


def of_predicting(n_rows: int, n_trees: int, effort: float = 1) -> Workload:
    """The workload of a prediction, or of a job that takes `effort` times as long."""
    return Workload(0, n_rows * n_trees * effort * _ROUTE_SECONDS, 5)


def repays_a_gpu(workload: Workload, n_threads: int, is_started: bool, is_compiled: bool) -> bool:
    """Whether the CPU would take longer than a GPU's delays alone, or the input is on a GPU."""
    delay = workload.n_steps * _STEP_SECONDS + (0 if is_started else _START_SECONDS)
    delay += 0 if is_compiled else _COMPILE_SECONDS
    return workload.is_on_gpu or workload.thread_seconds / n_threads > delay
