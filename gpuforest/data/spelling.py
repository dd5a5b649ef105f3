"""Matching gene names that programs have rewritten: HLA-DRA, HLA.DRA and GRCh38_HLA-DRA."""

import re
from itertools import takewhile

import numpy as np
import pandas as pd

_PUNCTUATION = re.compile(r"[\W_]+")
_MIN_PREFIXED_SHARE = 0.2  # of all names, which a genome's prefix stands before


def respelled(names: pd.Index, wanted: pd.Index) -> pd.Index:
    """`names`, of which some may be missing, in the spelling of `wanted` where that is certain.

    A name that is spelled alike on both sides stays. Of the others, two match if they differ only
    in punctuation or a genome's prefix, and no third name does.
    """
    ours, theirs = names.dropna().unique(), wanted.unique()
    if ours.isin(theirs).all() or theirs.isin(ours).all():
        return names
    by_key = []
    for side, other in (ours, theirs), (theirs, ours):
        spellings = pd.Series(side, spelling_keys(side))[~side.isin(other)]
        by_key.append(spellings[~spellings.index.duplicated(keep=False)])
    old, new = by_key[0].align(by_key[1], join="inner")
    place = pd.Index(old).get_indexer(names)
    return pd.Index(np.where(place >= 0, np.append(new, "")[place], names), dtype=object)


def spelling_keys(names: pd.Index) -> pd.Index:
    """What is left of each name after R's `make.names`, and without a genome's prefix."""
    keys = pd.Series([_PUNCTUATION.sub(".", name) for name in names], dtype=object)
    first = pd.Series([key[: key.find(".") + 1] for key in keys], dtype=object)
    for word, share in first.value_counts(normalize=True).head(5).items():
        own = first == word
        if word and share >= _MIN_PREFIXED_SHARE and own.sum() > 1:
            ends = zip(
                keys[own].min().split(".")[:-1], keys[own].max().split(".")[:-1], strict=False
            )
            shared = takewhile(lambda words: words[0] == words[1], ends)  # as in GRCh38-2020-A
            rest = keys[own].str[sum(len(word) + 1 for word, _ in shared) :]
            if rest.str.match("[A-Za-z]").mean() > 0.5:  # or they are numbered, as gene_1 is
                keys[own] = rest
    return pd.Index(keys.str.replace(r"^X(?=\d)", "", regex=True))
