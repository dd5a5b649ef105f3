"""Loom files, as loompy, pySCENIC, velocyto and Seurat write them: dense, genes by cells."""

import html
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from gpuforest import budget
from gpuforest.io.fields import sparse_of

_GENE_NAMES = "gene", "genes", "var_names", "gene_names", "gene_name", "accession"
_CELL_NAMES = "cellid", "obs_names", "cell_names", "cell_id", "cell", "barcode"


def read_loom(file: Any) -> AnnData:
    """The matrix and its layers come into memory, as sparse ones."""
    n_genes, n_cells = file["matrix"].shape
    obs, obsm = _attributes(file["col_attrs"], n_cells, _CELL_NAMES)
    var, varm = _attributes(file["row_attrs"], n_genes, _GENE_NAMES)
    layers = {name: _cells_by_genes(layer) for name, layer in file.get("layers", {}).items()}
    return AnnData(_cells_by_genes(file["matrix"]), obs, var, obsm=obsm, varm=varm, layers=layers)


def _cells_by_genes(dataset: Any) -> sp.csr_matrix:
    n_genes, n_cells = dataset.shape
    blocks = (dataset[:, cells].astype(np.float32) for cells in budget.slices(n_cells, n_genes))
    return sp.vstack([sparse_of(block).T.tocsr() for block in blocks], format="csr")


def _attributes(
    group: Any, length: int, titles: tuple[str, ...]
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """A table of the 1-D attributes, indexed by the first of `titles` there is, and the 2-D."""
    columns: dict[str, Any] = {}
    matrices: dict[str, Any] = {}
    for name, dataset in group.items():
        if dataset.ndim == 1 and dataset.dtype.kind in "OS":  # old files escape what is not ASCII
            columns[name] = [html.unescape(text) for text in dataset.asstr("utf-8")[...]]
        elif dataset.dtype.kind in "biuf":
            (columns if dataset.ndim == 1 else matrices)[name] = dataset[...]
    frame = pd.DataFrame(columns, index=range(length))
    found = [name for title in titles for name in columns if name.lower() == title]
    frame = frame.set_index(found[0]).rename_axis(None) if found else frame
    return frame.set_axis(frame.index.astype(str)), matrices
