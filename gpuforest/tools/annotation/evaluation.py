"""Scoring an annotation against known labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

from gpuforest.data.labels import UNASSIGNED, true_types

if TYPE_CHECKING:
    from anndata import AnnData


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
    """

    categories: pd.Series
    per_type: pd.DataFrame
    confusion: pd.DataFrame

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

    def __repr__(self) -> str:
        return (
            f"Accuracy {self.accuracy:.3f}, macro-F1 {self.macro_f1:.3f}\n\n"
            f"{self.categories.to_string()}\n\n{self.per_type.round(3).to_string()}"
        )


def annotation_info(adata: "AnnData", key: str) -> dict[str, Any]:
    """uns[key], or an error if `annotate` has not written it."""
    if key not in adata.uns or f"{key}_label" not in adata.obs:
        raise ValueError(f"There is no annotation under the key {key!r}: run annotate first.")
    return adata.uns[key]


def evaluate(adata: "AnnData", labels: str, *, key: str = "gpuforest") -> Evaluation:
    """Compare the annotation that `annotate` wrote under `key` with the truth in obs[labels]."""
    info = annotation_info(adata, key)
    types = true_types(adata, labels)
    truth, best, label = (
        pd.Series(np.asarray(column, object)[types.notna()])
        for column in (types, adata.obs[f"{key}_best"], adata.obs[f"{key}_label"])
    )
    known, unassigned, correct = truth.isin(info["classes"]), label == UNASSIGNED, label == truth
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
    if present:
        scores = precision_recall_fscore_support(
            truth[known], best[known], labels=present, average=None, zero_division=0
        )
        per_type = pd.DataFrame(dict(zip(per_type.columns, scores, strict=True)), present)

    # Known types come first on both axes, so that right answers lie on the diagonal.
    rows = [*present, *sorted(truth[~known].unique())]
    others = sorted(set(label) - set(present), key=lambda name: (name == UNASSIGNED, name))
    confusion = pd.crosstab(truth.rename("truth"), label.rename("label"))
    return Evaluation(
        pd.Series({name: int(cells.sum()) for name, cells in categories.items()}),
        per_type,
        confusion.reindex(index=rows, columns=[*present, *others], fill_value=0),
    )
