"""Writing annotations to .h5ad, CSV and TSV files."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import anndata
import h5py
import pandas as pd
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from anndata.io import sparse_dataset, write_elem

from gpuforest.budget import slices
from gpuforest.files import replacing
from gpuforest.io.hdf5 import editing
from gpuforest.io.names import layer_names
from gpuforest.io.sparse import SparseOnDisk, validated
from gpuforest.io.stores import PARTS, close_h5ad, is_current

SEPARATORS = {".csv": ",", ".tsv": "\t"}


def separator_for(path: Path) -> str | None:
    """None if `path` is not named like a table."""
    return SEPARATORS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def write_annotation(
    adata: AnnData, key: str, path: Path, source: Path, extras: Iterable[str] = ()
) -> None:
    """Write the results under `key`: alone to a table, or to an .h5ad with all of `source`.

    `extras` are the columns of later steps, without their prefix: "majority" and "cluster".
    If `path` is `source`, the matrices of `adata` that are on disk cannot be read afterwards.
    """
    columns = [f"{key}_{part}" for part in ("best", "label", "score", *extras)]
    columns += [f"{key}_similarity", f"{key}_reason"]
    columns += [f"{key}_population"] * ("populations" in adata.uns[key])
    if separator_for(path):
        write_table(adata.obs[columns].rename_axis("cell").reset_index(), path)
        return
    # Text as pandas 3 keeps it can be written only if that is allowed.
    with replacing(path) as scratch, anndata.settings.override(allow_write_nullable_strings=True):
        if _is_current_h5ad(source):
            shutil.copyfile(source, scratch)
            _add_results(adata, key, columns, scratch)
        else:
            _write_h5ad(adata, scratch)
        if path.resolve() == source.resolve():  # Windows replaces no file that is open
            close_h5ad(adata)


def escape_formulas(text: pd.Series) -> pd.Series:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    return text.astype("string").str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)


def write_table(table: pd.DataFrame, path: Path, digits: int = 4) -> None:
    """Write CSV or TSV, by the name of `path`. All text goes through `escape_formulas`."""
    texts = {name: escape_formulas(table[name]) for name in table.select_dtypes(exclude="number")}
    with replacing(path) as scratch:
        table.assign(**texts).to_csv(
            scratch, sep=separator_for(path) or ",", index=False, float_format=f"%.{digits}g"
        )


def _is_current_h5ad(path: Path) -> bool:
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    with h5py.File(path, "r") as file:
        return is_current(file)


def _add_results(adata: AnnData, key: str, columns: list[str], path: Path) -> None:
    """Change nothing else in the file, so that it keeps its compression and any foreign parts."""
    with editing(path) as file:
        for name in columns:
            write_elem(file["obs"], name, adata.obs[name].values)
        file["obs"].attrs["column-order"] = list(adata.obs.columns)
        for part, kept in ("obs", adata.obs), ("uns", adata.uns):  # an earlier run's results
            for name in set(file.get(part, ())) - set(kept):
                if name.startswith(f"{key}_"):
                    del file[part][name]
        for part, name in (("obsm", f"{key}_proba"), ("uns", key)):
            if part not in file:
                write_elem(file, part, {})
            write_elem(file[part], name, getattr(adata, part)[name])


def _write_h5ad(adata: AnnData, path: Path) -> None:
    """Like `write_h5ad`, but a matrix that is on disk is never loaded whole."""
    adata.strings_to_categoricals()
    matrices = {f"layers/{name}": adata.layers[name] for name in layer_names(adata)}
    matrices["X"] = adata.X
    with editing(path, "w") as file:
        file.attrs.update(_encoding("anndata", "0.1.0"))
        for name in PARTS:
            write_elem(file, name, _writable(getattr(adata, name)))
        write_elem(file, "layers", {})
        if adata.raw is not None:
            write_elem(file, "raw", {"var": _writable(adata.raw.var), "varm": dict(adata.raw.varm)})
            file["raw"].attrs.update(_encoding("raw", "0.1.0"))
            matrices["raw/X"] = adata.raw.X
    for name, matrix in matrices.items():
        if matrix is not None:
            _write_matrix(path, name, matrix)


def _writable(part: Any) -> Any:
    """anndata reads SeuratDisk's names into a column `_index`, and will not write one so called."""
    if not isinstance(part, pd.DataFrame):
        return dict(part)
    if "_index" in part and part.index.astype(str).str.isdigit().all():
        return part.set_index("_index").rename_axis(None)
    return part.rename(columns={"_index": "index"})


def _write_matrix(path: Path, name: str, matrix: Any) -> None:
    parent, _, key = name.rpartition("/")
    if isinstance(matrix, CSRDataset | CSCDataset):
        on_disk = SparseOnDisk(matrix)
        for lines in slices(*matrix.shape[:: -1 if on_disk.is_csc else 1]):
            block = validated(on_disk.read(lines.start, lines.stop))
            with editing(path) as file:
                if name in file:
                    sparse_dataset(file[name]).append(block)
                else:
                    wide = {"indptr_dtype": "int64"}
                    write_elem(file[f"/{parent}"], key, block, dataset_kwargs=wide)
    elif hasattr(matrix, "attrs"):  # a dense array on disk
        for rows in slices(*matrix.shape):
            with editing(path) as file:
                copy = file.require_dataset(name, matrix.shape, matrix.dtype)
                copy.attrs.update(_encoding("array", "0.2.0"))
                copy[rows] = matrix[rows]
    else:
        with editing(path) as file:
            write_elem(file[f"/{parent}"], key, matrix)


def _encoding(kind: str, version: str) -> dict[str, str]:
    return {"encoding-type": kind, "encoding-version": version}
