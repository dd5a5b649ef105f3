"""Gene names: which features are genes, and whether two data sets name them alike."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuforest.data.spelling import spelling_keys
from gpuforest.io.names import examples, plain_names

# Where converters leave the names of genes that they have numbered, the likeliest first.
NAME_COLUMNS = (
    r"_?index",
    r"(gene|feature)?_?(symbol|name|short_name)s?",
    r"(gene|feature)s?",
    r"(gene|feature)s?_?ids?",
)
FEATURE_COLUMNS = ("feature_types", "feature_type", "modality")
GENE_TYPES = r"gene expression|gex"  # beside these, any other type is no gene
OTHER_TYPES = (
    r".*(antibod|antigen|crispr|guide|multiplex|peak|atac|custom|control|codeword|blank).*"
    r"|adt|hto|ab|prot(ein( expression)?)?"
)
OTHER_NAMES = (
    r".*(totalseq.*|[-_.](adt|hto|prot)|[|.](p|st)abo)",  # antibodies and hashtags
    r"(adt|hto|cite)[-_.](?!\d$).*|(hto|hashtag|cmo)[-_.]?\d+",  # but adt-1 is a worm's gene
    r"(chr\w+|\d\d?|[xy]|[gk][li]\d+\.\d)[-_.:]\d+[-_.:]\d+",  # peaks
    r"(negcontrol(probe|codeword)|(unassigned|deprecated)codeword|antisense_|intergenic_region).*",
    r"(blank|negative|negprb|systemcontrol|falsecode)[-_. ]?\d+",  # MERSCOPE's and CosMx's controls
    r"ercc[-_.]\d{5}|__(no_feature|ambiguous|too_low_aqual|not_aligned|alignment_not_unique)",
)
# What R and others put before a column's number, as in V1 or "Unnamed: 3".
NUMBER_PREFIX = r"(?:V|X|Var|[Cc]olumn_?|Unnamed: |\.\.\.)?"
MIN_SHARED = 20
MAX_VAR_ROWS = 100_000  # a list of Entrez ids has higher numbers, unless it is short


def in_memory(frame: Any) -> pd.DataFrame:
    """An obs or a var as a DataFrame, which those of `anndata.experimental.read_lazy` are not."""
    return frame if isinstance(frame, pd.DataFrame) else frame.to_memory()


def is_numbered(names: pd.Index, highest: int = 0, prefix: str = "") -> bool:
    """Whether names are row numbers, with some gaps or up to `highest`. Entrez ids run higher."""
    text, pattern = names.dropna().astype(str), rf"^{prefix}(\d{{1,9}})$"
    if not (len(text) and re.match(pattern, text[0])):
        return False
    numbers = text.str.extract(pattern, expand=False).astype(float).to_numpy()
    return bool(numbers.max() <= max(20 * len(text), highest))  # which NaN is not


def written_names(var: pd.DataFrame, gene_symbols: str | None) -> pd.Index:
    """The name of each column of a matrix. Row numbers give way to a column of names."""
    if gene_symbols is not None and gene_symbols not in var:
        raise ValueError(
            f"gene_symbols={gene_symbols!r} is not a column of var, which has {list(var.columns)}."
        )
    if gene_symbols is None and is_numbered(var.index, MAX_VAR_ROWS, NUMBER_PREFIX):
        text = var.select_dtypes(exclude=["number", "bool"])
        distinct = text.columns[2 * text.nunique() > len(var)]
        columns = [column for column in distinct if not is_numbered(pd.Index(text[column]))]
        known = [c for title in NAME_COLUMNS for c in columns if re.fullmatch(title, str(c), re.I)]
        gene_symbols = next(iter(known or (columns if is_numbered(var.index) else [])), None)
    names = var.index if gene_symbols is None else pd.Index(var[gene_symbols])
    return pd.Index([str(name) for name in names], dtype=object).where(names.notna())


def is_gene(var: pd.DataFrame, names: pd.Index) -> np.ndarray:
    """Which columns have a name, and are not antibodies, guides, peaks or controls.

    Types in `var` decide where they set genes apart, and else the names do. In a matrix without
    any gene, such as one of peaks, all features are kept.
    """
    plain = plain_names(names)
    has_name = np.asarray(names.notna() & (plain != ""))
    is_other = np.asarray(plain.str.fullmatch("|".join(OTHER_NAMES), case=False), bool)
    for column in var.columns.intersection(FEATURE_COLUMNS):
        types = var[column].astype("string").str.strip().str.lower().fillna("")
        is_typed, is_rna = (types != "").to_numpy(bool), types.str.fullmatch(GENE_TYPES)
        if is_rna.any() and not is_rna[is_typed].all():
            is_other = np.where(is_typed, ~is_rna.to_numpy(bool), is_other)
        else:
            is_other = is_other | types.str.fullmatch(OTHER_TYPES).to_numpy(bool)
    return has_name & ~is_other if (has_name & ~is_other).any() else has_name


class GeneList(NamedTuple):
    """The genes of "the query", "the model" or the like, with its var if it has one."""

    owner: str
    genes: pd.Index
    var: pd.DataFrame = pd.DataFrame()


def shared_genes(first: GeneList, second: GeneList, min_shared: int | None = None) -> pd.Index:
    """The genes of `first` that `second` has. Under `min_shared` is an error with advice."""
    shared = first.genes[first.genes.isin(second.genes)]
    n_shorter = min(len(first.genes), len(second.genes))
    min_shared = min_shared or max(1, min(MIN_SHARED, -(-n_shorter // 2)))
    other_names = [
        (int(other.genes.isin(plain_names(side.var[column])).sum()), str(column), side.owner)
        for side, other in ((first, second), (second, first))
        if 2 * len(shared) < min(len(side.var), len(other.genes))
        for column in side.var.select_dtypes(exclude=["number", "bool"])
    ]
    by_column, column, owner = max(other_names, default=(0, "", ""))
    ignoring_case = 0
    if 2 * len(shared) < n_shorter:
        ours, theirs = (spelling_keys(side.genes).str.upper() for side in (first, second))
        ignoring_case = int(ours.isin(theirs).sum())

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
    elif len(shared) < min_shared:
        advice = f"At least {min_shared} are needed to tell cell types apart. "
        if len(shared) <= n_shorter / 50:
            advice += (
                "Both must use the same kind of name, symbols or Ensembl ids, for one species."
            )
        else:
            advice += "Use a reference that has more of these genes."
    else:
        return shared
    raise ValueError(
        f"Only {len(shared):,} genes are shared: {first.owner} has {len(first.genes):,}, such as "
        f"{examples(first.genes)}, and {second.owner} has {len(second.genes):,}, such as "
        f"{examples(second.genes)}. {advice}"
    )
