"""`infer_network`: from expression to a ranked list of edges."""

import hashlib
import json
from collections.abc import Generator, Iterable
from contextlib import closing
from importlib.metadata import version
from itertools import islice
from numbers import Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpuforest.data.expression import network_values
from gpuforest.data.matrix import GeneMatrix
from gpuforest.distributed import growing_on
from gpuforest.docstrings import shared_parameters
from gpuforest.engine.backends import n_threads, training_backend
from gpuforest.engine.matrices import as_source
from gpuforest.engine.sklearn_private import Interval, StrOptions, validate_parameter_constraints
from gpuforest.estimators.parameters import COUNT, SPREADABLE
from gpuforest.estimators.tree_model import TreeModel
from gpuforest.files import StrPath
from gpuforest.io.names import examples
from gpuforest.progress import progress
from gpuforest.tools.arguments import CONSTRAINTS, as_seed, at_least
from gpuforest.tools.network.checkpoint import Checkpoint
from gpuforest.tools.network.genes import (
    GeneSurvey,
    each_target,
    listed_genes,
    predictable,
    survey_genes,
    without_rare,
)
from gpuforest.tools.network.genie3 import Genie3
from gpuforest.tools.network.grnboost2 import GrnBoost2
from gpuforest.tools.network.results import NetworkResults
from gpuforest.tools.network.targets import TargetFit, TreeOptions

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client

Method = GrnBoost2 | Genie3
METHODS: dict[str, type[Method]] = {"grnboost2": GrnBoost2, "genie3": Genie3}

_MIN_CELLS = 30
_CONSTRAINTS = CONSTRAINTS | {
    "max_bins": TreeModel._parameter_constraints["max_bins"],
    "method": [StrOptions(set(METHODS))],
    "min_cells": [at_least(0), None],
    "n_estimators": [COUNT, None],
    "learning_rate": [Interval(Real, 0, 1, closed="right"), None],
    "max_features": SPREADABLE["max_features"],
    "min_samples_leaf": [*SPREADABLE["min_samples_leaf"], None],
}


