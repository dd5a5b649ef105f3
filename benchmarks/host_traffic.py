"""How the bytes between the host and the emulated GPU grow with the cells.

Each job runs at two sizes, and the driver counts every copy. The figure is the difference for each
added cell, without the model and the results that the caller asked for.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

import gpuforest
from benchmarks.atlas import atlas
from gpu_emulator.driver import mock_gpu
from gpuforest_kernels.host import n_bytes_of

_N_GENES, _N_TYPES, _N_ROUNDS = 100, 5, 2


@dataclass
class Traffic:
    """Bytes to the device, and from it."""

    up: int = 0
    down: int = 0

    @property
    def total(self) -> int:
        return self.up + self.down


@contextmanager
def traffic() -> Iterator[Traffic]:
    """What the emulated GPU's driver copies within a block. It is filled in afterwards."""
    gpu, moved = mock_gpu(), Traffic()
    up, down = gpu.bytes_up, gpu.bytes_down
    yield moved
    moved.up, moved.down = gpu.bytes_up - up, gpu.bytes_down - down


def on_gpu(X: Any) -> Any:
    """A dense, CSR or CSC matrix as CuPy's equal, with its arrays as they are."""
    import cupy
    import cupyx.scipy.sparse

    if not sp.issparse(X):
        return cupy.asarray(X)
    arrays = tuple(map(cupy.asarray, (X.data, X.indices, X.indptr)))
    return getattr(cupyx.scipy.sparse, f"{X.format}_matrix")(arrays, shape=X.shape)


def device_input(n_cells: int) -> dict[str, Any]:
    """A forest's fit, out-of-bag scores and prediction, for each form of input on the GPU."""
    figures, checks = {}, list[bool]()

    def job(X: Any, y: np.ndarray, form: str) -> int:
        given = on_gpu(X.toarray() if form == "dense" else X.asformat(form))
        model = gpuforest.RandomForestClassifier(4, max_depth=5, oob_score=True, random_state=0)
        expected = model.set_params(backend="cpu").fit(X, y).predict_proba(X)
        labels = on_gpu(y)
        with traffic() as moved:
            predicted = model.set_params(backend="cuda").fit(given, labels).predict_proba(given)
        checks.append(np.array_equal(predicted, expected))
        asked_for = model.forest_.trees, model.oob_decision_function_, predicted
        return moved.total - n_bytes_of(asked_for)

    for form in "csr", "csc", "dense":
        figures[form] = _for_each_cell(lambda X, y, form=form: job(X, y, form), n_cells)  # type: ignore[misc]
    return {"host_bytes_per_cell": max(figures.values()), "equals_cpu": all(checks)} | figures


def boosting_rounds(n_cells: int) -> dict[str, Any]:
    """One more round of a boosted classifier that holds rows out, on a matrix from the host."""
    checks = list[bool]()

    def job(X: Any, y: np.ndarray) -> float:
        totals = []
        for n_rounds in 1, 1 + _N_ROUNDS:
            # Stumps, so that the model's own bytes are the same for any number of cells.
            model = gpuforest.GradientBoostingClassifier(
                n_rounds, max_depth=1, n_iter_no_change=n_rounds
            )
            expected = model.set_params(backend="cpu", random_state=0).fit(X, y).forest_
            with traffic() as moved:
                checks.append(model.set_params(backend="cuda").fit(X, y).forest_ == expected)
            totals.append(moved.total - n_bytes_of(expected.trees))
        return (totals[1] - totals[0]) / _N_ROUNDS

    return {"host_bytes_per_cell": _for_each_cell(job, n_cells), "equals_cpu": all(checks)}


def _for_each_cell(job: Callable[[Any, np.ndarray], float], n_cells: int) -> float:
    X, y = atlas(n_cells, _N_GENES, _N_TYPES, density=0.2)
    half = n_cells // 2
    job(X[:50], y[:50])  # the first use of a GPU tries it out
    return (job(X, y) - job(X[:half], y[:half])) / (n_cells - half)
