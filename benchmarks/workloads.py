"""Named workloads. Simulated ones train on the stated rows, real ones on 5/6 of the cells."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_classification

from benchmarks.atlas import atlas

DATA = Path("../shared/data")  # where the public data sets are looked for by default


@dataclass
class Workload:
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray

    @property
    def regression(self) -> bool:
        return self.y.dtype.kind == "f"


def read_h5ad(path: Path, labels: str) -> tuple[sp.csr_matrix, np.ndarray]:
    """The labelled cells, log-normalised if they are counts. This needs h5py, and no anndata."""
    with h5py.File(path) as file:
        stored, column = file["X"], file["obs"][labels]
        if isinstance(stored, h5py.Group):
            kind = getattr(sp, stored.attrs["encoding-type"])
            arrays = tuple(stored[name][:] for name in ("data", "indices", "indptr"))
            stored = kind(arrays, shape=stored.attrs["shape"])
        X = sp.csr_matrix(stored[:], dtype=np.float32)
        if isinstance(column, h5py.Group):
            y = column["codes"][:].astype(np.int64)
        else:
            y = np.unique(column[:], return_inverse=True)[1]
    if X.data.min() >= 0 and (X.data == np.round(X.data)).all():
        totals = np.repeat(np.asarray(X.sum(axis=1)).ravel(), np.diff(X.indptr))
        X.data = np.log1p(X.data * (1e4 / totals)).astype(np.float32)
    return X[y >= 0], y[y >= 0]


def held_out(X: Any, y: np.ndarray, n_test: int | None = None) -> Workload:
    order = np.random.default_rng(0).permutation(len(y))
    test, train = map(np.sort, np.split(order, [n_test or len(y) // 6]))
    return Workload(X[train], y[train], X[test], y[test])


def cells(path: Path, labels: str = "cell_type") -> Workload:
    return held_out(*read_h5ad(path, labels))


def simulated(n_cells: int, n_genes: int, n_types: int) -> Workload:
    n_test = min(n_cells // 5, 20_000)
    X, y = atlas(n_cells + n_test, n_genes, n_types)
    return Workload(X[:n_cells], y[:n_cells], X[n_cells:], y[n_cells:])


def by_variance(X: sp.csr_matrix) -> np.ndarray:
    mean = np.asarray(X.mean(axis=0)).ravel()
    return np.argsort(mean**2 - np.asarray(X.power(2).mean(axis=0)).ravel(), kind="stable")


def gene_on_genes(path: Path) -> Workload:
    """The most variable gene, from 1,000 others picked at random among those in 1% of cells."""
    X, _ = read_h5ad(path, "cell_type")
    target = by_variance(X)[0]
    common = np.setdiff1d(np.flatnonzero(X.getnnz(axis=0) >= X.shape[0] / 100), target)
    others = np.sort(np.random.default_rng(0).choice(common, 1000, replace=False))
    return held_out(X[:, others], X[:, target].toarray().ravel().astype(np.float64))


def scaled(path: Path) -> Workload:
    X, y = read_h5ad(path, "cell_type")
    dense = X[:, np.sort(by_variance(X)[:2000])].toarray()
    return held_out((dense - dense.mean(axis=0)) / dense.std(axis=0), y)


def most_detected(path: Path) -> Workload:
    X, y = read_h5ad(path, "cell_type")
    return held_out(X[:, np.sort(np.argsort(-X.getnnz(axis=0), kind="stable")[:2000])], y)


def two_classes() -> Workload:
    X, y = make_classification(240_000, 20, n_informative=10, random_state=0)
    return held_out(X.astype(np.float32), y)


def continuous() -> Workload:
    X, y = make_classification(
        120_000, 50, n_informative=20, n_classes=10, class_sep=2, random_state=0
    )
    return held_out(X.astype(np.float32), y)


ON_KANG: dict[str, Callable[[Path], Workload]] = {
    "kang": cells,
    "kang-regression": gene_on_genes,
    "kang-scaled": scaled,
    "kang-boosting": most_detected,
}
SIMULATED: dict[str, Callable[[], Workload]] = {
    "tiny": partial(simulated, 300, 40, 4),
    "atlas": partial(simulated, 50_000, 2_000, 30),
    "atlas-wide": partial(simulated, 20_000, 20_000, 100),
    "dense": continuous,
    "boosting": partial(simulated, 20_000, 2_000, 10),
    "dense-boosting": two_classes,
    "atlas-500k": partial(simulated, 500_000, 2_000, 30),
    "atlas-1m": partial(simulated, 1_000_000, 2_000, 50),
    "atlas-300-types": partial(simulated, 200_000, 20_000, 300),
}
