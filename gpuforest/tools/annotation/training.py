"""`train`: from labelled AnnData objects to a CellTypeModel."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from gpuforest.data.choice import as_counts, require_anndata
from gpuforest.data.genes import GeneList, shared_genes
from gpuforest.data.labels import training_types
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.spelling import respelled
from gpuforest.io.names import examples, plain_names
from gpuforest.model.archive import Serializable
from gpuforest.tools.annotation.hardware import blas_threads, hardware
from gpuforest.tools.annotation.hierarchy import ROOT, parents_in
from gpuforest.tools.annotation.learning import Recipe, learn
from gpuforest.tools.annotation.matching import require_scale
from gpuforest.tools.annotation.model import CellTypeModel

if TYPE_CHECKING:
    from anndata import AnnData

Labelled = tuple[GeneMatrix, pd.Categorical]


def train(
    reference: "AnnData | Sequence[AnnData]",
    labels: str | Sequence[str],
    *,
    genes: Iterable[str] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    **options: Any,
) -> CellTypeModel:
    """Learn the cell types of one or more labelled references.

    Parameters
    ----------
    reference
        An AnnData, in memory or backed, or a list of them. Their genes and types may differ.
    labels
        The column of obs with the cell types, or one for each reference. Cells without a label, or
        with one such as "unknown", are left out with a warning, and so is a type of one cell.
    genes
        Restrict the model to this panel.
    layer, use_raw
        The matrix to use. By default, the one with the most genes whose values are usable.
    gene_symbols
        A column of var to take gene names from, in place of `var_names`.
    scale
        "counts" (also CPM, TPM), "log1p", "log2", "log10" or "sqrt". By default the values show it.
    classifier : default None
        A gpuforest classifier to use in place of the class-balanced extremely randomised trees.
    linear : default True
        Average the forest's votes with a logistic regression on the same genes.
    n_markers : default 100
        The marker genes to select for each type. None uses all genes.
    hierarchy : default True
        True learns a tree of the types, and False does without. Or give one, as a mapping from
        groups to members: `{"lymphoid": ["B", {"T": ["CD4 T", "CD8 T"]}]}`.
    random_state : default 0
        The seed.
    backend, n_jobs : default None
        As for the estimators. By default, the best backend and all cores.
    verbose : default True
        Show progress bars, on a terminal only.
    """
    labelled = labelled_references(reference, labels, layer, use_raw, gene_symbols, scale)
    for expression, _ in labelled:
        require_scale(expression)
    if genes is None:
        return train_on(labelled, [expression.genes for expression, _ in labelled], **options)

    panel = respelled(plain_names(genes).unique(), labelled[0][0].genes)
    panels = [shared_genes(e.gene_list, GeneList("the panel", panel)) for e, _ in labelled]
    for found in panels:
        if len(lacking := panel.difference(found)):
            warnings.warn(
                f"The reference lacks {len(lacking):,} of the panel's {len(panel):,} genes, "
                f"such as {examples(lacking)}.",
                stacklevel=2,
            )
    return train_on(labelled, panels, **options)


def labelled_references(
    reference: "AnnData | Sequence[AnnData]",
    labels: str | Sequence[str],
    layer: str | None,
    use_raw: bool | None,
    gene_symbols: str | None,
    scale: str | None,
) -> list[Labelled]:
    """The checked matrix and labels of each reference. `gene_symbols` is used where it exists."""
    references = as_list(reference)
    columns: list[Any] = (
        list(labels) if isinstance(labels, list | tuple) else [labels] * len(references)
    )
    if not references or len(columns) != len(references):
        raise ValueError(
            f"There are {len(references)} references and {len(columns)} names in labels. "
            "Name one column of obs for all the references, or one for each."
        )
    anywhere = any(has_var_column(adata, gene_symbols) for adata in references)
    labelled: list[Labelled] = []
    for adata, column in zip(references, columns, strict=True):
        symbols = None if anywhere and not has_var_column(adata, gene_symbols) else gene_symbols
        types = training_types(adata, column)
        wanted = labelled[0][0].genes if labelled else None  # so that all have one spelling
        expression = as_counts(adata, "reference", layer, use_raw, symbols, scale, wanted)
        labelled.append((expression, types))
    return labelled


def train_on(
    labelled: list[Labelled],
    panels: list[pd.Index],
    *,
    classifier: Any = None,
    linear: bool = True,
    n_markers: int | None = 100,
    hierarchy: bool | Mapping[str, Any] = True,
    random_state: int = 0,
    backend: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = True,
) -> CellTypeModel:
    """Learn each reference on its panel of genes. The options are described in `train`."""
    if classifier is not None and not (
        isinstance(classifier, Serializable) and is_classifier(classifier)
    ):
        raise TypeError(f"classifier must be a gpuforest classifier, not {classifier!r}.")
    if n_markers is not None and not (isinstance(n_markers, Integral) and n_markers > 0):
        raise ValueError(f"n_markers must be a positive integer or None, not {n_markers!r}.")
    if min(map(len, panels)) < 2:
        raise ValueError("At least two genes are needed, since cells are scaled to equal totals.")
    if not isinstance(hierarchy, bool):
        _warn_of_unknown_types(hierarchy, [types for _, types in labelled])

    seed = int(np.random.randint(2**31) if random_state is None else random_state)  # noqa: NPY002
    chosen = hardware(backend, n_jobs)
    recipe = Recipe(classifier, linear, n_markers, hierarchy, seed, chosen, verbose)
    with blas_threads(n_jobs):
        references = [
            learn(expression, types, panel, recipe)
            for (expression, types), panel in zip(labelled, panels, strict=True)
        ]
    params: dict[str, str | int | bool] = {
        "classifier": "default" if classifier is None else repr(classifier),
        "linear": bool(linear),
        "n_markers": "all" if n_markers is None else int(n_markers),
        "hierarchy": ("learned" if hierarchy else "none")
        if isinstance(hierarchy, bool)
        else "given",
        "random_state": seed,
    }
    return CellTypeModel(references, params)


def _warn_of_unknown_types(tree: Mapping[str, Any], labels: list[pd.Categorical]) -> None:
    parents = parents_in(tree)
    leaves = parents.keys() - parents.values() - {ROOT}
    if unknown := sorted(leaves.difference(*(types.categories for types in labels))):
        warnings.warn(f"The hierarchy has types that no reference has: {unknown}.", stacklevel=4)


def as_list(reference: "AnnData | Sequence[AnnData]") -> list["AnnData"]:
    references = list(reference) if isinstance(reference, list | tuple) else [reference]
    for adata in references:
        require_anndata(adata, "reference")
    return references


def has_var_column(adata: "AnnData", column: str | None) -> bool:
    return column in adata.var or (adata.raw is not None and column in adata.raw.var)
