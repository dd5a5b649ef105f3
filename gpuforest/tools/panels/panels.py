"""`marker_panels`: from clustered cells to NS-Forest's table."""

import math
import warnings
from collections.abc import Iterable
from itertools import product
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.choice import require_anndata
from gpuforest.data.copies import originals
from gpuforest.data.expression import log_values, study_counts
from gpuforest.data.groups import groups_of, numbers_of
from gpuforest.data.labels import rank_within_type
from gpuforest.docstrings import shared_parameters
from gpuforest.engine import backends, costs
from gpuforest.engine.plan import ANY_DEPTH
from gpuforest.engine.sklearn_private import Interval, StrOptions, validate_parameter_constraints
from gpuforest.io.names import examples
from gpuforest.tools.arguments import CONSTRAINTS, as_seed, at_least
from gpuforest.tools.many_forests import ForestRunner, runner_for, seed_of
from gpuforest.tools.panels.candidates import AVERAGES
from gpuforest.tools.panels.ranking import SHORTLIST_LENGTH
from gpuforest.tools.panels.shortlists import N_OTHERS_PER_MEMBER, GeneSelector, Shortlist
from gpuforest.tools.panels.thresholds import Panel, SortedGene, best_panel, f_score

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client

_N_BINARY_GENES = 10
_MAX_HOST_THREADS = 8  # beside the forests. Each holds several arrays as long as all the cells
_NO_FOLD = -1  # no cell is in it, so the search that holds it out has them all
_DENSITY, _N_GENES_PER_SPLIT = 0.3, 8  # usual among candidates, to judge whether a GPU would repay
_FOLD_TREE_SHARE = 0.1  # the size of a fold's forests, as a share of `n_estimators`
_CONSTRAINTS = CONSTRAINTS | {
    "n_estimators": [at_least(1)],
    "beta": [Interval(Real, 0, None, closed="neither")],
    "max_markers": [Interval(Integral, 1, SHORTLIST_LENGTH, closed="both")],
    "average": [StrOptions(set(AVERAGES))],
    "n_folds": [at_least(2)],
    "max_cells": [at_least(10)],
}


@shared_parameters()
def marker_panels(
    adata: "AnnData",
    groupby: str,
    *,
    clusters: Iterable[Any] | None = None,
    beta: float = 0.5,
    max_markers: int = 6,
    average: str = "median",
    n_estimators: int = 1000,
    n_folds: int = 5,
    max_cells: int = 1000,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    backend: str = "auto",
    n_jobs: int | None = -1,
    client: "Client | str | None" = None,
    random_state: int | None = 0,
    verbose: int = 1,
) -> pd.DataFrame:
    """Find the fewest genes that define each cluster, as NS-Forest does.

    A cell matches a panel if it is above the threshold of every marker in it.

    Parameters
    ----------
    adata
        Cells by genes, in memory or backed. Counts are first turned into log1p of counts per
        10,000. Logarithms are used as they are, unless cells were normalised in different ways.
    groupby
        The column of `obs` with the clusters. Cells without a label are left out.
    clusters
        The clusters that need a panel, by default all. Each is still compared with all others.
    beta
        Of the F-score. Below 1, precision counts for more than recall.
    max_markers
        How many genes are tried in every combination, and so the most in a panel.
    average
        How a gene's level in a cluster is taken: "median", or "mean" for shallow and spatial data.
        A cluster in which no gene's median is raised gets means in any case, with a warning.
    n_estimators
        The most trees in a cluster's forest, which stops growing once its choice of genes is
        settled. The forests of the folds have at most a tenth as many.
    n_folds
        For the held-out F-score, the whole search is repeated without each of so many folds.
    max_cells
        Genes are chosen on a sample of at most so many cells of each cluster. Thresholds and
        scores come from all cells.
    {layer} {use_raw} {gene_symbols} {scale} {backend} {n_jobs} {client} {random_state} {verbose}

    Returns
    -------
    DataFrame
        A row for each cluster, with NS-Forest's columns: `clusterName`, `clusterSize`, `f_score`,
        `precision`, `recall`, `TN`, `FP`, `FN`, `TP`, `marker_count`, `NSForest_markers` (the
        panel), `binary_genes` (the ten best candidates) and `onTarget`. Then come `thresholds`,
        one for each marker, `f_score_held_out`, the score to expect on new cells, and
        `f_score_chance`, that of as many cells picked at random.

    Examples
    --------
    >>> import gpuforest
    >>> import scanpy as sc
    >>> cells = sc.datasets.pbmc68k_reduced()
    >>> panels = gpuforest.marker_panels(cells, "bulk_labels", clusters=["CD19+ B"])
    >>> panels.loc[0, "NSForest_markers"]
    ['MS4A1']
    """
    validate_parameter_constraints(_CONSTRAINTS, locals(), "marker_panels")
    require_anndata(adata, "data")
    random_state = as_seed(random_state)
    labels = groups_of(adata, groupby, "clusters")
    names, wanted = labels.categories, numbers_of(labels, clusters, groupby)
    if len(names) < 2:
        raise ValueError(f"At least two clusters are needed; obs[{groupby!r}] has {list(names)}.")
    host = backends.host(min(backends.n_threads(n_jobs), _MAX_HOST_THREADS))
    counts = study_counts(adata, layer, use_raw, gene_symbols, scale, n_threads=host.n_threads)
    expression = log_values(counts)

    # From here on, cells are those with a label. Each fold has its share of every cluster.
    has_label = labels.notna()
    codes = labels.codes[has_label]
    rank = rank_within_type(codes, np.random.default_rng(random_state))
    first_copy = originals(counts.surveyed.original[has_label])  # copies are held out together
    folds, in_sample, is_read = rank[first_copy] % n_folds, rank < max_cells, has_label.copy()
    is_read[has_label] = in_sample
    sample = expression.cells(is_read, verbose=verbose)

    fold_trees = math.ceil(n_estimators * _FOLD_TREE_SHARE)
    trees = {_NO_FOLD: n_estimators} | dict.fromkeys(range(n_folds), fold_trees)
    n_trees = len(wanted) * sum(trees.values())
    n_forest_cells = min(sample.shape[0], (1 + N_OTHERS_PER_MEMBER) * max_cells)
    load = costs.of_growing(0, n_forest_cells, _DENSITY, _N_GENES_PER_SPLIT, ANY_DEPTH, n_trees)

    def selector_without(fold: int) -> GeneSelector:
        kept = np.where(folds == fold, -1, codes)[in_sample]
        members = [np.flatnonzero(kept == cluster) for cluster in range(len(names))]
        return GeneSelector(sample, members, average, max_cells, max_markers)

    def shortlist(forests: ForestRunner, search: tuple[int, int]) -> Shortlist:
        fold, cluster = search
        seed = seed_of(random_state, names[cluster], fold)
        return selectors[fold].shortlist(forests, cluster, trees[fold], seed)

    with backends.releasing(host):
        selectors = dict(zip(trees, host.threads.each(selector_without, trees), strict=True))
    searches = list(product(trees, wanted))
    with runner_for(load, n_trees, "Ranking genes", backend, n_jobs, client, verbose) as runner:
        shortlists = dict(zip(searches, runner.map(shortlist, searches), strict=True))

    # Thresholds and scores come from all cells, of which only the genes to be tried are read.
    tried = np.unique(np.concatenate([own.genes[:max_markers] for own in shortlists.values()]))
    values = sample[:, tried] if in_sample.all() else expression.cells(has_label, tried, verbose)
    values = values.tocsc()

    def row_of(cluster: int) -> dict[str, Any]:
        columns = {
            fold: tried.searchsorted(shortlists[fold, cluster].genes[:max_markers])
            for fold in trees
        }
        is_member = codes == cluster
        panel, held_out = _validated(values, columns, is_member, folds, beta)
        return (
            {"clusterName": names[cluster], "clusterSize": is_member.sum()}
            | _score_columns(panel.passes, is_member, beta)
            | _gene_columns(panel, shortlists[_NO_FOLD, cluster], cluster, expression.genes)
            | held_out
        )

    with backends.releasing(host):
        table = pd.DataFrame(host.threads.each(row_of, wanted))
    _warn(table, [shortlists[_NO_FOLD, own].levels.average != average for own in wanted])
    return table


