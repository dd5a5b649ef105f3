"""Names of genes, cells and layers, as text."""

from collections.abc import Iterable
from typing import Any

import pandas as pd


def plain_names(names: Iterable[object]) -> pd.Index:
    """Names as text, with the version dropped from Ensembl ids (ENSG00000198851.12)."""
    text = pd.Index([str(name).strip() for name in names], dtype=object)
    return text.str.replace(r"^(ENS[A-Z]*G\d+)\.\d+$", r"\1", regex=True)


def layer_names(adata: Any) -> list[str]:
    """Since anndata 0.13, X is a layer too, under the key None."""
    return [name for name in adata.layers if name is not None]


def examples(names: Iterable[object], count: int = 3) -> str:
    """A few names from all over a list, for a message."""
    names = list(names)
    chosen = names[:: max(1, len(names) // count)][:count]
    return ", ".join(repr(str(name)) for name in chosen) or "(none)"
