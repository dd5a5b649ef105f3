"""How alike a forest finds two rows, and the rows whose neighbours doubt their label."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.engine import backends, prediction
from gpuforest.engine.matrices import n_rows
from gpuforest.estimators.base import TreeModel
from gpuforest.inspection import meetings, names
from gpuforest.inspection.sample import Sample, require_classifier
from gpuforest_kernels.host import free_host_bytes
from gpuforest_kernels.tables import Matrix

_ROWS = 512  # in a task


def proximity(
    model: TreeModel,
    X: Any,
    y: Any = None,
    *,
    k: int | None = None,
    out_of_bag: bool = False,
    sample_weight: Any = None,
) -> Any:
    """The share of trees in which two rows of X meet in a leaf, as an array (rows, rows).

    With `k`, a symmetric sparse matrix without a diagonal, which joins each row to the k that it
    meets most often, or to all that it meets if those are fewer. See `store_neighbors`.

    With `out_of_bag`, a pair is judged only by the trees that drew neither row, like `oob.prox`
    in R. X, y and `sample_weight` must then be those of the fit.
    """
    names.require_trees(model)
    if out_of_bag:
        sample = Sample.of(model, X, y, sample_weight, held_out=False)
        matrix, unseen = sample.matrix, sample.unseen()
    else:
        matrix, unseen = model._matrix(X), None
    if k is not None:
        graph = _nearest(model, _leaves(model, matrix, unseen), k)
        return sp.csr_matrix(graph.maximum(graph.T))  # scanpy takes no sparse arrays

    size = n_rows(matrix)
    if (needed := 8 * size**2) > (free := free_host_bytes()):
        raise MemoryError(
            f"The proximities of {size:,} rows need {needed:,} bytes, and {free:,} are free. "
            "Pass k= for a sparse graph of nearest neighbours."
        )
    shares = np.zeros((size, size))
    _for_all_rows(model, meetings.fill_rows, _leaves(model, matrix, unseen), shares)
    return shares


def store_neighbors(adata: Any, graph: Any, *, key_added: str | None = None) -> None:
    """Put a graph from `proximity(..., k=)` where `scanpy.pp.neighbors` would put its own.

    Distances are 1 less the proximity. With `key_added`, give scanpy that as `neighbors_key`.
    """
    if not sp.issparse(graph) or graph.shape != (adata.n_obs, adata.n_obs):
        raise ValueError(
            f"graph must be sparse, as from proximity(..., k=), with a row and a column for each "
            f"of the {adata.n_obs:,} cells."
        )
    prefix = "" if key_added is None else f"{key_added}_"
    connectivities = sp.csr_matrix(graph, dtype=np.float32, copy=True)
    distances = connectivities.copy()
    distances.data = np.maximum(1 - distances.data, 1e-6)  # a zero would read as no edge
    adata.obsp[f"{prefix}connectivities"] = connectivities
    adata.obsp[f"{prefix}distances"] = distances
    n_neighbors = int(np.median(np.diff(distances.indptr)))
    adata.uns[key_added or "neighbors"] = {
        "connectivities_key": f"{prefix}connectivities",
        "distances_key": f"{prefix}distances",
        "params": {"method": "gpuforest", "n_neighbors": n_neighbors, "use_rep": "X"},
    }


def mislabel_scores(
    model: TreeModel, X: Any, y: Any, *, sample_weight: Any = None, held_out: bool = False
) -> pd.DataFrame:
    """For each row its `label`, a `score` of doubt from 0 to 1, and the `suggested` label.

    The score is the share of the row's proximity that goes to rows of other labels. Each tree
    shares one unit among the others in the row's leaf, so that large classes gain nothing by their
    large leaves. No tree judges a row that it drew, since it has learned that label, right or
    wrong. X, y and `sample_weight` are those of the fit, unless the rows are `held_out`.
    """
    require_classifier(model, "mislabel_scores")
    sample = Sample.of(model, X, y, sample_weight, held_out)
    truth, included = sample.truth, sample.included
    leaves = prediction.apply(model._predictor(sample.matrix), model.forest_, sample.matrix)
    by_class = np.zeros((len(truth), len(model.classes_)))
    for tree, n_nodes in enumerate(np.diff(model.forest_.start)):
        leaf, rows = leaves[:, tree].copy(), sample.unseen_by(tree)
        members = np.ones(included.sum()), (leaf[included], truth[included])
        mates = sp.csr_array(members, shape=(n_nodes, by_class.shape[1]))[leaf[rows]].toarray()
        mates[np.arange(len(rows)), truth[rows]] -= 1
        by_class[rows] += mates / np.maximum(mates.sum(axis=1, keepdims=True), 1)

    total, own = by_class.sum(axis=1), by_class[np.arange(len(truth)), truth]
    suggested = np.where(own == by_class.max(axis=1), truth, by_class.argmax(axis=1))
    columns = {
        "label": pd.Categorical.from_codes(truth, model.classes_),
        "score": 1 - own / np.where(total > 0, total, np.nan),
        "suggested": pd.Categorical.from_codes(np.where(total > 0, suggested, -1), model.classes_),
    }
    return pd.DataFrame(columns, sample.index)


def _leaves(model: TreeModel, matrix: Matrix, unseen: np.ndarray | None) -> meetings.Leaves:
    of_row = np.ascontiguousarray(prediction.apply(model._predictor(matrix), model.forest_, matrix))
    if unseen is not None:
        of_row[~unseen] = -1
    return meetings.Leaves.of(of_row, model.forest_.start)


def _nearest(model: TreeModel, leaves: meetings.Leaves, k: int) -> sp.csr_array:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be a whole number of at least 1, not {k!r}.")
    size = len(leaves.of_row)
    nearest, shares = np.zeros((size, min(k, size)), np.int32), np.zeros((size, min(k, size)))
    _for_all_rows(model, meetings.find_nearest, leaves, nearest, shares)
    found = shares > 0
    rows = np.arange(size, dtype=np.int32).repeat(found.sum(axis=1))
    return sp.csr_array((shares[found], (rows, nearest[found])), shape=(size, size))


def _for_all_rows(
    model: TreeModel, loop: Callable[..., None], leaves: meetings.Leaves, *results: np.ndarray
) -> None:
    order = np.argsort(leaves.of_row[:, 0])  # rows that are alike find each other in the cache

    def run(first: int) -> None:
        loop(
            leaves, order[first : first + _ROWS], meetings.Tally.of(*leaves.of_row.shape), *results
        )

    for _ in backends.host(model.n_jobs).threads.map(run, range(0, len(order), _ROWS)):
        pass
