"""The expression matrix that pySCENIC's later steps need beside the edges."""

from pathlib import Path

import numpy as np
import pandas as pd

from gpuforest.data.matrix import GeneMatrix
from gpuforest.files import replacing
from gpuforest.io.hdf5 import editing
from gpuforest.io.writing import escape_formulas

_CHUNK = 256  # genes and cells


def write_loom(matrix: GeneMatrix, cells: pd.Index, path: Path) -> None:
    """The values that a network was inferred from, under the names in its file of edges."""
    import h5py

    genes, text = matrix.genes, h5py.string_dtype()
    names = escape_formulas(genes.to_series())
    shape, first = (len(genes), len(cells)), 0
    chunks = tuple(min(_CHUNK, length) for length in shape)
    with replacing(path) as scratch:
        with editing(scratch, "w") as file:
            file.create_dataset("attrs/LOOM_SPEC_VERSION", data="3.0.0", dtype=text)
            file.create_dataset("row_attrs/Gene", data=names.to_numpy(object), dtype=text)
            file.create_dataset("col_attrs/CellID", data=cells.to_numpy(object), dtype=text)
            for group in "layers", "row_graphs", "col_graphs":
                file.create_group(group)
            file.create_dataset(
                "matrix", shape, "f4", chunks=chunks, compression="gzip", compression_opts=1
            )
        for block in matrix.blocks(genes):
            own = slice(first, first := first + block.shape[0])
            with editing(scratch) as file:  # for each block, so that a full disk soon shows
                file["matrix"][:, own] = block.astype(np.float32).T.toarray(order="C")
