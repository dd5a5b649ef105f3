"""The folders of Parse Biosciences' pipeline, such as DGE_filtered."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from gpuforest.io.tenx import read_market

if TYPE_CHECKING:
    from anndata import AnnData

_MATRICES = "count_matrix.mtx", "DGE.mtx"


def matrices_in(path: Path) -> list[Path]:
    """The matrices of this kind in a folder, or `path` if it is one. GEO gives them prefixes."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [file for file in files if _beside(file, "cell_metadata") is not None]


def _beside(matrix: Path, *stems: str) -> Path | None:
    name = matrix.name.removesuffix(".gz")
    prefixes = [name.removesuffix(ending) for ending in _MATRICES if name.endswith(ending)]
    names = (
        f"{prefix}{stem}.csv{gz}" for prefix in prefixes for stem in stems for gz in ("", ".gz")
    )
    return next((file for file in map(matrix.with_name, names) if file.exists()), None)


def read_folder(path: Path) -> "AnnData":
    """The matrix has a row for each cell. A gene without a symbol goes by its id."""
    from anndata import AnnData

    matrix, *others = matrices_in(path)
    if others:
        raise ValueError(f"{path} has {matrix.name} and {others[0].name}. Name the file.")
    if (genes := _beside(matrix, "all_genes", "genes")) is None:
        raise ValueError(f"The Parse folder {matrix.parent} has no all_genes.csv.")
    var = pd.read_csv(genes, dtype=str, keep_default_na=False)
    var.index = var["gene_name"].where(var["gene_name"] != "", var["gene_id"]).rename(None)
    obs = pd.read_csv(_beside(matrix, "cell_metadata"), dtype={0: str})
    obs = obs.set_index("bc_wells" if "bc_wells" in obs else obs.columns[0]).rename_axis(None)
    obs.index = obs.index.astype(str)
    return AnnData(read_market(matrix, len(obs), len(var), transposed=False), obs, var)
