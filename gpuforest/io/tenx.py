"""The .h5 files of 10x Genomics' Cell Ranger."""

from collections import UserDict
from typing import Any

import h5py
import pandas as pd
from anndata import AnnData
from anndata.io import sparse_dataset

# The columns of var, named as by scanpy, and their places in an .h5 before and since version 3.
OLD_FEATURES = {"name": "gene_names", "gene_ids": "genes"}
FEATURES = {
    "name": "features/name",
    "gene_ids": "features/id",
    "feature_types": "features/feature_type",
    "genome": "features/genome",
}


def matrix_groups(file: Any) -> list[str]:
    """The groups that hold a matrix. CellBender puts others beside them."""
    return [name for name in file if f"{name}/barcodes" in file and f"{name}/indptr" in file]


def open_h5(file: Any, genome: str | None) -> AnnData:
    """The matrix stays on disk, unless one `genome` is cut out of a matrix that has several."""
    groups = matrix_groups(file)
    is_old = "matrix" not in groups  # then each genome has a group of its own
    if is_old and (genome is not None or len(groups) > 1):
        _require_genome(file, genome, groups)
    group = file[genome or groups[0]] if is_old else file["matrix"]

    class Transposed(h5py.Group):
        """Features by cells as CSC is cells by features as CSR. anndata reads that off `attrs`."""

        @property
        def attrs(self) -> UserDict[str, Any]:
            return UserDict({"encoding-type": "csr_matrix", "shape": self["shape"][...][::-1]})

    def text(place: str) -> Any:
        return group[place].asstr("utf-8")[...]

    places = FEATURES if "features" in group else OLD_FEATURES
    var = pd.DataFrame({name: text(place) for name, place in places.items() if place in group})
    obs, var = pd.DataFrame(index=text("barcodes")), var.set_index("name").rename_axis(None)
    adata = AnnData(sparse_dataset(Transposed(group.id)), obs, var)
    if is_old or genome is None:
        return adata
    _require_genome(file, genome, sorted(set(var["genome"]) - {""}))
    return adata[:, (var["genome"] == genome).to_numpy()].copy()


def _require_genome(file: Any, genome: str | None, found: list[str]) -> None:
    if genome not in found:
        raise ValueError(f"{file.filename} has the genomes {found}. Choose one with --genome.")
