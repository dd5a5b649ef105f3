"""Folders with a Matrix Market file: 10x Genomics' of any version, and Parse Biosciences'."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from scipy.io import mmread

MATRIX = re.compile(r"(.*?)((?:count_)?matrix|DGE)\.mtx(\.gz)?")  # GEO puts a prefix on each file


def read_folder(path: Path) -> AnnData:
    """Read the one matrix of a folder, or the matrix that `path` names in one."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    files = [file for file in files if MATRIX.fullmatch(file.name)]
    if len({file.name.removesuffix(".gz") for file in files}) != 1:
        found = ", ".join(file.name for file in files) or "none"
        raise ValueError(f"A 10x folder has one matrix.mtx, and {path} has {found}. Name the file.")
    matrix = files[0]
    prefix, stem = MATRIX.split(matrix.name)[1:3]
    is_parse = stem != "matrix" and any(matrix.parent.glob("*cell_metadata.csv*"))
    prefix += "" if is_parse else stem.removesuffix("matrix")

    def table(*names: str, **options: Any) -> pd.DataFrame:
        for file in (matrix.with_name(prefix + name + gz) for name in names for gz in ("", ".gz")):
            if file.exists():
                return pd.read_csv(file, **options)
        raise ValueError(f"The folder {matrix.parent} has no {prefix}{names[0]}.")

    text: dict[str, Any] = {"dtype": str, "keep_default_na": False}
    if is_parse:  # a gene without a symbol goes by its id
        var = table("all_genes.csv", "genes.csv", **text)
        var.index = var["gene_name"].where(var["gene_name"] != "", var["gene_id"])
        obs = table("cell_metadata.csv", dtype={0: str, "bc_wells": str})
        obs = obs.set_index("bc_wells" if "bc_wells" in obs else obs.columns[0])
    else:
        var = table("features.tsv", "genes.tsv", sep="\t", header=None, **text).iloc[:, :3]
        var = var.set_index(min(1, var.shape[1] - 1))
        var = var.rename(columns={0: "gene_ids", 2: "feature_types"})
        obs = pd.DataFrame(index=table("barcodes.tsv", sep="\t", header=None, **text)[0])

    values, shape = mmread(matrix, spmatrix=False), (len(obs), len(var))
    if sorted(values.shape) != sorted(shape):
        raise ValueError(
            f"{matrix} is {values.shape[0]:,} by {values.shape[1]:,}, but the files beside it list "
            f"{len(obs):,} cells and {len(var):,} features."
        )
    is_transposed = not is_parse if len(obs) == len(var) else values.shape != shape
    values = sp.csr_matrix(values.T if is_transposed else values, dtype="float32")
    return AnnData(values, obs.rename_axis(None), var.rename_axis(None))