@shared_parameters(use_raw="Whether to read `.raw`. By default `X` is read, whatever its scale.")
def infer_network(
    data: "AnnData | pd.DataFrame",
    regulators: Iterable[str] | None = None,
    targets: Iterable[str] | None = None,
    n_estimators: int | None = None,
    random_state: int | None = 0,
    *,
    method: str = "grnboost2",
    min_cells: int | None = None,
    return_scores: bool = False,
    learning_rate: float | None = None,
    max_features: int | float | str | None = "auto",
    min_samples_leaf: int | float | None = None,
    max_bins: int = 64,
    normalize: bool = True,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    backend: str = "auto",
    n_jobs: int | None = -1,
    client: "Client | str | None" = None,
    checkpoint: StrPath | None = None,
    verbose: int = 1,
) -> "pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]":
    """Rank the regulators of each gene by how well they predict it: the first step of SCENIC.

    Parameters
    ----------
    data
        Cells by genes: an AnnData, which may be backed, or a DataFrame with a column a gene.
    regulators, targets
        Gene names. The default is all genes. A gene never predicts itself.
    n_estimators
        The trees for each target: by default 60 for GRNBoost2, and 1,000 for GENIE3.
    {random_state}
    method
        "grnboost2" boosts trees of depth 3. "genie3" grows a random forest of full depth, which
        takes far longer.
    min_cells
        Regulators and targets that are seen in fewer cells are left out, and a warning counts
        them. The default is 30, or a tenth of the cells if that is fewer. 0 keeps all genes.
    return_scores
        Whether also to return how well each target is predicted.
    learning_rate
        The share of each tree's prediction that GRNBoost2 takes, by default 0.03.
    max_features
        How many regulators a split chooses among: a number, a share, "sqrt", "log2", or None for
        all. "auto" is "sqrt" for GENIE3. For GRNBoost2 it is a tenth, but at least 30 or half.
    min_samples_leaf
        The fewest cells in a leaf, as a number or a share. The default is 1 for GENIE3. For
        GRNBoost2 it is 20, or a twentieth of the cells if that is fewer.
    max_bins
        The most bins that a regulator's values are divided into, up to 255.
    normalize
        Whether an AnnData's counts become log1p of counts per 10,000, without which every gene
        predicts every other through the depth of a cell. Other values, and those of a DataFrame,
        are used as they are.
    {layer} {use_raw} {gene_symbols} {backend} {n_jobs} {client}
    checkpoint
        A file that keeps each finished target. A later call with the same data and settings
        resumes from it.
    {verbose}

    Returns
    -------
    edges : DataFrame
        The columns `TF`, `target` and `importance`, strongest first, as pySCENIC takes them, and
        `sign`, which is 1 if the target rises with the regulator and -1 if it falls.
        Importances of zero are left out. Under GENIE3, a target's importances sum to 1. Under
        GRNBoost2, their sum is larger the better the target is predicted.
    scores : DataFrame
        Only with `return_scores`. For each `target`, the `n_cells` in which it is seen, and as
        `r2` the share of its variance that is explained in cells that a tree did not draw. That
        is missing for a target that was left out.

    Examples
    --------
    >>> import gpuforest
    >>> import scanpy as sc
    >>> cells = sc.datasets.pbmc68k_reduced().raw.to_adata()
    >>> edges, scores = gpuforest.infer_network(
    ...     cells, ["SPI1", "IRF8", "ID2", "FOS"], ["LYZ", "NKG7"], return_scores=True
    ... )
    >>> edges.loc[0, ["TF", "target"]].tolist()
    ['SPI1', 'LYZ']
    >>> scores["target"].tolist()
    ['LYZ', 'NKG7']
    """
    validate_parameter_constraints(_CONSTRAINTS, locals(), "infer_network")
    options = TreeOptions(
        n_estimators, learning_rate, max_features, min_samples_leaf, max_bins, as_seed(random_state)
    )
    choices = {"method": method, "min_cells": min_cells, **options._asdict()}
    if method == "genie3" and learning_rate is not None:
        raise ValueError('learning_rate is for method="grnboost2". GENIE3 has none.')
    matrix = network_values(data, layer, use_raw, gene_symbols, normalize)
    if matrix.n_cells < 2:
        raise ValueError(f"A network needs at least 2 cells, and the data has {matrix.n_cells}.")
    if min_cells is None:
        min_cells = min(_MIN_CELLS, -(-matrix.n_cells // 10))
    tfs = listed_genes(matrix, regulators, "regulators")
    wanted = listed_genes(matrix, targets, "targets")

    with growing_on(client):
        seen = survey_genes(matrix, tfs.union(wanted), n_threads(n_jobs))
        if not seen.varies[tfs].any():
            raise ValueError(
                f"No regulator varies between the cells. They include {examples(tfs)}."
            )
        tfs = without_rare(tfs, seen, min_cells, "regulators")
        genes = predictable(without_rare(wanted, seen, min_cells, "targets"), tfs, seen)
        work = METHODS[method](options, seen.original, len(tfs))
        results, saved = NetworkResults(tfs, genes, work.max_edges), None
        if checkpoint is not None:
            saved = Checkpoint(checkpoint, _describe(seen.digest, tfs, genes, choices), len(tfs))
            for fit in islice(saved.read(), len(genes)):
                results.add(fit)
        with closing(_fit_the_rest(work, matrix, seen, results, backend, n_jobs, verbose)) as fits:
            for fit in fits if saved is None else saved.written(fits, len(results)):
                results.add(fit)
    edges = results.edges()
    return (edges, results.scores(seen.n_cells[wanted])) if return_scores else edges


def _fit_the_rest(
    work: Method,
    matrix: GeneMatrix,
    seen: GeneSurvey,
    results: NetworkResults,
    backend: str,
    n_jobs: int | None,
    verbose: int,
) -> Generator[TargetFit, None, None]:
    """The targets that `results` still lacks, in order."""
    tfs, n_done = results.regulators, len(results)
    if (left := results.targets[n_done:]).empty:
        return
    features = as_source(matrix.features(tfs, n_threads(n_jobs)), n_jobs)
    chosen = training_backend.get()(backend, n_jobs, work.workload(features, len(left)))
    targets = each_target(matrix, seen.n_values[left], tfs, n_threads(n_jobs))
    task = f"Resuming after {n_done:,} of" if n_done else "Growing trees for"
    title = f"{task} {len(results.targets):,} targets"
    with progress(len(left) * work.n_trees, title, "tree", verbose) as bar:
        bar.mininterval, bar.smoothing = 1, 0  # a run may take days, and go to a log
        yield from work.fits(chosen, features, targets, len(left), n_jobs, bar.update)


def _describe(
    digest: str, tfs: pd.Index, genes: pd.Index, choices: dict[str, Any]
) -> dict[str, str]:
    """All that the result depends on. The hardware is no part of that."""

    def hashed(names: pd.Index) -> str:
        return hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()

    return {
        "data": digest,
        "regulators": hashed(tfs),
        "targets": hashed(genes),
        "version of gpuforest": version("gpuforest"),
        **{name: str(value) for name, value in choices.items()},
    }
