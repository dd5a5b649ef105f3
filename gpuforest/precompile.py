"""Compile the kernels ahead of their first use, by running a small job of each kind.

Numba compiles a kernel for each mix of types that it meets, and only the code that calls a kernel
knows those. tests/test_precompile.py fails if a kernel, or an ordinary job, is not covered here.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, product
from typing import Any, cast

import numpy as np
import pandas as pd
import scipy.sparse as sp

import gpuforest as gf
from gpuforest.engine import backends
from gpuforest.engine.matrices import as_matrix
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.training import training_on
from gpuforest_kernels import caching

N_CELLS, N_GENES, N_TYPES = 240, 300, 3

_CRITERIA = "gini", "squared_error", "entropy"
# The CUDA kernels are compiled apart for each criterion with each mix of these.
_CUDA_OPTIONS = "rare features", "weights", "random thresholds", "categories", "several outputs"


def compile_all(backend: str, announce: Callable[[str], object]) -> None:
    """Compile whatever is not in the cache yet.

    Parameters
    ----------
    backend
        "auto", or "cpu" to leave out the CUDA kernels, or "cuda" to fail if no GPU is usable.
    announce
        Is given the description of each step before it begins.
    """
    caching.logger.setLevel(logging.ERROR)  # that it is compiling is no news
    for description, job in steps(has_gpu=backends.choose(backend).name == "cuda"):
        announce(description)
        with warnings.catch_warnings(action="ignore"):  # about made-up cells
            warnings.filterwarnings("always", module=caching.__name__)
            job()


def steps(has_gpu: bool) -> Iterator[tuple[str, Callable[[], None]]]:
    """The jobs with their descriptions, the commonest first."""
    for backend in ("cpu", "cuda") if has_gpu else ("cpu",):
        for description, job in _JOBS.items():
            yield f"{backend}: {description}", partial(job, backend)
    for n_options in range(len(_CUDA_OPTIONS) + 1) if has_gpu else ():
        for criterion, options in product(_CRITERIA, combinations(_CUDA_OPTIONS, n_options)):
            if criterion == "squared_error" or "several outputs" not in options:
                description = ", ".join([criterion, *options])
                yield f"cuda: {description}", partial(_grow_on_gpu, criterion, options)


def _counts(n_cells: int = N_CELLS, n_genes: int = N_GENES) -> tuple[sp.csr_array, np.ndarray]:
    """Sparse counts, and each cell's type, which raises every tenth gene."""
    rng, types = np.random.default_rng(0), np.arange(n_cells) % N_TYPES
    means = np.where(np.arange(n_genes) % 10 == types[:, None], 5, 0.2)
    return sp.csr_array(rng.poisson(means), dtype=np.float32), types


def _cells(dtype: type = np.float32) -> Any:
    from anndata import AnnData

    X, types = _counts()
    obs = pd.DataFrame({"type": types, "batch": np.arange(N_CELLS) % 2}).astype(str)
    var = pd.DataFrame(index=[f"GENE{number}" for number in range(N_GENES)])
    return AnnData(X.astype(dtype), obs.rename(index=str), var)


def _forests(backend: str) -> None:
    X, y = _counts()
    table = pd.DataFrame({"number": X[:, [0]].toarray().ravel(), "category": y.astype(str)})
    for rows, criterion in product([X, table], _CRITERIA):
        is_regression = criterion == "squared_error"
        kind = gf.RandomForestRegressor if is_regression else gf.RandomForestClassifier
        model = kind(4, criterion=criterion, max_features=0.2, oob_score=True, backend=backend)
        model.fit(rows, y).predict(rows)
        model.apply(rows)
    # With many rows and all features as candidates, the CPU subtracts histograms. With values that
    # are all different, it makes a dense copy.
    values = np.random.default_rng(0).random((2000, 20))
    gf.BaggedTreesRegressor(2, max_depth=3, backend=backend).fit(values, values[:, 0])
    if backend == "cuda":  # a matrix that is on the GPU already is checked there
        on_gpu = backends.choose(backend).xp.asarray(X.toarray())
        gf.RandomForestClassifier(4, oob_score=True, backend=backend).fit(on_gpu, y)


