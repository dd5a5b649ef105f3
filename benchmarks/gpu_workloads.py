"""The fits and predictions whose work on a GPU is counted. Each is small enough to emulate."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.datasets import make_classification

import gpuforest
from benchmarks.atlas import atlas
from benchmarks.workloads import by_variance, read_h5ad
from gpuforest.engine import backends
from gpuforest.engine.sampling import RowOrder

N_CELLS = 20_000
FOREST_TREES = 100  # of the forest that predicts, and of "million"
MILLION_CELLS = 62_500  # that stand for a million, with as much less of the GPU


class Workload(NamedTuple):
    """A model and its data. Without `y` the model is fitted already, and predicts `X`."""

    model: Any
    X: Any
    y: np.ndarray | None
    is_sampled: bool = False  # see `gpu_sampling`
    gpu_share: float = 1  # of the cache and the multiprocessors, for a workload that was shrunk

    def run(self) -> Any:
        """The fitted forest, or the bytes of the prediction."""
        if self.y is None:
            return self.model.predict_proba(self.X).tobytes()
        return self.model.fit(self.X, self.y).forest_

    def leaves(self) -> np.ndarray:
        """After `run`, a classifier's `Grown.leaves`."""
        return self.model._leaves(self.X)[self._order().rows].T

    def n_visits(self) -> int:
        """After `run`: over all trees, the splits passed by each distinct row that takes part."""
        model, forest = self.model, self.model.forest_
        n_splits = forest.depth.astype(np.int16)[forest.start[:-1] + model._leaves(self.X)]
        if self.y is not None and getattr(model, "bootstrap", False):
            in_bag = self._order().in_bag(model._bags_, backends.host())
            n_splits *= np.unpackbits(in_bag, axis=1, count=forest.n_trees, bitorder="little")
        return int(n_splits.sum())

    def _order(self) -> RowOrder:
        y = self.y
        assert y is not None
        y = np.searchsorted(self.model.classes_, y) if is_classifier(self.model) else y
        return self.model._row_order(y, np.ones(len(y)))


@cache
def _atlas() -> tuple[sp.csr_matrix, np.ndarray]:
    return atlas(60_000, 2_000, 30)


def _gene_on_genes(n_cells: int, n_genes: int) -> tuple[sp.csr_matrix, np.ndarray]:
    """The most variable gene of the atlas as the target, and the first others as features."""
    X = _atlas()[0][:n_cells]
    target = by_variance(X)[0]
    others = np.delete(np.arange(X.shape[1]), target)[:n_genes]
    return X[:, others], X[:, target].toarray().ravel().astype(np.float64)


def _tree_of_a_forest(X: Any, y: np.ndarray) -> Workload:
    is_regression = y.dtype.kind == "f"
    kind = gpuforest.RandomForestRegressor if is_regression else gpuforest.RandomForestClassifier
    return Workload(kind(1, max_features="sqrt", random_state=0), X, y)


def _cell_types(n_cells: int) -> Workload:
    X, y = _atlas()
    return _tree_of_a_forest(X[:n_cells], y[:n_cells])


def _kang(path: Path) -> Workload:
    return _tree_of_a_forest(*read_h5ad(path, "cell_type"))


def _regression(n_cells: int) -> Workload:
    return _tree_of_a_forest(*_gene_on_genes(n_cells, 1_000))


def _boosting(n_cells: int, depth: int) -> Workload:
    model = gpuforest.GradientBoostingRegressor(1, max_depth=depth, random_state=0)
    return Workload(model, *_gene_on_genes(n_cells, 500))


def _dense(n_rows: int) -> Workload:
    X, y = make_classification(
        n_rows, 50, n_informative=20, n_classes=10, class_sep=2, random_state=0
    )
    return _tree_of_a_forest(X.astype(np.float32), y)


def _predict(n_cells: int) -> Workload:
    X, y = _atlas()
    model = gpuforest.RandomForestClassifier(FOREST_TREES, random_state=0, backend="cpu")
    return Workload(model.fit(X[:n_cells], y[:n_cells]), X[-(n_cells // 10) :], None)


def _million(n_cells: int) -> Workload:
    model = gpuforest.RandomForestClassifier(FOREST_TREES, random_state=0)
    return Workload(model, *atlas(n_cells, 2_000, 50), True, n_cells / 1_000_000)


def workloads(data: Path, n_cells: int = N_CELLS) -> dict[str, Callable[[], Workload]]:
    """What makes each workload, by name.

    Parameters
    ----------
    data
        The folder of `pbmc_kang.h5ad`. Without that file there is no workload "kang".
    n_cells
        The training rows of the simulated workloads. "predict" labels a tenth as many, and
        "million" grows in proportion.
    """
    kang = data / "pbmc_kang.h5ad"
    return {
        "atlas": partial(_cell_types, n_cells),
        **({"kang": partial(_kang, kang)} if kang.exists() else {}),
        "regression": partial(_regression, n_cells),
        "boosting": partial(_boosting, n_cells, 3),
        "boosting-depth-6": partial(_boosting, n_cells, 6),
        "dense": partial(_dense, n_cells),
        "predict": partial(_predict, n_cells),
        "million": partial(_million, n_cells * MILLION_CELLS // N_CELLS),
    }
