"""AnnData in .h5ad files and zarr stores, with its matrices left on disk."""

from pathlib import Path
from typing import Any

import anndata
import h5py
import zarr
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset

PARTS = ("obs", "var", "uns", "obsm", "varm", "obsp", "varp")


def is_current(store: Any) -> bool:
    """Whether an open .h5ad or zarr store is laid out as anndata has done since 0.8."""
    return store.attrs.get("encoding-type") == "anndata"


def open_h5ad(file: Any) -> AnnData:
    """The AnnData in an open `h5py.File`."""
    return _open_store(file) if is_current(file) else anndata.read_h5ad(file.filename, backed="r")


def close_h5ad(adata: AnnData) -> None:
    """Close the file that an AnnData's matrices are read from."""
    for matrix in adata.X, getattr(adata.raw, "X", None), *adata.layers.values():
        if isinstance(element := getattr(matrix, "group", matrix), h5py.HLObject) and element:
            element.file.close()


def open_zarr(path: Path) -> AnnData:
    store = zarr.storage.ZipStore(path, mode="r") if path.is_file() else path
    group = zarr.open_group(store, mode="r")
    if "obs" not in group:
        raise ValueError(f"{path} is not an AnnData: it holds {list(group)}.")
    return _open_store(group) if is_current(group) else anndata.read_zarr(group)


def _open_store(store: Any) -> AnnData:
    """Unlike anndata's backed mode, this leaves layers on disk too, and works for zarr."""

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
