"""Gene names: which features are genes, and whether two data sets name them alike."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

FEATURE_COLUMNS = ("feature_types", "feature_type", "modality")
NOT_GENES = r"antibody|antigen|crispr|multiplexing|peaks|custom|^adt$|^hto$|^protein( expression)?$"
TAG_NAMES = r"(?i)totalseq|^(adt|hto)[-_.]|[-_.](adt|hto)$"
FEWEST_SHARED = 20


def plain_names(names: Iterable[object]) -> pd.Index:
    """Names as text, with the version dropped from Ensembl ids (ENSG00000198851.12)."""
    text = pd.Index([str(name).strip() for name in names], dtype=object)
    return text.str.replace(r"^(ENS[A-Z]*G\d+)\.\d+$", r"\1", regex=True)


def gene_names(var: pd.DataFrame, gene_symbols: str | None) -> pd.Index:
    """The name of each column of a matrix. It is missing for antibodies, guides and peaks."""
    if gene_symbols is None:
        names = var.index.to_series()
    elif gene_symbols in var:
        names = var[gene_symbols]
    else:
        raise ValueError(
            f"gene_symbols={gene_symbols!r} is not a column of var, which has {list(var.columns)}."
        )
    plain = plain_names(names)
    is_gene = names.notna().to_numpy() & (plain != "") & (plain.str.count(TAG_NAMES) == 0)
    for column in var.columns.intersection(FEATURE_COLUMNS):
        is_gene &= ~var[column].astype(str).str.lower().str.count(NOT_GENES).to_numpy(bool)
    return plain.where(is_gene)


class GeneList(NamedTuple):
    """The genes of "the query", "the model" or the like, with its var if it has one."""

    owner: str
    genes: pd.Index
    var: pd.DataFrame = pd.DataFrame()


def shared_genes(first: GeneList, second: GeneList) -> pd.Index:
    """The genes of `first` that `second` has. Too few is an error that says what would match."""
    shared = first.genes[first.genes.isin(second.genes)]
    other_names = [
        (int(other.genes.isin(plain_names(side.var[column])).sum()), str(column), side.owner)
        for side, other in ((first, second), (second, first))
        if 2 * len(shared) < min(len(side.var), len(other.genes))
        for column in side.var.select_dtypes(exclude=["number", "bool"])
    ]
    by_column, column, owner = max(other_names, default=(0, "", ""))
    ignoring_case = int(first.genes.str.upper().isin(second.genes.str.upper()).sum())

    if by_column > 2 * len(shared):
        advice = (
            f"In {owner}, var[{column!r}] matches {by_column:,}: "
            f"pass gene_symbols={column!r} (--gene-symbols {column})."
        )
    elif ignoring_case > 2 * len(shared):
        advice = (
            f"{ignoring_case:,} would match if letter case were ignored, so the two are probably "
            "of different species (mouse Cd3e, human CD3E). Map the genes to orthologues first."
        )
    elif len(shared) < max(1, min(FEWEST_SHARED, len(first.genes) / 2, len(second.genes) / 2)):
        advice = "Both must use the same kind of name, symbols or Ensembl ids, for one species."
    else:
        return shared
    raise ValueError(
        f"Only {len(shared):,} genes are shared: {first.owner} has {len(first.genes):,}, such as "
        f"{examples(first.genes)}, and {second.owner} has {len(second.genes):,}, such as "
        f"{examples(second.genes)}. {advice}"
    )


def examples(names: Iterable[object], count: int = 3) -> str:
    """A few names from all over a list, for a message."""
    names = list(names)
    chosen = names[:: max(1, len(names) // count)][:count]
    return ", ".join(repr(str(name)) for name in chosen) or "(none)"
