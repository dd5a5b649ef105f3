"""The labelled cells of one or more references, with the names of their types made to agree."""

import re
import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations, product
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from gpuforest.data.choice import require_anndata
from gpuforest.data.labels import cell_types, obs_column, training_types, without_copies
from gpuforest.data.matrix import GeneMatrix
from gpuforest.io.names import examples
from gpuforest.tools.annotation.inputs.options import MatrixOptions
from gpuforest.tools.annotation.inputs.scales import require_scale
from gpuforest.tools.annotation.prediction import union

if TYPE_CHECKING:
    from anndata import AnnData

# A minus at the end of a word is kept, as in "CD16-". A plus says nothing that the word does not.
_WORD = re.compile(r"[^\W_]+(?:-(?![^\W_]))?")
_MIN_ABBREVIATION_LENGTH = 4


class LabelledCells(NamedTuple):
    """The checked matrix, types and batches of one reference."""

    expression: GeneMatrix
    types: pd.Categorical  # missing for a cell that is left out
    batches: pd.Categorical | None = None


class TypeNames(NamedTuple):
    """How the references' labels become the model's types."""

    renamed: dict[str, str]
    subtypes: dict[str, list[str]]  # the fine types of each coarse one, under their new names


def labelled_references(
    reference: "AnnData | Sequence[AnnData]",
    labels: str | Sequence[str],
    reading: MatrixOptions,
    batch_key: str | Sequence[str | None] | None = None,
    mapping: Mapping[str, str] | None = None,
    panel: pd.Index | None = None,
    n_jobs: int | None = 1,
) -> list[LabelledCells]:
    """The checked matrix and labels of each reference. `gene_symbols` is used where it exists."""
    references = as_list(reference)
    columns = _one_each(labels, references, "labels")
    types = [training_types(*pair, mapping) for pair in zip(references, columns, strict=True)]
    batch_keys = _one_each(batch_key, references, "batch_key")

    anywhere = any(has_var_column(adata, reading.gene_symbols) for adata in references)
    labelled: list[LabelledCells] = []
    for adata, own_types, key in zip(references, types, batch_keys, strict=True):
        lacks_symbols = anywhere and not has_var_column(adata, reading.gene_symbols)
        own = reading._replace(gene_symbols=None) if lacks_symbols else reading
        counts = own.counts(adata, "reference", panel, n_jobs)
        if labelled:
            counts = counts.spelled_like(labelled[0].expression.genes)
        own_types = without_copies(own_types, counts.surveyed.original)
        labelled.append(LabelledCells(counts, own_types, batches_of(adata, key, own_types)))
    return labelled


def one_reference(
    reference: "AnnData",
    labels: str,
    reading: MatrixOptions,
    batch_key: str | None,
    mapping: Mapping[str, str] | None,
) -> LabelledCells:
    """As `labelled_references`, on a scale that is known, for a call that holds cells out."""
    require_anndata(reference, "reference")
    (labelled,) = labelled_references(reference, labels, reading, batch_key, mapping)
    require_scale(labelled.expression)
    return labelled


def batches_of(
    adata: "AnnData", column: str | None, types: pd.Categorical
) -> pd.Categorical | None:
    """The batch of each cell that has a type, refused unless one of them can be held out."""
    if column is None:
        return None
    values = obs_column(adata, column).where(types.notna())
    if n_missing := int((values.isna() & types.notna()).sum()):
        raise ValueError(f"{n_missing:,} labelled cells have no batch in obs[{column!r}].")
    batches = pd.Categorical(values).remove_unused_categories()
    if len(batches.categories) < 2:
        raise ValueError(
            f"obs[{column!r}] has only the batch {batches.categories[0]!r}, so none can be held "
            "out. Leave out batch_key."
        )
    return batches


def near_matches(names: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    """Pairs of names, from different lists, that differ in spelling and probably not in meaning.

    "CD14+ Monocytes", "Monocyte (CD14)" and "CD14 mono cells" all match. "CD4 T" and "CD8 T" do
    not, and neither do two names that one list has both of.
    """
    pairs = set()
    for first, second in combinations(map(set, names), 2):
        ours, theirs = ({n: _words(n) for n in own} for own in (first - second, second - first))
        for one, other in product(ours, theirs):
            if len(ours[one]) == len(theirs[other]) and all(
                map(_same_word, ours[one], theirs[other])
            ):
                pairs.add((min(one, other), max(one, other)))
    return sorted(pairs)


def spelling_advice(names: Sequence[Sequence[str]]) -> str:
    """A sentence about the `near_matches` among the types of some references, or none."""
    if not (pairs := near_matches(names)):
        return ""
    return (
        "The references have names that nearly match, and are learned as different types. "
        f"If they mean the same, join them with mapping={dict(pairs)} (--mapping)."
    )


def _words(name: str) -> list[str]:
    words = (re.sub(r"(?<=\w\w)s$", "", word) for word in _WORD.findall(name.casefold()))
    return sorted(word for word in words if word != "cell")


def _same_word(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    is_abbreviation = long.isalpha() and len(short) >= _MIN_ABBREVIATION_LENGTH
    return short == long or (is_abbreviation and long.startswith(short))


def checked_mapping(
    mapping: Any, references: list["AnnData"], labels: str | Sequence[str]
) -> TypeNames:
    """Read a mapping, or a table of `label` and `name`, whose labels the references must have."""
    if isinstance(mapping, pd.DataFrame):
        if not {"label", "name"} <= set(mapping):
            raise ValueError(f"A mapping needs the columns label and name, not {list(mapping)}.")
        table = mapping[["label", "name"]].dropna().astype(str).drop_duplicates()
        mapping = table.groupby("label")["name"].agg(list)
    lists = {
        str(old): list(map(str, new if isinstance(new, list | tuple) else [new]))
        for old, new in dict({} if mapping is None else mapping).items()
    }
    renamed = {old: new[0] for old, new in lists.items() if len(new) == 1}
    subtypes = {old: [renamed.get(n, n) for n in new] for old, new in lists.items() if len(new) > 1}
    if not lists:
        return TypeNames({}, {})
    columns = zip(references, _one_each(labels, references, "labels"), strict=True)
    present = union(cell_types(adata, column).categories for adata, column in columns)
    if len(unused := pd.Index(list(lists)).difference(present)):
        problem = f"The mapping has names that no reference has: {examples(unused)}."
        if len(unused) == len(lists):
            raise ValueError(f"{problem} It must go from labels such as {examples(present)}.")
        warnings.warn(problem, stacklevel=3)
    return TypeNames(renamed, subtypes)


def _one_each(given: Any, references: list["AnnData"], parameter: str) -> list[Any]:
    columns = list(given) if isinstance(given, list | tuple) else [given] * len(references)
    if not references or len(columns) != len(references):
        raise ValueError(
            f"There are {len(references)} references and {len(columns)} names in {parameter}. "
            "Name one column of obs for all the references, or one for each."
        )
    return columns


def as_list(reference: "AnnData | Sequence[AnnData]") -> list["AnnData"]:
    references = list(reference) if isinstance(reference, list | tuple) else [reference]
    for adata in references:
        require_anndata(adata, "reference")
    return references


def has_var_column(adata: "AnnData", column: str | None) -> bool:
    return column in adata.var or (adata.raw is not None and column in adata.raw.var)
