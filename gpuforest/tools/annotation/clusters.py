"""Steps after annotation that look at cells together, and so are never taken unasked."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.labels import UNASSIGNED, obs_column
from gpuforest.data.matrix import log_normalise
from gpuforest.tools.annotation.inputs.reading import Reading
from gpuforest.tools.annotation.parameters import documented
from gpuforest.tools.annotation.results import add_column, annotated_counts, annotation_info

if TYPE_CHECKING:
    from anndata import AnnData

FEWEST_CELLS = 20
MOST_COMPARED = 2_000  # assigned cells that the clusters are compared with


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
    resolution: float = 0.3,
    n_genes: int = 10,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    random_state: int = 0,
) -> pd.DataFrame:
    """Cluster the unassigned cells with scanpy's Leiden, to find types that the reference lacks.

    Writes obs["gpuforest_cluster"], which is missing for the other cells. With under 20 unassigned
    cells there are no clusters. The matrix is read as it was for the annotation, unless an option
    here says otherwise.

    Parameters
    ----------
    adata
        Cells that `annotate` has labelled.
    {key}
    resolution
        Leiden's. A higher one gives more clusters.
    n_genes
        How many markers to list for each cluster.
    {layer} {use_raw} {gene_symbols} {scale} {random_state}

    Returns
    -------
    DataFrame
        Each cluster's best markers, by a Wilcoxon test against the other clusters and the cells
        that have a label.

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

    annotation_info(adata, key)
    unassigned = (adata.obs[f"{key}_label"] == UNASSIGNED).to_numpy()
    cluster = np.full(adata.n_obs, None, object)
    columns = {"group": "cluster", "names": "gene", "scores": "score"}
    columns |= {"logfoldchanges": "log2_fold_change", "pvals_adj": "adjusted_p"}
    table = pd.DataFrame(columns=list(columns))

    if unassigned.sum() >= FEWEST_CELLS:
        rng = np.random.default_rng(random_state)
        chosen = unassigned.copy()
        chosen[rng.permutation(np.flatnonzero(~unassigned))[:MOST_COMPARED]] = True
        expression = annotated_counts(adata, key, Reading(layer, use_raw, gene_symbols, scale))
        values = sp.csr_matrix(log_normalise(expression.cells(chosen)))
        cells = sc.AnnData(values, var=pd.DataFrame(index=expression.genes))
        cluster[unassigned] = _leiden(cells[unassigned[chosen]].copy(), resolution, random_state)

        cells.obs["cluster"] = (
            pd.Series(cluster[chosen]).fillna("assigned").astype("category").array
        )
        sizes = pd.Series(cluster).value_counts()
        if groups := [name for name, size in sizes.items() if 1 < size < cells.n_obs]:
            sc.tl.rank_genes_groups(
                cells, "cluster", groups=groups, method="wilcoxon", n_genes=n_genes
            )
            table = pd.concat(sc.get.rank_genes_groups_df(cells, g).assign(group=g) for g in groups)

    add_column(adata, key, "cluster", pd.Categorical(cluster))
    return table[list(columns)].rename(columns=columns).reset_index(drop=True)


def _leiden(cells: "AnnData", resolution: float, random_state: int) -> np.ndarray:
    import scanpy as sc

    if cells.X.nnz == 0 or cells.n_vars < 3:
        return np.full(cells.n_obs, "0", object)
    sc.pp.highly_variable_genes(cells, n_top_genes=min(2_000, cells.n_vars), subset=True)
    sc.pp.pca(cells, n_comps=min(30, min(cells.shape) - 1), random_state=random_state)
    # The default method would spend a minute compiling UMAP.
    sc.pp.neighbors(cells, use_rep="X_pca", method="gauss", random_state=random_state)
    sc.tl.leiden(cells, resolution, flavor="igraph", n_iterations=2, random_state=random_state)
    return cells.obs["leiden"].to_numpy(object)