def _boosting(backend: str) -> None:
    X, y = _counts()
    for kind in gf.GradientBoostingClassifier, gf.GradientBoostingRegressor:
        kind(2, n_iter_no_change=1, backend=backend).fit(X, y).predict(X)
    for kind in gf.AdaBoostClassifier, gf.AdaBoostRegressor:
        kind(n_estimators=2, max_depth=1, backend=backend).fit(X, y).predict(X)


def _inspection(backend: str) -> None:
    X, y = _counts()
    for kind in gf.RandomForestRegressor, gf.RandomForestClassifier:
        model = kind(10, max_features="sqrt", backend=backend).fit(X, y)
        gf.impurity_importance(model)
        gf.permutation_importance(model, X, y, verbose=0)
        for method in "path", "shap":
            gf.contributions(model, X, method=method, verbose=0)
        gf.error_curve(model, X, y)
        gf.export_text(model)
        model.decision_path(X)
    gf.impurity_importance(model, by_class=True)
    gf.proximity(model, X)
    gf.proximity(model, X, k=3)
    gf.mislabel_scores(model, X, y)


def _annotation(backend: str) -> None:
    options: dict[str, Any] = {"backend": backend, "verbose": 0}
    model = gf.train(_cells(), "type", batch_key="batch", **options)
    gf.annotate(_cells(np.float64), model, **options)


def _networks(backend: str) -> None:
    cells, options = _cells(), dict[str, Any](n_estimators=2, backend=backend, verbose=0)
    cells.X[0, 1] = 10**7  # a target with such an outlier is boosted in 64 bits
    regulators = list(cells.var_names[10:20])
    for target in cells.var_names[:2]:
        gf.infer_network(cells, regulators, [target], normalize=False, **options)
    gf.infer_network(cells, regulators, method="genie3", targets=regulators[:1], **options)


def _panels(backend: str) -> None:
    gf.marker_panels(_cells(), "type", n_estimators=10, backend=backend, verbose=0)


def _prioritization(backend: str) -> None:
    options: dict[str, Any] = {"n_subsamples": 2, "n_estimators": 4, "verbose": 0}
    gf.prioritize_cell_types(_cells(), "type", "batch", backend=backend, **options)


def _grow_on_gpu(criterion: str, options: tuple[str, ...]) -> None:
    """One case of the CUDA kernels: as if the root were very large, and as if the matrix were."""
    from gpuforest_kernels.cuda import CudaBackend, Tuning

    y, is_regression = np.arange(N_CELLS) % N_TYPES, criterion == "squared_error"
    noise = np.random.default_rng(0).random((2, N_CELLS))
    plan = Plan(
        bags=Bags(tree_seeds(0, 0, 1), np.array([N_CELLS]), True),
        criterion=criterion,
        max_features=2,
        max_depth=3,
        random_thresholds="random thresholds" in options,
        labels=None if is_regression else y[None],
        targets=y + noise if is_regression else None,
        n_outputs=2 if "several outputs" in options else 1,
        weights=noise[:1] if "weights" in options else None,
    )
    single_values = sp.eye_array(N_CELLS, N_CELLS if "rare features" in options else 1)
    matrix = as_matrix(sp.hstack([sp.csr_array(y[:, None]), single_values]))
    n_categories = np.zeros(matrix.n_features, int)
    n_categories[0] = N_TYPES if "categories" in options else 0

    device = cast(CudaBackend, backends.choose("cuda")).device
    for tuning in Tuning(slice_pairs=4, run_pairs=0), Tuning(cache_bytes=0, gather_cost=0):
        backend, order = CudaBackend(device, tuning), RowOrder(np.ones(N_CELLS, bool))
        with training_on(backend, matrix, order, 255, n_categories) as trainer:
            trainer.grow(plan, plan.n_outputs if is_regression else N_TYPES)


_JOBS = {
    "forests": _forests,
    "boosting": _boosting,
    "inspection": _inspection,
    "annotation": _annotation,
    "networks": _networks,
    "marker panels": _panels,
    "responding cell types": _prioritization,
}
