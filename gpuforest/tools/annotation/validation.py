"""`cross_validate`: how well a reference labels a donor that it has not seen."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpuforest.tools.annotation.holding_out import each_batch, hold_out
from gpuforest.tools.annotation.inputs.labelled import as_list, checked_mapping, one_reference
from gpuforest.tools.annotation.inputs.options import MatrixOptions
from gpuforest.tools.annotation.parameters import N_MARKERS, TrainingOptions, documented
from gpuforest.tools.annotation.prediction import STRICTNESS, Thresholds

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
    backend: str = "auto",
    n_jobs: int | None = -1,
    verbose: int = 1,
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
        likeliest type, and `given_a_type` is the share that keep it, each judged on its own.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> cells.obs["donor"] = ["first", "second"] * 350
    >>> table = gpuforest.cross_validate(cells, "bulk_labels", batch_key="donor")
    >>> table["cells"].to_dict()
    {'first': 350, 'second': 350}
    """
    options = TrainingOptions(
        classifier, linear, n_markers, False, random_state, backend, n_jobs, verbose
    )
    Thresholds.at(strictness)  # a mistake should not wait for the training
    mapping = checked_mapping(mapping, as_list(reference), labels).renamed
    reading = MatrixOptions(layer, use_raw, gene_symbols, scale)
    labelled = one_reference(reference, labels, reading, batch_key, mapping)
    splits = each_batch(labelled, options.random_state)
    rows = {
        each.split.name: each.scores()
        | {"cells": len(each.truth), "new_type_cells": (each.truth < 0).sum()}
        for each in hold_out(labelled, labelled.expression.genes, splits, options, strictness)
    }
    columns = ["cells", "accuracy", "macro_f1", "given_a_type", "new_type_cells"]
    return pd.DataFrame(rows.values(), pd.Index(list(rows), name=batch_key or "fold"), columns)
