"""How alike a forest finds two rows, and the rows whose neighbours doubt their label."""

from collections.abc import Callable
from contextlib import closing
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.engine import backends
from gpuforest.engine.description import Description
from gpuforest.engine.matrices import n_rows
from gpuforest.inspection import cell_types, names, shared_leaves
from gpuforest.inspection.docstrings import documented
from gpuforest.inspection.labelled import LabelledRows
from gpuforest.inspection.models import Model, describe, require_classifier
from gpuforest_kernels.host import free_host_bytes
from gpuforest_kernels.tables import Matrix

_N_ROWS_PER_TASK = 512


@documented
def proximity(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    k: int | None = None,
    out_of_bag: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
) -> Any:
    """Measure how alike a model finds two rows: the share of trees in which they share a leaf.

    Parameters
    ----------
    {model} {X}
    y
        With `out_of_bag`, the classes or targets of the fit.
    k
        If given, keep for each row only the k rows that are most like it, or all that ever share a
        leaf with it if those are fewer.
    out_of_bag
        Whether a pair counts only in the trees that drew neither row, like `oob.prox` in R. X, y
        and `sample_weight` must then be those of the fit.
    {sample_weight} {groups}

    Returns
    -------
    ndarray or sparse matrix of shape (rows, rows)
        With `k`, it is sparse and symmetric, has no diagonal, and suits `store_neighbors`.

    Examples
    --------
    >>> import gpuforest
    >>> model = gpuforest.ExtraTreesClassifier(5).fit([[0], [1]], ["B", "T"])
    >>> gpuforest.proximity(model, [[0], [0], [1]])
    array([[1., 1., 0.],
           [1., 1., 0.],
           [0., 0., 1.]])
    """
    model = describe(model)
    if out_of_bag:
        sample = LabelledRows.of(model, X, y, sample_weight, groups, held_out=False)
        matrix, unseen = sample.matrix, sample.unseen()
    else:
        matrix, unseen = model.matrix(X), None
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
    _for_all_rows(model, shared_leaves.fill_rows, _leaves(model, matrix, unseen), shares)
    return shares


def store_neighbors(adata: Any, graph: Any, *, key_added: str | None = None) -> None:
    """Put a graph from `proximity(..., k=)` where `scanpy.pp.neighbors` would put its own.

    Parameters
    ----------
    adata
        The cells. This writes the graph to `obsp["connectivities"]`, 1 less the proximity to
        `obsp["distances"]`, and the entry `uns["neighbors"]` that scanpy's tools look for.
    graph
        The sparse proximities of those cells.
    key_added
        If given, the entries are `uns[key_added]`, `obsp[f"{key_added}_connectivities"]` and
        `obsp[f"{key_added}_distances"]`. Pass the graph in `obsp` to Leiden as `adjacency`.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced().raw.to_adata()
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(cells, "bulk_labels")
    >>> gpuforest.store_neighbors(cells, gpuforest.proximity(model, cells, k=15), key_added="rf")
    >>> cells.obsp["rf_connectivities"].shape
    (700, 700)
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


@documented
def mislabel_scores(
    model: Model | cell_types.Annotator,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    held_out: bool = False,
) -> pd.DataFrame:
    """Find the rows whose neighbours in a forest have other labels.

    The score is the share of the row's proximity that goes to rows of other labels. Each tree
    shares one unit among the others in the row's leaf, so that large classes gain nothing by their
    large leaves. No tree scores a row that it drew, since it has learned that row's label.

    With a `CellTypeModel`, the score is the probability of all types but the cell's own. Unless the
    cells are `held_out`, the model is trained again for that, without each of five folds in turn.

    Parameters
    ----------
    model
        A fitted classifier or a `CellTypeModel`.
    {X} {y} {sample_weight} {groups} {held_out}

    Returns
    -------
    DataFrame
        For each row its `label`, a `score` of doubt from 0 to 1, and the `suggested` label. The
        last two are missing for a row that no tree could score.

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> y[7] = 2  # a wrong label
    >>> model = gpuforest.RandomForestClassifier(random_state=0).fit(X, y)
    >>> doubt = gpuforest.mislabel_scores(model, X, y).loc[7]
    >>> print(doubt["score"] > 0.9, int(doubt["suggested"]))
    True 0
    """
    if isinstance(model, cell_types.Annotator):
        return cell_types.mislabel_scores(model, X, y, sample_weight, groups, held_out)
    model = require_classifier(model, "mislabel_scores")
    sample = LabelledRows.of(model, X, y, sample_weight, groups, held_out)
    truth, included = sample.truth, sample.included
    leaves, classes = model.leaves(sample.matrix), names.outputs(model).rename(None)
    by_class = np.zeros((len(truth), len(classes)))
    for tree, n_nodes in enumerate(np.diff(model.forest.start)):
        leaf, rows = leaves[:, tree].copy(), sample.unseen_by(tree)
        members = np.ones(included.sum()), (leaf[included], truth[included])
        neighbours = sp.csr_array(members, shape=(n_nodes, by_class.shape[1]))[leaf[rows]].toarray()
        # Neither a row, nor its copies, nor the rest of its group vouch for its label.
        own = pd.factorize(sample.units[rows] * n_nodes + leaf[rows])[0]
        of_unit = sp.csr_array((np.ones(len(rows)), (own, truth[rows])), shape=neighbours.shape)
        neighbours -= of_unit[own].toarray()
        by_class[rows] += neighbours / np.maximum(neighbours.sum(axis=1, keepdims=True), 1)

    total, own = by_class.sum(axis=1), by_class[np.arange(len(truth)), truth]
    suggested = np.where(own == by_class.max(axis=1), truth, by_class.argmax(axis=1))
    columns = {
        "label": pd.Categorical.from_codes(truth, classes),
        "score": 1 - own / np.where(total > 0, total, np.nan),
        "suggested": pd.Categorical.from_codes(np.where(total > 0, suggested, -1), classes),
    }
    return pd.DataFrame(columns, sample.index)


def _leaves(
    model: Description, matrix: Matrix, unseen: np.ndarray | None
) -> shared_leaves.LeafMembers:
    of_row = np.ascontiguousarray(model.leaves(matrix))
    if unseen is not None:
        of_row[~unseen] = -1
    return shared_leaves.LeafMembers.of(of_row, model.forest.start)


def _nearest(model: Description, leaves: shared_leaves.LeafMembers, k: int) -> sp.csr_array:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be a whole number of at least 1, not {k!r}.")
    size = len(leaves.of_row)
    nearest, shares = np.zeros((size, min(k, size)), np.int32), np.zeros((size, min(k, size)))
    _for_all_rows(model, shared_leaves.find_nearest, leaves, nearest, shares)
    found = shares > 0
    rows = np.arange(size, dtype=np.int32).repeat(found.sum(axis=1))
    return sp.csr_array((shares[found], (rows, nearest[found])), shape=(size, size))


def _for_all_rows(
    model: Description,
    loop: Callable[..., None],
    leaves: shared_leaves.LeafMembers,
    *results: np.ndarray,
) -> None:
    order = np.argsort(leaves.of_row[:, 0])  # rows that are alike find each other in the cache

    def run(first: int) -> None:
        tally = shared_leaves.Tally.of(*leaves.of_row.shape)
        loop(leaves, order[first : first + _N_ROWS_PER_TASK], tally, *results)

    with closing(backends.host(model.n_jobs).threads) as threads:
        if len(order) <= _N_ROWS_PER_TASK:
            return run(0)
        for _ in threads.map(run, range(0, len(order), _N_ROWS_PER_TASK)):
            pass