def _validated(
    values: sp.csc_array,
    columns: dict[int, np.ndarray],
    is_member: np.ndarray,
    folds: np.ndarray,
    beta: float,
) -> tuple[Panel, dict[str, float]]:
    """A cluster's panel, and the F-score if each cell is judged by the panel made without its fold.

    Beside that stands the score of as many cells picked at random.
    `columns` has, for each fold that was held out, the columns of `values` to try.
    """
    genes = {column: SortedGene.of(values, column) for column in set().union(*columns.values())}
    passes = np.zeros(len(folds), bool)

    def panel_without(fold: int) -> Panel:
        return best_panel(
            [genes[column] for column in columns[fold]], is_member, folds != fold, beta
        )

    scores = {"f_score_held_out": np.nan, "f_score_chance": np.nan}
    if (n_members := is_member.sum()) > 1:
        for fold in columns.keys() - {_NO_FOLD}:
            passes |= panel_without(fold).passes & (folds == fold)
        hits = n_members * passes.mean()
        scores["f_score_held_out"] = _score_columns(passes, is_member, beta)["f_score"]
        scores["f_score_chance"] = f_score(hits, passes.sum() - hits, n_members - hits, beta)
    return panel_without(_NO_FOLD), scores


def _score_columns(passes: np.ndarray, is_member: np.ndarray, beta: float) -> dict[str, Any]:
    tn, fp, fn, tp = np.bincount(2 * is_member + passes, minlength=4).tolist()
    return {
        "f_score": f_score(tp, fp, fn, beta),
        "precision": tp / max(tp + fp, 1),
        "recall": tp / (tp + fn),
        **{"TN": tn, "FP": fp, "FN": fn, "TP": tp},
    }


def _gene_columns(
    panel: Panel, shortlist: Shortlist, cluster: int, names: pd.Index
) -> dict[str, Any]:
    markers = shortlist.genes[panel.markers]
    return {
        "marker_count": len(markers),
        "NSForest_markers": list(names[markers]),
        "binary_genes": list(names[shortlist.genes[:_N_BINARY_GENES]]),
        "onTarget": shortlist.levels.on_target(cluster, markers),
        "thresholds": panel.thresholds.tolist(),
    }


def _warn(table: pd.DataFrame, took_means: list[bool]) -> None:
    names, is_empty = table["clusterName"], table["marker_count"] == 0
    if len(some := names[~is_empty & np.array(took_means)]):
        warnings.warn(
            f"In {len(some):,} of {len(names):,} clusters, such as {examples(some)}, no gene has a "
            'raised median, so means were used. For shallow data, pass average="mean" '
            "(--average mean).",
            stacklevel=3,
        )
    if len(some := names[is_empty]):
        warnings.warn(
            f"{len(some):,} of {len(names):,} clusters, such as {examples(some)}, have no panel: "
            "no gene is higher in them than in another cluster.",
            stacklevel=3,
        )
