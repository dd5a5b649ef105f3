"""Opening the files that expression matrices come in."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuforest.tools.annotation import tenx
from gpuforest.io.tables import read_table
from gpuforest.files import StrPath

if TYPE_CHECKING:
    from anndata import AnnData

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
PARTS = ("obs", "var", "uns", "obsm", "varm", "obsp", "varp")


def read_cells(
    path: StrPath,
    *,
    genes: Collection[str] = (),
    cells: Collection[str] = (),
    annotations: Collection[str] = (),
    genes_in: str | None = None,
    genome: str | None = None,
) -> "AnnData":
    """Open an .h5ad, a zarr store, a 10x folder or .h5, or a CSV or TSV table, gzipped or not.

    The matrices of .h5ad, zarr and .h5 stay on disk, and are read in blocks when they are used.

    Parameters
    ----------
    genes, cells
        Names to expect. Where they turn up shows which way round a table is.
    annotations
        Columns of a table that belong in obs even if they are numbers. Columns of text always do.
    genes_in
        "rows" or "columns", for a table in which no expected name shows it.
    genome
        For a 10x .h5 file with several.
    """
    path = Path(path)
    name = path.name.lower()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if genes_in not in (None, "rows", "columns"):
        raise ValueError(f"genes_in must be 'rows' or 'columns', not {genes_in!r}.")
    with explained(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Variable|Observation) names are not unique")
        for category in (FutureWarning, PendingDeprecationWarning):  # about old files' layouts
            warnings.filterwarnings("ignore", category=category)
        if name.endswith((".h5ad", ".h5")):
            return _read_hdf5(path, genome)
        if name.endswith((".zarr", ".zip")) or any(
            (path / marker).exists() for marker in (".zgroup", "zarr.json")
        ):
            return _read_zarr(path)
        if path.is_dir() or name.endswith(("matrix.mtx", "matrix.mtx.gz")):
            return tenx.read_folder(path)
        if name.removesuffix(".gz").endswith(TABLE_SUFFIXES):
            return read_table(path, genes, cells, annotations, genes_in)
    raise ValueError(
        f"{path} is not a kind of file that gpuforest reads: .h5ad, .zarr, a 10x folder or .h5, "
        ".csv or .tsv. Convert Seurat objects (.rds), loom files and workbooks to one of those."
    )


@contextmanager
def explained(source: Path | str) -> Iterator[None]:
    """Name what is being read in any error that does not. Libraries raise all kinds for damage."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, ValueError) and str(source) in str(error):
            raise
        advice = " Save it as UTF-8." if isinstance(error, UnicodeDecodeError) else ""
        cause = str(error).strip().rstrip(".")
        raise ValueError(f"Cannot read {source}: {cause}.{advice}") from error


def layer_names(adata: "AnnData") -> list[str]:
    """Since anndata 0.13, X is a layer too, under the key None."""
    return [name for name in adata.layers if name is not None]


def is_current(store: Any) -> bool:
    """Whether an open .h5ad or zarr store is laid out as anndata has done since 0.8."""
    return store.attrs.get("encoding-type") == "anndata"


def _read_hdf5(path: Path, genome: str | None) -> "AnnData":
    import anndata
    import h5py

    file = h5py.File(path, "r")  # closed when the last matrix that points into it is dropped
    if is_current(file):
        return _open_store(file)
    if "obs" in file:
        return anndata.read_h5ad(path, backed="r")
    if len(file) and all(isinstance(g, h5py.Group) and "barcodes" in g for g in file.values()):
        return tenx.open_h5(file, genome)
    raise ValueError(f"{path} is neither an AnnData nor a 10x matrix: it holds {list(file)}.")


def _read_zarr(path: Path) -> "AnnData":
    import anndata
    import zarr

    store = zarr.storage.ZipStore(path, mode="r") if path.is_file() else path
    group = zarr.open_group(store, mode="r")
    if "obs" not in group:
        raise ValueError(f"{path} is not an AnnData: it holds {list(group)}.")
    return _open_store(group) if is_current(group) else anndata.read_zarr(group)


def _open_store(store: Any) -> "AnnData":
    """Unlike anndata's backed mode, this leaves layers on disk too, and works for zarr."""
    from anndata import AnnData
    from anndata.io import read_elem, sparse_dataset

    def on_disk(element: Any) -> Any:
        encoding = element.attrs["encoding-type"]
        if encoding in ("csr_matrix", "csc_matrix"):
            return sparse_dataset(element)
        return element if encoding == "array" else read_elem(element)

    parts = {name: read_elem(store[name]) for name in PARTS if name in store}
    if "X" in store:
        parts["X"] = on_disk(store["X"])
    if "layers" in store:
        parts["layers"] = {name: on_disk(store["layers"][name]) for name in store["layers"]}
    if "raw" in store and store["raw"].attrs.get("encoding-type") == "raw":
        raw = store["raw"]
        parts["raw"] = {name: (on_disk if name == "X" else read_elem)(raw[name]) for name in raw}
    return AnnData(**parts)
