"""Steps after annotation that give clusters of cells a label, or list their markers."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.labels import UNASSIGNED, obs_column, rank_within_type
from gpuforest.data.matrix import GeneMatrix, log_normalise
from gpuforest.engine.sklearn_private import validate_parameter_constraints
from gpuforest.tools.annotation.cells import CellReader
from gpuforest.tools.annotation.hardware import AlgebraThreads, processor_for
from gpuforest.tools.annotation.inputs.options import MatrixOptions
from gpuforest.tools.annotation.parameters import documented
from gpuforest.tools.annotation.populations.labels import REPORTED_CHANGE
from gpuforest.tools.annotation.populations.metacells import find_metacells, sampled_cells
from gpuforest.tools.annotation.populations.pseudobulks import Pseudobulks, join_alike
from gpuforest.tools.annotation.results import add_column, annotated_counts, annotation_info
from gpuforest.tools.arguments import CONSTRAINTS, as_seed

if TYPE_CHECKING:
    from anndata import AnnData

MIN_CELLS = 5  # in a cluster whose markers are listed
MAX_COMPARED = 2_000  # cells of each cluster, and cells that have a label
RESOLUTION = 0.3


@documented
def smooth_labels(adata: "AnnData", by: str, *, key: str = "gpuforest") -> None:
    """Give all cells of a cluster its commonest label, in obs["gpuforest_majority"].

    A tie goes to the label with the higher total score. A cell in no cluster keeps its own label.

    Parameters
    ----------
    adata
        Cells that `annotate` has labelled.
    by
        The column of obs with their clusters.
    {key}

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> query = cells[1::2].copy()
    >>> gpuforest.annotate(query, reference=cells[::2], labels="bulk_labels")
    >>> gpuforest.smooth_labels(query, "louvain")
    >>> query.obs["gpuforest_majority"].iloc[0]
    'CD14+ Monocyte'
    """
    annotation_info(adata, key)
    cluster, _ = pd.factorize(obs_column(adata, by))
    label = pd.Categorical(adata.obs[f"{key}_label"])
    cells = pd.DataFrame(
        {"cluster": cluster, "label": label.codes, "score": adata.obs[f"{key}_score"].to_numpy()}
    )
    tally = cells.groupby(["cluster", "label"], as_index=False)["score"].agg(["size", "sum"])
    winner = tally.sort_values(["size", "sum"]).groupby("cluster")["label"].last()
    codes = np.where(cluster >= 0, winner[cluster], label.codes)
    majority = pd.Categorical.from_codes(codes, label.categories)
    add_column(adata, key, "majority", majority.remove_unused_categories())


@documented
def cluster_unassigned(
    adata: "AnnData",
    *,
    key: str = "gpuforest",
    resolution: float = RESOLUTION,
    n_genes: int = 10,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    random_state: int | None = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
) -> pd.DataFrame:
    """Give each unassigned cell its population as a cluster, and list the clusters' markers.

    Writes obs["gpuforest_cluster"], which is missing for the other cells. A cluster needs five
    unassigned cells. The matrix is read as it was for the annotation, unless an option here says
    otherwise.

    Parameters
    ----------
    adata
        Cells that `annotate` has labelled.
    {key}
    resolution
        For an annotation without populations, whose unassigned cells are then grouped here in the
        same way. A higher one gives more clusters.
    n_genes
        How many markers to list for each cluster.
    {layer} {use_raw} {gene_symbols} {scale} {random_state} {backend} {n_jobs}

    Returns
    -------
    DataFrame
        Each cluster's best markers, by a Wilcoxon test against the other clusters and the cells
        that have a label. The same cells made the clusters, so `adjusted_p` only ranks genes.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> no_b_cells = cells[cells.obs["bulk_labels"] != "CD19+ B"]
    >>> gpuforest.annotate(cells, reference=no_b_cells, labels="bulk_labels")
    >>> "CD79A" in set(gpuforest.cluster_unassigned(cells)["gene"])
    True
    """
    import scanpy as sc

    validate_parameter_constraints(CONSTRAINTS, locals(), "cluster_unassigned")
    info, seed = annotation_info(adata, key), as_seed(random_state)
    unassigned = (obs_column(adata, f"{key}_label") == UNASSIGNED).to_numpy()
    columns = {"group": "cluster", "names": "gene", "scores": "score"}
    columns |= {"logfoldchanges": "log2_fold_change", "pvals_adj": "adjusted_p"}
    cluster = pd.Series(None, range(adata.n_obs), object)
    table = pd.DataFrame(columns=list(columns))
    if unassigned.sum() >= MIN_CELLS:
        reading = MatrixOptions(layer, use_raw, gene_symbols, scale)
        expression = annotated_counts(adata, key, reading)
        if "populations" in info:
            found = obs_column(adata, f"{key}_population").to_numpy(object)
        else:
            found = _grouped(expression, unassigned, resolution, seed, backend, n_jobs)
        cluster = pd.Series(found, dtype=object).where(unassigned)
        cluster = cluster.where(cluster.map(cluster.value_counts()) >= MIN_CELLS)

    if (compared := cluster.fillna("others")).nunique() > 1:
        rank = rank_within_type(pd.factorize(compared)[0], np.random.default_rng(seed))
        values = sp.csr_matrix(log_normalise(expression.cells(chosen := rank < MAX_COMPARED)))
        cells = sc.AnnData(values, var=pd.DataFrame(index=expression.genes))
        cells.obs["cluster"] = pd.Categorical(compared[chosen])
        groups = list(cluster.value_counts().index)
        sc.tl.rank_genes_groups(cells, "cluster", groups=groups, method="wilcoxon", n_genes=n_genes)
        table = pd.concat(sc.get.rank_genes_groups_df(cells, g).assign(group=g) for g in groups)

    add_column(adata, key, "cluster", pd.Categorical(cluster))
    return table[list(columns)].rename(columns=columns).reset_index(drop=True)


def _grouped(
    matrix: GeneMatrix,
    chosen: np.ndarray,
    resolution: float,
    seed: int,
    backend: str,
    n_jobs: int | None,
) -> np.ndarray:
    """For each cell, the number of its group as text. It is None for a cell that is in none."""
    with processor_for(int(chosen.sum()), backend, n_jobs) as processor, AlgebraThreads(1):
        reader = CellReader(processor, matrix, matrix.genes)
        prints = np.zeros(len(chosen), np.int64)
        for rows, cells in reader.blocks(chosen):
            prints[rows] = cells.fingerprints()
        if not (chosen := prints != 0).any():
            return np.full(len(chosen), None)
        metacells = find_metacells(
            reader, sampled_cells(prints, 0 * prints, chosen), chosen, seed, 0
        )
    bulks = Pseudobulks.of(metacells.sample, metacells.of_sample, len(metacells.points))
    bulks, _ = bulks.on_abundant_genes(bulks.shares)
    change = REPORTED_CHANGE * RESOLUTION / resolution
    joined = join_alike(bulks, metacells.points, np.zeros(len(metacells.points)), change)
    return np.array([*map(str, joined), None], object)[metacells.of_cell]
