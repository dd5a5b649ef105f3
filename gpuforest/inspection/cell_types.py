"""What inspection asks of a `CellTypeModel`, which is no one forest and has no out-of-bag rows."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from gpuforest.data.choice import require_anndata
from gpuforest.data.labels import renamed, true_types


@runtime_checkable
class Annotator(Protocol):
    """A model that reads an AnnData by itself, and can be trained again without some cells."""

    @property
    def classes(self) -> pd.Index: ...

    @property
    def mapping(self) -> dict[str, str]: ...

    def predict_proba(self, query: Any) -> pd.DataFrame: ...

    def held_out_proba(self, reference: Any, labels: str) -> pd.DataFrame: ...


def unseen_proba(
    model: Annotator, cells: Any, labels: str, sample_weight: Any, groups: Any, held_out: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's probabilities from a model that has not seen it, and its place among the classes.

    The place is -1 for a cell without a label, or one that could not be held out.
    """
    require_anndata(cells, "X of a CellTypeModel")
    if sample_weight is not None or groups is not None:
        raise TypeError("A CellTypeModel takes no weights, so leave out sample_weight and groups.")
    types = renamed(true_types(cells, labels), model.mapping)
    truth = model.classes.get_indexer(types.astype(object))
    if (truth < 0).all():
        raise ValueError(f"No label in obs[{labels!r}] is the name of one of the model's types.")
    proba = (model.predict_proba(cells) if held_out else model.held_out_proba(cells, labels)).values
    return proba, np.where(np.isnan(proba[:, 0]), -1, truth)


def mislabel_scores(
    model: Annotator, cells: Any, labels: str, sample_weight: Any, groups: Any, held_out: bool
) -> pd.DataFrame:
    """The doubt in a label is the probability of all the other types."""
    proba, truth = unseen_proba(model, cells, labels, sample_weight, groups, held_out)
    is_scored = truth >= 0
    suggested = np.where(is_scored, proba.argmax(axis=1), -1)
    columns = {
        "label": renamed(true_types(cells, labels), model.mapping),
        "score": np.where(is_scored, 1 - proba[np.arange(len(truth)), truth], np.nan),
        "suggested": pd.Categorical.from_codes(suggested, model.classes),
    }
    return pd.DataFrame(columns, cells.obs_names)
