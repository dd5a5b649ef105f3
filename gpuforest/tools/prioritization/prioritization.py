"""`prioritize_cell_types`: from cells in several conditions to a ranking of their types."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from gpuforest.data.choice import require_anndata
from gpuforest.data.expression import study_counts
from gpuforest.data.groups import groups_of, numbers_of
from gpuforest.data.matrix import log_normalise
from gpuforest.docstrings import shared_parameters
from gpuforest.engine import backends, costs
from gpuforest.engine.plan import ANY_DEPTH
from gpuforest.engine.sklearn_private import validate_parameter_constraints
from gpuforest.io.names import examples
from gpuforest.tools.arguments import CONSTRAINTS, as_seed, at_least
from gpuforest.tools.many_forests import ForestRunner, runner_for, seed_of
from gpuforest.tools.prioritization.cells import CellsOfType, scorable_types
from gpuforest.tools.prioritization.depth import at_equal_depth
from gpuforest.tools.prioritization.genes import leading_genes, variable_genes
from gpuforest.tools.prioritization.permutations import Resampling, permutation_test
from gpuforest.tools.prioritization.validation import (
    N_GENES_PER_SPLIT,
    FoldForests,
    score_subsamples,
)

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client

_CONSTRAINTS = CONSTRAINTS | {
    "n_estimators": [at_least(1)],
    "n_permutations": [at_least(0)],
    "n_genes": [at_least(0)],
    "n_subsamples": [at_least(2)],
    "subsample_size": [at_least(3)],
    "n_folds": [at_least(2)],
}


@shared_parameters()
def prioritize_cell_types(
    adata: "AnnData",
    groupby: str,
    condition: str,
    *,
    sample_key: str | None = None,
    conditions: Iterable[Any] | None = None,
    cell_types: Iterable[Any] | None = None,
    n_permutations: int = 0,
    n_genes: int = 10,
    n_subsamples: int = 50,
    subsample_size: int = 20,
    n_folds: int = 3,
    n_estimators: int = 100,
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
    """Rank cell types by how strongly they respond to a condition, as Augur does.

    In each type, forests try to tell the conditions apart. They all get equally few cells, so a
    common type has no advantage over a rare one.

    Parameters
    ----------
    adata
        Cells by genes, in memory or backed. Within each type, the conditions are thinned to
        equal depths, and then become log1p of counts per 10,000.
    groupby
        The column of `obs` with the cell types.
    condition
        The column of `obs` with two or more conditions.
    sample_key
        The column of `obs` with the donors or animals. Folds then hold out whole samples, so that
        differences between those are not taken for a response. A sample may be in one condition
        or in several. Each condition needs at least two.
    conditions
        The conditions to compare, by default all.
    cell_types
        The types to score, by default all. A type's score does not depend on the others.
    n_permutations
        How often the conditions are shuffled for a p-value, or 0 for none. With `sample_key`,
        whole samples are relabelled. Each takes a fifth of the time of a run without any.
    n_genes
        How many genes to list for each type.
    n_subsamples
        How often cells are drawn from each type, with a random half of the genes.
    subsample_size
        The cells of each condition in a draw. A type with fewer is left out, with a warning.
    n_folds
        Of each draw's cross-validation. A type with fewer samples in a condition gets fewer.
    n_estimators
        The trees in each forest.
    {layer} {use_raw} {gene_symbols} {scale} {backend} {n_jobs} {client} {random_state} {verbose}

    Returns
    -------
    DataFrame
        A row for each `cell_type`, the most responsive first. `auc` is the mean held-out ROC AUC,
        from 0.5 for no response to 1, and `auc_std` is its standard deviation between draws.
        `n_cells` counts the type's cells, and `n_samples` its samples if there are any.
        Permutations add `auc_shuffled`, `p_value` and Benjamini and Hochberg's `p_adjusted`.
        `genes`, `importances` and `highest_in` are lists: the genes that the forests relied on
        most, their shares of all importance, and the condition in which each is highest.

    Examples
    --------
    >>> import gpuforest
    >>> import scanpy as sc
    >>> cells = sc.datasets.pbmc68k_reduced()
    >>> ranking = gpuforest.prioritize_cell_types(
    ...     cells, "bulk_labels", "phase", conditions=["G1", "S"], cell_types=["Dendritic"]
    ... )
    >>> ranking[["cell_type", "auc"]].round(1)
       cell_type  auc
    0  Dendritic  0.5
    """
    validate_parameter_constraints(_CONSTRAINTS, locals(), "prioritize_cell_types")
    require_anndata(adata, "data")
    random_state = as_seed(random_state)
    columns = [groupby, condition, *([] if sample_key is None else [sample_key])]
    types = groups_of(adata, groupby, "cell types")
    arms = groups_of(adata, condition, "conditions", are_types=False)
    samples = None if sample_key is None else groups_of(adata, sample_key, "samples", False)
    if len(set(columns)) < len(columns):
        raise ValueError(
            f"Types, conditions and samples each need a column of their own: {columns}."
        )
    types = types.set_categories(types.categories[numbers_of(types, cell_types, groupby)])
    arms = arms.set_categories(arms.categories[numbers_of(arms, conditions, condition)])
    if len(arms.categories) < 2:
        raise ValueError(
            f"Two conditions or more are needed; obs[{condition!r}] gives {list(arms.categories)}."
        )
    n_threads = backends.n_threads(n_jobs)
    batches = [arms] if samples is None else [arms, samples]
    counts = study_counts(adata, layer, use_raw, gene_symbols, scale, batches, n_threads)
    original = counts.surveyed.original
    found = scorable_types(types, arms, samples, original, subsample_size, random_state, n_threads)
    is_read = np.zeros(adata.n_obs, bool)
    is_read[np.concatenate([each.cells for each in found])] = True
    values, row_of_cell = counts.cells(is_read, verbose=verbose), np.cumsum(is_read) - 1

    resampling = Resampling(n_subsamples, subsample_size, n_folds, n_permutations)
    design = FoldForests(n_estimators, len(arms.categories))
    n_trees = n_estimators * sum(resampling.n_forests(each.study) for each in found)
    n_cells = subsample_size * design.n_columns
    load = costs.of_growing(0, n_cells, 0.1, N_GENES_PER_SPLIT, ANY_DEPTH, n_trees)

    def row_of(forests: ForestRunner, of_type: CellsOfType) -> dict[str, Any]:
        name, cells, study, n_all = of_type
        rng = np.random.default_rng(seed_of(random_state, name))
        own = log_normalise(at_equal_depth(values[row_of_cell[cells]], study.conditions, rng))
        genes = variable_genes(own)
        if not len(genes):
            raise ValueError(f"No gene varies between the cells of the type {name!r}.")
        own = own[:, genes]
        draws = study.draws(n_subsamples, subsample_size, resampling.folds_for(study), rng)
        aucs, importances = score_subsamples(forests, design, own, draws, rng)
        row = {"cell_type": name, "auc": aucs.mean(), "auc_std": aucs.std(ddof=1), "n_cells": n_all}
        if samples is not None:
            row["n_samples"] = len(np.unique(study.unit_samples))
        if n_permutations:
            row |= permutation_test(forests, design, own, study, resampling, aucs.mean(), rng)
        names = counts.genes[genes], study.conditions, arms.categories
        return row | leading_genes(importances, n_genes, own, *names)

    task = "Comparing conditions"
    with runner_for(load, n_trees, task, backend, n_jobs, client, verbose) as runner:
        return _ranked(pd.DataFrame(runner.map(row_of, found)))


def _ranked(table: pd.DataFrame) -> pd.DataFrame:
    if "p_value" in table:
        table["p_adjusted"] = false_discovery_control(table["p_value"])
        if len(some := table["cell_type"][table.pop("lowest_p") > 0.05]):
            warnings.warn(
                f"In {len(some):,} of {len(table):,} cell types, such as {examples(some)}, the "
                "samples can be relabelled in so few ways that no response could reach p < 0.05.",
                stacklevel=3,
            )
    return table.sort_values("auc", ascending=False, kind="stable", ignore_index=True)
