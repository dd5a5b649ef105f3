"""Opening the files that expression matrices come in."""

import warnings
from collections.abc import Collection
from pathlib import Path

import h5py
from anndata import AnnData

from gpuforest.files import StrPath
from gpuforest.io import market, stores, tenx
from gpuforest.io.errors import naming_source
from gpuforest.io.loom import read_loom
from gpuforest.io.tables import read_table

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
CONVERSIONS = {
    ".rds": 'In R: anndataR::write_h5ad(readRDS("{name}"), "cells.h5ad")',
    ".h5seurat": 'In R: SeuratDisk::Convert("{name}", dest = "h5ad")',
    ".gz": "First unpack it: gunzip {name}",
    ".h5mu": 'In Python: mudata.read_h5ad("{name}", "rna").write_h5ad("cells.h5ad")',
}


def read_cells(
    path: StrPath,
    *,
    genes: Collection[str] = (),
    cells: Collection[str] = (),
    annotations: Collection[str] = (),
    genes_in: str | None = None,
    genome: str | None = None,
) -> AnnData:
    """Open an .h5ad, a zarr store, a .loom, a 10x or Parse folder, a 10x .h5, or a table.

    The matrices of .h5ad, zarr and .h5 stay on disk, and are read in blocks when they are used.

    Parameters
    ----------
    path
        The file or folder. A table is CSV or TSV, gzipped or not.
    genes, cells
        Names to expect. Where they turn up shows which way round a table is.
    annotations
        Columns of a table that belong in obs even if they are numbers. Columns of text always do.
    genes_in
        "rows" or "columns", for a table in which no expected name shows it.
    genome
        The genome to read from a 10x .h5 file that has several.

    Returns
    -------
    AnnData
        Cells by genes, with the values as the file has them. The file is never changed.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import gpuforest
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "counts.csv")
    ...     _ = path.write_text("gene,cell1,cell2\\nCD3E,4,0\\nMS4A1,0,7\\nLYZ,1,0\\n")
    ...     cells = gpuforest.read_cells(path, genes_in="rows")
    >>> list(cells.obs_names), list(cells.var_names)
    (['cell1', 'cell2'], ['CD3E', 'MS4A1', 'LYZ'])
    """
    path = Path(path)
    name = path.name.lower()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if genes_in not in (None, "rows", "columns"):
        raise ValueError(f"genes_in must be 'rows' or 'columns', not {genes_in!r}.")
    with naming_source(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Variable|Observation) names are not unique")
        for category in (FutureWarning, PendingDeprecationWarning):  # about old files' layouts
            warnings.filterwarnings("ignore", category=category)
        if name.endswith((".h5ad", ".h5", ".loom")):
            return _read_hdf5(path, genome)
        if name.endswith((".zarr", ".zip")) or any(
            (path / marker).exists() for marker in (".zgroup", "zarr.json")
        ):
            return stores.open_zarr(path)
        if path.is_dir() or market.MATRIX.fullmatch(path.name):
            return market.read_folder(path)
        if name.removesuffix(".gz").endswith(TABLE_SUFFIXES):
            return read_table(path, genes, cells, annotations, genes_in)
    advice = CONVERSIONS.get(path.suffix.lower(), "").format(name=path.name)
    raise ValueError(
        f"{path} is not a kind of file that gpuforest reads: .h5ad, .zarr, .loom, a 10x or Parse "
        f"folder, a 10x .h5, .csv or .tsv. Convert it to one of those. {advice}".strip()
    )


def _read_hdf5(path: Path, genome: str | None) -> AnnData:
    file = h5py.File(path, "r")  # closed when the last matrix that points into it is dropped
    if "obs" in file:
        return stores.open_h5ad(file)
    if "row_attrs" in file:
        return read_loom(file)
    if tenx.matrix_groups(file):
        return tenx.open_h5(file, genome)
    raise ValueError(f"{path} is neither an AnnData nor a 10x matrix: it holds {list(file)}.")
