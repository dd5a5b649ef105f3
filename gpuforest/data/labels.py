"""Cell-type labels, from a column of obs."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpuforest.data.copies import is_repeat
from gpuforest.data.genes import in_memory
from gpuforest.io.names import examples

if TYPE_CHECKING:
    from anndata import AnnData

UNASSIGNED = "unassigned"
_MAX_UNCHECKED_GROUPS = 20  # so many are accepted, however few the cells
# In any letter case, and without punctuation: "#N/A", "n.a." and "<NA>" are all "na".
_PUNCTUATION = re.compile(r"[-\s_.?#/<>()\[\]]")
_PLACEHOLDER = re.compile(r"\s*([-_.?/])?\1*\s*")  # such as "--", but not the genotype "-/-"
_CONTROLS = "none", "null", "-", "--", "unlabeled", "unlabelled"
_NO_LABEL = re.compile(
    r"na|nan|none|null|missing|nolabel|unknown(cells?|(cell)?type)?|not(applicable|available)"
    r"|(un|not)(assigned|annotated|classified|labell?ed|defined|determined|identified)(cells?)?"
)


def obs_column(adata: "AnnData", name: str) -> pd.Series:
    """A column of obs, or an error that lists the columns."""
    if not isinstance(name, str):
        raise TypeError(f"Name a column of obs; got a {type(name).__name__} in place of a name.")
    if name not in adata.obs:
        raise ValueError(f"obs has no column {name!r}. Its columns: {list(adata.obs.columns)}.")
    obs = adata.obs
    return obs[name] if isinstance(obs, pd.DataFrame) else in_memory(obs[[name]])[name]


def is_given(values: pd.Series) -> np.ndarray:
    """Which values are not empty. That is all that makes a condition or a sample missing."""
    codes, distinct = pd.factorize(values)
    return np.array([*(bool(str(value).strip()) for value in distinct), False])[codes]


def is_label(values: pd.Series, may_be_condition: bool = False) -> np.ndarray:
    """Which of these cell types are neither missing nor a word for that."""
    codes, distinct = pd.factorize(values)
    is_missing = (
        (_PLACEHOLDER.fullmatch(text) or _NO_LABEL.fullmatch(_PUNCTUATION.sub("", text)))
        and not (may_be_condition and text in _CONTROLS)
        for text in (str(value).casefold() for value in distinct)
    )
    return np.array([*(not missing for missing in is_missing), False])[codes]


def cell_types(adata: "AnnData", column: str) -> pd.Categorical:
    """Each cell's label as text, or missing. The categories are the labels in use, sorted."""
    labels = obs_column(adata, column)
    codes, values = pd.factorize(labels.where(is_label(labels)))
    if any(isinstance(value, float | np.floating) and value % 1 for value in values):
        raise ValueError(f"obs[{column!r}] holds continuous numbers, not cell types.")
    names = [f"{v:.0f}" if isinstance(v, float | np.floating) else str(v) for v in values]
    types = pd.Index(sorted(set(names)), dtype=object)
    return pd.Categorical.from_codes(np.append(types.get_indexer(names), -1)[codes], types)


def true_types(adata: "AnnData", column: str) -> pd.Categorical:
    """`cell_types`, refused unless a result can be scored against them."""
    labels = cell_types(adata, column)
    if labels.categories.empty:
        raise ValueError(f"obs[{column!r}] has no labels.")
    return labels


def renamed(labels: pd.Categorical, mapping: Mapping[str, str]) -> pd.Categorical:
    """Rename types. Those that get one name are joined, and one named "unknown" is left out."""
    names = pd.Series([mapping.get(name, name) for name in labels.categories], dtype=object)
    types = pd.Index(sorted(set(names[is_label(names)])), dtype=object)
    return pd.Categorical.from_codes(np.append(types.get_indexer(names), -1)[labels.codes], types)


def check_labels(labels: pd.Categorical, column: str, what: str, words: Iterable[str] = ()) -> None:
    """Refuse labels that hardly repeat, and warn of cells that have none, or one of `words`."""
    n_groups, n_cells = len(labels.categories), int(labels.notna().sum())
    if n_groups > max(_MAX_UNCHECKED_GROUPS, n_cells / 2):
        raise ValueError(
            f"obs[{column!r}] has {n_groups:,} different values for {n_cells:,} cells, so it holds "
            f"names or measurements, not {what}."
        )
    if n_cells < len(labels):
        such = f", or one such as {examples(words)}" if list(words) else ""
        warnings.warn(
            f"Leaving out {len(labels) - n_cells:,} of {len(labels):,} cells that have no label "
            f"in obs[{column!r}]{such}.",
            stacklevel=4,
        )


def training_types(
    adata: "AnnData", column: str, mapping: Mapping[str, str] | None = None
) -> pd.Categorical:
    """`cell_types` under their new names, refused unless a classifier can learn them."""
    labels = cell_types(adata, column)
    labels = renamed(labels, mapping) if mapping else labels
    if len(labels.categories) < 2:
        source = "the mapping leaves a reference with only" if mapping else f"obs[{column!r}] has"
        raise ValueError(f"At least two cell types are needed; {source} {list(labels.categories)}.")
    check_labels(labels, column, "cell types")
    labels = _without_single_cells(labels)
    plain = labels.categories.map(lambda name: unicodedata.normalize("NFKC", name).casefold())
    if len(alike := labels.categories[plain.str.split().str.join(" ").duplicated(keep=False)]):
        warnings.warn(
            f"Some labels in obs[{column!r}] differ only in spaces, letter case or encoding, and "
            f"are learned as different types: {list(alike)!a}.",
            stacklevel=4,
        )
    return labels


def without_copies(labels: pd.Categorical, original: np.ndarray) -> pd.Categorical:
    """Take the label from each copy of a cell, which would flatter the held-out scores."""
    is_copy = is_repeat(original, labels.codes) & labels.notna()
    if not is_copy.any():
        return labels
    warnings.warn(f"Leaving out {is_copy.sum():,} exact copies of other cells.", stacklevel=4)
    codes = np.where(is_copy, -1, labels.codes)
    return _without_single_cells(pd.Categorical.from_codes(codes, labels.categories))


def _without_single_cells(labels: pd.Categorical) -> pd.Categorical:
    """Drop each type of one cell, whose mean would put that cell's values into a model."""
    types = labels.categories
    if len(single := types[labels.value_counts().to_numpy() == 1]):
        if len(types) - len(single) < 2:
            raise ValueError(
                f"At least two types need two cells each, and {len(single):,} of the "
                f"{len(types):,} have one. A reference is single cells, not averages or bulk."
            )
        warnings.warn(f"Leaving out the types that have one cell: {list(single)}.", stacklevel=5)
    return labels.remove_categories(single)


def rank_within_type(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number each type's cells from 0 in random order: `rank < n` draws up to n of every type."""
    order = rng.permutation(len(codes))
    rank = np.empty(len(codes), np.intp)
    rank[order] = pd.Series(order).groupby(codes[order]).cumcount()
    return rank
