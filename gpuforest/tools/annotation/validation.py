"""`cross_validate`: how well a reference labels a donor that it has not seen."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from gpuforest.data.choice import require_anndata
from gpuforest.tools.annotation.holding_out import held_out_predictions
from gpuforest.tools.annotation.labelling import checked_mapping, labelled_references
from gpuforest.tools.annotation.matching import require_scale
from gpuforest.tools.annotation.parameters import N_MARKERS, documented, settings_from
from gpuforest.tools.annotation.query import Reading
from gpuforest.tools.annotation.rejection import MATCHES, STRICTNESS, Thresholds

if TYPE_CHECKING:
    from anndata import AnnData


@documented
def cross_validate(
    reference: "AnnData",
    labels: str,
    *,
    batch_key: str | None = None,
    mapping: Mapping[str, str] | None = None,
    classifier: Any = None,
    linear: bool = True,
    n_markers: int | None = N_MARKERS,
    strictness: float = STRICTNESS,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    random_state: int | None = 0,
    backend: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = True,
) -> pd.DataFrame:
    """Annotate each donor of a reference with a model that is trained on the other donors.

    Parameters
    ----------
    reference
        An AnnData, in memory or backed.
    labels
        The column of obs with the cell types.
    batch_key
        The column of obs with the donors or batches. Without it, each of five random folds of the
        cells is held out, which says nothing of the differences between donors.
    {mapping} {classifier} {linear} {n_markers} {strictness}
    {layer} {use_raw} {gene_symbols} {scale} {random_state} {backend} {n_jobs} {verbose}

    Returns
    -------
    DataFrame
        A row for each donor. `cells` counts its labelled cells, and `new_type_cells` those of them
        whose type the other donors lack. Over the rest, `accuracy` and `macro_f1` are those of the
        likeliest type, and `given_a_type` is the share whose label is a type.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> cells.obs["donor"] = ["first", "second"] * 350
    >>> table = gpuforest.cross_validate(cells, "bulk_labels", batch_key="donor")
    >>> table["cells"].to_dict()
    {'first': 350, 'second': 350}
    """
    require_anndata(reference, "reference")
    settings = settings_from(
        classifier, linear, n_markers, False, random_state, backend, n_jobs, verbose
    )
    thresholds, reading = Thresholds.at(strictness), Reading(layer, use_raw, gene_symbols, scale)
    mapping = checked_mapping(mapping, [reference], labels)
    (labelled,) = labelled_references(reference, labels, reading, batch_key, mapping)
    require_scale(labelled.expression)

    rows = {}
    for name, inside, committee, prediction in held_out_predictions(
        labelled, labelled.expression.genes, settings, thresholds
    ):
        truth = committee.classes.get_indexer(labelled.types[inside])
        known = truth >= 0
        truth, best = truth[known], prediction.proba[known].argmax(axis=1)
        rows[name] = {"cells": len(known), "new_type_cells": np.sum(~known)}
        if known.any():
            rows[name] |= {
                "accuracy": np.mean(best == truth),
                "macro_f1": f1_score(truth, best, labels=np.unique(truth), average="macro"),
                "given_a_type": np.mean(prediction.reason[known] == MATCHES),
            }
    columns = ["cells", "accuracy", "macro_f1", "given_a_type", "new_type_cells"]
    return pd.DataFrame(rows.values(), pd.Index(list(rows), name=batch_key or "fold"), columns)
