"""The table of the genes that mark each type."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuforest.tools.annotation.prediction import classes_of
from gpuforest.tools.annotation.reference import Reference

MAX_LOG2_FOLD_CHANGE = 4  # a marker's rank gains nothing from more


def marker_table(
    references: list[Reference], n_genes: int | None, with_importance: bool
) -> pd.DataFrame:
    """As `CellTypeModel.markers`. The importances take a walk over all trees."""
    n_each = n_genes if len(references) == 1 else None  # several are ranked by their means
    table = pd.concat(part for each in references for part in _parts(each, n_each, with_importance))
    table = table[table["type"].isin(classes_of(references))]
    table = table.groupby(["type", "gene"], as_index=False).mean()
    table.insert(2, "direction", np.where(table["effect"] > 0, "up", "down"))
    strength = _strength(table["effect"], table["log2_fold_change"])
    table = table.iloc[np.lexsort([-strength, table["type"]])]
    return table.groupby("type").head(n_genes or len(table)).reset_index(drop=True)


def _parts(
    reference: Reference, n_genes: int | None, with_importance: bool
) -> Iterator[pd.DataFrame]:
    """For each family, a row for each of its types and each of that type's strongest markers."""
    for number, classifier in enumerate(reference.classifiers):
        markers, shares = classifier.markers, classifier.evidence.shares.astype(float)
        others = (shares.sum(axis=0) - shares) / (len(shares) - 1)
        columns = {
            "type": np.array(reference.types, object)[classifier.types, None],
            "gene": reference.abundance.index[markers.genes].to_numpy(),
            "effect": markers.effects,
            "log2_fold_change": np.log2((shares + 1e-5) / (others + 1e-5)),
            "mean": markers.means,
        }
        if with_importance:  # a stack has none
            equal = 1 / len(markers.genes)
            columns["importance"] = getattr(classifier.forest, "feature_importances_", equal)
        (own,) = np.nonzero(reference.family[classifier.types] == number)
        strength = _strength(markers.effects, columns["log2_fold_change"])[own]
        chosen = own[:, None], np.argsort(-strength, axis=1, kind="stable")[:, :n_genes]
        yield pd.DataFrame(
            {name: np.broadcast_to(v, shares.shape)[chosen].ravel() for name, v in columns.items()}
        )


def _strength(effect: np.ndarray, log2_fold_change: np.ndarray) -> np.ndarray:
    """The product by which markers rank. All that are up come before any that is down."""
    fold_change = np.clip(log2_fold_change * np.sign(effect), 0.01, MAX_LOG2_FOLD_CHANGE)
    return np.where(effect > 0, effect * fold_change, -1 / (1 - effect * fold_change))
