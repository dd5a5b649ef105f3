"""Scoring an annotation against known labels."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

from gpuforest.data.labels import UNASSIGNED, obs_column, true_types
from gpuforest.io.names import examples
from gpuforest.tools.annotation.parameters import documented
from gpuforest.tools.annotation.results import annotation_info

if TYPE_CHECKING:
    from anndata import AnnData

NO_MATCH = (
    "No true label is the name of one of the model's types, so there are no scores. If only the "
    "names differ, read the cross-table and give a mapping (mapping=, or --truth-mapping)."
)


@dataclass(frozen=True, repr=False)
class Evaluation:
    """How an annotation compares with the truth. Cells with no true label are left out.

    Attributes
    ----------
    categories
        Cells in each of the six categories of scClassify (Lin et al. 2020), by `gpuforest_label`.
        A cell of a type that the model knows is "correct", "intermediate" (in a group that holds
        its type), "misclassified" or "incorrectly unassigned". A cell of any other type is
        "correctly unassigned" or "error assigned", which includes being put in a group.
    per_type
        Precision, recall, F1 and cells of `gpuforest_best`, over the cells of known types.
    confusion
        Cells by true type (rows) and `gpuforest_label` (columns).
    other_types
        The true types that the model has no type of that name for.
    """

    categories: pd.Series
    per_type: pd.DataFrame
    confusion: pd.DataFrame
    other_types: list[str]

    @property
    def accuracy(self) -> float:
        """The share of cells of known types whose `gpuforest_best` is right."""
        cells = self.per_type["cells"]
        return (
            float((self.per_type["recall"] * cells).sum() / cells.sum()) if len(cells) else np.nan
        )

    @property
    def macro_f1(self) -> float:
        return float(self.per_type["f1"].mean())

    @property
    def coverage(self) -> str:
        """The cells that `accuracy` and `macro_f1` are of, among all that have a true label."""
        return f"{int(self.per_type['cells'].sum()):,} of {self.categories.sum():,} cells"

    def __repr__(self) -> str:
        if self.per_type.empty:
            return f"{NO_MATCH}\n\n{self.confusion.to_string()}"
        others = f"\n\nNot among the model's types, and so counted as new: {self.other_types}"
        return (
            f"Accuracy {self.accuracy:.3f}, macro-F1 {self.macro_f1:.3f}, on {self.coverage}\n\n"
            f"{self.categories.to_string()}\n\n{self.per_type.round(3).to_string()}"
        ) + others * bool(self.other_types)


@documented
def evaluate(
    adata: "AnnData",
    labels: str,
    *,
    key: str = "gpuforest",
    mapping: Mapping[str, str] | None = None,
) -> Evaluation:
    """Compare an annotation with the true types.

    Parameters
    ----------
    adata
        Cells that `annotate` has labelled.
    labels
        The column of obs with their true types.
    {key}
    mapping
        From true labels to the model's names for them. Labels that it omits stay as they are,
        unless the `mapping` that the model was trained with renames them.

    Returns
    -------
    Evaluation
        It prints as a summary, and has `accuracy`, `macro_f1` and the tables behind them.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> query = cells[1::2].copy()
    >>> gpuforest.annotate(query, reference=cells[::2], labels="bulk_labels")
    >>> gpuforest.evaluate(query, "bulk_labels").accuracy > 0.7
    True
    """
    info, types = annotation_info(adata, key), true_types(adata, labels)
    truth, best, label = (
        pd.Series(np.asarray(column, object)[types.notna()])
        for column in (types, obs_column(adata, f"{key}_best"), obs_column(adata, f"{key}_label"))
    )
    if mapping is not None:
        names = {str(old): str(new) for old, new in dict(mapping).items()}
        if names.keys().isdisjoint(types.categories):
            raise ValueError(
                f"The mapping must go from true labels, such as {examples(types.categories)}, to "
                f"the model's types. It goes from {examples(names)}."
            )
        truth = truth.map(lambda name: names.get(name, name))
    classes = set(info["classes"])
    merged = {old: new for old, new in info["mapping"] if new in classes}
    truth = truth.map(lambda name: name if name in classes else merged.get(name, name))
    known, unassigned, correct = truth.isin(classes), label == UNASSIGNED, label == truth
    in_group = pd.MultiIndex.from_arrays([label, truth]).isin([tuple(p) for p in info["groups"]])
    categories = {
        "correct": known & correct,
        "intermediate": known & in_group,
        "misclassified": known & ~(correct | in_group | unassigned),
        "incorrectly unassigned": known & unassigned,
        "correctly unassigned": ~known & unassigned,
        "error assigned": ~known & ~unassigned,
    }

    present = sorted(truth[known].unique())
    per_type = pd.DataFrame(index=present, columns=["precision", "recall", "f1", "cells"])
    if not present:
        warnings.warn(NO_MATCH, stacklevel=2)
    else:
        scores = precision_recall_fscore_support(
            truth[known], best[known], labels=present, average=None, zero_division=0
        )
        per_type = pd.DataFrame(dict(zip(per_type.columns, scores, strict=True)), present)

    # Known types come first on both axes, so that right answers lie on the diagonal.
    other_types = sorted(truth[~known].unique())
    others = sorted(set(label) - set(present), key=lambda name: (name == UNASSIGNED, name))
    confusion = pd.crosstab(truth.rename("truth"), label.rename("label"))
    return Evaluation(
        pd.Series({name: int(cells.sum()) for name, cells in categories.items()}),
        per_type,
        confusion.reindex(
            index=[*present, *other_types], columns=[*present, *others], fill_value=0
        ),
        other_types,
    )
