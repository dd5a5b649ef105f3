"""`infer_network`: from expression to a ranked list of edges."""

import hashlib
import json
import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from importlib.metadata import version
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils._param_validation import Interval, validate_parameter_constraints

from gpuforest.data.choice import as_written
from gpuforest.distributed import growing_on
from gpuforest.engine.matrices import as_source
from gpuforest.engine.sampling import RowOrder
from gpuforest.engine.summaries import summarize_forests
from gpuforest.engine.training import training_on
from gpuforest.estimators.base import TreeModel, training_backend
from gpuforest.estimators.parameters import SPREADABLE
from gpuforest.files import StrPath
from gpuforest.io.names import examples
from gpuforest.limits import MAX_ROWS, at_most
from gpuforest.progress import progress
from gpuforest.tools.network.checkpoint import Checkpoint
from gpuforest.tools.network.columns import each_gene, find, survey
from gpuforest.tools.network.forests import Genie3, Settings, Target
from gpuforest_kernels.host import free_host_bytes

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client

_EDGE_BYTES = 64  # at the peak, while the result is sorted
_CONSTRAINTS = {
    **TreeModel._parameter_constraints,
    **SPREADABLE,
    "random_state": [Interval(Integral, 0, None, closed="left")],
}


def infer_network(
    data: "AnnData | pd.DataFrame",
    regulators: Iterable[str] | None = None,
    targets: Iterable[str] | None = None,
    n_estimators: int = 1000,
    random_state: int = 0,
    *,
    max_features: int | float | str | None = "sqrt",
    min_samples_leaf: int | float = 1,
    max_bins: int = 64,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    backend: str = "auto",
    n_jobs: int | None = -1,
    client: "Client | str | None" = None,
    checkpoint: StrPath | None = None,
    verbose: int = 1,
) -> pd.DataFrame:
    """Rank the regulators of each gene by how well they predict it, as GENIE3 does.

    Parameters
    ----------
    data
        Cells by genes: an AnnData, which may be backed, or a DataFrame with a column a gene.
    regulators, targets
        Gene names. The default is all genes. A gene never predicts itself.
    n_estimators, max_features, min_samples_leaf, max_bins
        Of each target's forest, as in `RandomForestRegressor`.
    layer, use_raw, gene_symbols
        Use a layer or raw and not X; take the names from this column of var.
    client
        A Dask client, or a scheduler's address, whose workers share the targets.
    checkpoint
        A file that keeps each finished target. A later call with the same data and settings
        resumes from it.

    Returns
    -------
    The columns TF, target and importance, strongest first. A target's importances sum to 1, and
    those of zero are left out.
    """
    settings = Settings(n_estimators, max_features, min_samples_leaf, max_bins, random_state)
    others = {"backend": backend, "n_jobs": n_jobs, "verbose": verbose}
    validate_parameter_constraints(_CONSTRAINTS, settings._asdict() | others, "infer_network")
    matrix = as_written(data, layer, use_raw, gene_symbols)
    at_most(MAX_ROWS, matrix.n_cells, "cells")
    if matrix.n_cells < 2:
        raise ValueError(f"A network needs at least 2 cells, and the data has {matrix.n_cells}.")
    tfs, genes = find(matrix, regulators, "regulators"), find(matrix, targets, "targets")
    if (needed := _EDGE_BYTES * len(tfs) * len(genes)) > (free := free_host_bytes()):
        raise MemoryError(
            f"{len(tfs):,} regulators of {len(genes):,} targets need about {needed:,} bytes for "
            f"the result, and {free:,} are free. Give a list of regulators, or fewer targets."
        )

    with nullcontext() if client is None else growing_on(client):
        seen = survey(matrix, tfs.union(genes))
        genes = _predictable(genes, tfs, seen.varies)
        table, n_done, saved = np.zeros((len(genes), len(tfs))), 0, None
        if checkpoint is not None:
            saved = Checkpoint(checkpoint, _describe(seen.digest, tfs, genes, settings), len(tfs))
            n_done = saved.read_into(table)

        if len(left := genes[n_done:]):
            features, order = (
                as_source(matrix.features(tfs)),
                RowOrder(np.ones(matrix.n_cells, bool)),
            )
            design = Genie3(settings, len(tfs))
            chosen = training_backend.get()(backend, n_jobs, design.job(features, len(left)))
            work = map(Target, left, each_gene(matrix, seen.n_values[left]), tfs.get_indexer(left))
            task = f"Resuming after {n_done:,} of" if n_done else "Growing forests for"
            n_trees = len(left) * n_estimators
            with (
                training_on(chosen, features, order, max_bins, n_jobs=n_jobs) as trainer,
                progress(n_trees, f"{task} {len(genes):,} targets", "tree", verbose) as bar,
            ):
                bar.mininterval, bar.smoothing = 1, 0  # a run may take days, and go to a log
                rows = summarize_forests(trainer, design, work, len(left), bar.update)
                for number, row in enumerate(rows, n_done):
                    table[number] = row
                    if saved is not None:
                        saved.write(number, row)
    return _edges(table, tfs, genes)


def _predictable(genes: pd.Index, tfs: pd.Index, varies: pd.Series) -> pd.Index:
    """The targets that can have an edge. Those that are regulators come first, to share batches."""
    usable = tfs[varies[tfs]]
    if usable.empty:
        raise ValueError(f"No regulator varies between the cells. They include {examples(tfs)}.")
    can = varies[genes].to_numpy() & (len(usable) > genes.isin(usable))
    if not can.all():
        problem = (
            f"{sum(~can):,} of {len(genes):,} targets, such as {examples(genes[~can])}, can have "
            "no edges: each is the same in all cells, or has no regulator but itself."
        )
        if not can.any():
            raise ValueError(problem)
        warnings.warn(problem, stacklevel=3)
    is_tf = genes.isin(tfs)
    return genes[can & is_tf].append(genes[can & ~is_tf])


def _describe(digest: str, tfs: pd.Index, genes: pd.Index, settings: Settings) -> dict[str, Any]:
    """All that the result depends on. The hardware is no part of that."""

    def hashed(names: pd.Index) -> str:
        return hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()

    return {
        "data": digest,
        "regulators": hashed(tfs),
        "targets": hashed(genes),
        "version of gpuforest": version("gpuforest"),
        **{name: str(value) for name, value in settings._asdict().items()},
    }


def _edges(table: np.ndarray, tfs: pd.Index, genes: pd.Index) -> pd.DataFrame:
    """Ties stand in order of target, and then of regulator."""
    by_name = genes.argsort()
    genes, values = genes[by_name], table[by_name].ravel()
    edges = np.argsort(-values, kind="stable")[: np.count_nonzero(values)]
    if not len(edges):
        raise ValueError("No tree found a split, so there are no edges. Are there too few cells?")
    target, tf = np.divmod(edges, len(tfs))
    return pd.DataFrame({"TF": tfs[tf], "target": genes[target], "importance": values[edges]})
