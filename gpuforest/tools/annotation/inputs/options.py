"""`MatrixOptions`: which matrix of an AnnData to read, and how."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from gpuforest.data.choice import as_counts
from gpuforest.data.matrix import GeneMatrix
from gpuforest.engine.backends import n_threads

if TYPE_CHECKING:
    from anndata import AnnData


class MatrixOptions(NamedTuple):
    """The options that the user gave. None leaves the choice to the data layer."""

    layer: str | None = None
    use_raw: bool | None = None
    gene_symbols: str | None = None
    scale: str | None = None

    def counts(
        self, adata: "AnnData", role: str, wanted: pd.Index | None = None, n_jobs: int | None = 1
    ) -> GeneMatrix:
        return as_counts(adata, role, *self, wanted, n_threads=n_threads(n_jobs))

    def stated(self) -> dict[str, Any]:
        """The options that were given, as a file can hold them."""
        plain = self._replace(use_raw=None if self.use_raw is None else bool(self.use_raw))
        return {name: value for name, value in plain._asdict().items() if value is not None}

    def or_as_before(self, stated: Mapping[str, Any], adata: "AnnData") -> "MatrixOptions":
        """These options if any is given, and else those `stated` for `adata` in an earlier call."""
        if self != MatrixOptions():
            return self
        layer, use_raw, gene_symbols, scale = map(stated.get, self._fields)
        if scale == "counts" and layer is None and "log1p" in adata.uns:
            scale = None  # scanpy may have taken logarithms since then
        return MatrixOptions(layer, None if use_raw is None else bool(use_raw), gene_symbols, scale)

    def or_as_annotated(self, adata: "AnnData", key: str) -> "MatrixOptions":
        """These options if any is given, and else those of the annotation under `key`."""
        return self.or_as_before(adata.uns.get(key, {}).get("reading", {}), adata)
