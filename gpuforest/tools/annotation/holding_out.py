"""Predictions for the cells of a reference, each from a model that was trained without it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gpuforest.progress import progress
from gpuforest.tools.annotation import folds
from gpuforest.tools.annotation.hardware import blas_threads
from gpuforest.tools.annotation.learning import Labelled, Settings, learn
from gpuforest.tools.annotation.rejection import Thresholds
from gpuforest.tools.annotation.voting import Committee, Prediction

N_FOLDS = 5


def held_out_predictions(
    reference: Labelled, genes: pd.Index, settings: Settings, thresholds: Thresholds
) -> Iterator[tuple[object, np.ndarray, Committee, Prediction]]:
    """Hold out each batch in turn, or each of five folds if there are no batches.

    Yields its name, a mask of its cells, the model of the other cells, and what that predicts.
    """
    expression, types, batches = reference
    if batches is None:
        rng = np.random.default_rng(settings.random_state)
        fold = folds.by_cell(types.codes.astype(np.intp), N_FOLDS, rng)
        batches = pd.Categorical.from_codes(fold, range(N_FOLDS)).remove_unused_categories()
    if batches.categories.empty:
        raise ValueError("No cell can be held out, since every type has only two.")

    quiet = replace(settings, verbose=False)
    with progress(len(batches.categories), "Holding out", "model", settings.verbose) as bar:
        for code, name in enumerate(batches.categories):
            inside = batches.codes == code
            with blas_threads(settings.hardware.get("n_jobs")):
                model = learn(_without(reference, inside, name), genes, quiet)
                committee = Committee([model], settings.hardware, thresholds)
                prediction = committee.predict(expression, chosen=inside)
            yield name, inside, committee, prediction
            bar.update()


def _without(reference: Labelled, inside: np.ndarray, name: object) -> Labelled:
    """As if the cells `inside` had no label, nor those of a type that is then left with one."""
    types = reference.types.copy()
    types[inside] = np.nan
    types = types.remove_categories(types.categories[types.value_counts().to_numpy() < 2])
    if len(types.categories) < 2:
        raise ValueError(f"Without the batch {name!r}, the reference has fewer than two types.")
    batches = reference.batches
    if batches is not None and len(np.unique(batches.codes[types.notna()])) < 2:
        batches = None
    return Labelled(reference.expression, types, batches)
