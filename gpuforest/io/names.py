"""Names of genes and cells, as text."""

from collections.abc import Iterable

import pandas as pd


def plain_names(names: Iterable[object]) -> pd.Index:
    """Names as text, with the version dropped from Ensembl ids (ENSG00000198851.12)."""
    text = pd.Index([str(name).strip() for name in names], dtype=object)
    return text.str.replace(r"^(ENS[A-Z]*G\d+)\.\d+$", r"\1", regex=True)


def examples(names: Iterable[object], count: int = 3) -> str:
    """A few names from all over a list, for a message."""
    names = list(names)
    chosen = names[:: max(1, len(names) // count)][:count]
    return ", ".join(repr(str(name)) for name in chosen) or "(none)"
