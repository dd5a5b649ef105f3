"""The one loop that trains on some cells of a reference, and predicts others."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from gpuforest.progress import progress
from gpuforest.tools.annotation.fitting import folds
from gpuforest.tools.annotation.fitting.pipeline import fit_reference
from gpuforest.tools.annotation.hardware import processor_for
from gpuforest.tools.annotation.inputs.labelled import LabelledCells
from gpuforest.tools.annotation.parameters import TrainingOptions
from gpuforest.tools.annotation.prediction import MATCHES, STRICTNESS, Prediction, predict

N_FOLDS = 5


class TrainTestSplit(NamedTuple):
    name: object
    training: np.ndarray  # a mask of the reference's cells
    test: np.ndarray


class HeldOutResult(NamedTuple):
    """What a model of a split's training cells says of its test cells."""

    split: TrainTestSplit
    classes: pd.Index  # of that model
    truth: np.ndarray  # positions in `classes`, or -1 for a type that the training cells lack
    prediction: Prediction

    def scores(self) -> dict[str, float]:
        """The scores over the test cells of the model's types, or none without such cells."""
        known = self.truth >= 0
        truth, best = self.truth[known], self.prediction.best[known]
        if not known.any():
            return {}
        return {
            "accuracy": np.mean(best == truth),
            "macro_f1": f1_score(truth, best, labels=np.unique(truth), average="macro"),
            "given_a_type": np.mean(self.prediction.reason[known] == MATCHES),
        }


def each_batch(reference: LabelledCells, seed: int) -> list[TrainTestSplit]:
    """Hold out each batch in turn, or each of five folds if there are no batches."""
    if (batches := reference.batches) is None:
        codes = reference.types.codes.astype(np.intp)
        fold = folds.by_cell(codes, N_FOLDS, np.random.default_rng(seed))
        batches = pd.Categorical.from_codes(fold, range(N_FOLDS)).remove_unused_categories()
    if batches.categories.empty:
        raise ValueError("No cell can be held out, since every type has only two.")
    return [TrainTestSplit(name, batches != name, batches == name) for name in batches.categories]


def hold_out(
    reference: LabelledCells,
    genes: pd.Index,
    splits: list[TrainTestSplit],
    options: TrainingOptions,
    strictness: float = STRICTNESS,
) -> Iterator[HeldOutResult]:
    """Train and test a model for each split. A cell is judged without its population."""
    expression, quiet = reference.expression, replace(options, verbose=0, hierarchy=False)
    with (
        progress(len(splits), "Holding out", "model", options.verbose) as bar,
        processor_for(expression.n_cells, options.backend, options.n_jobs) as processor,
    ):
        for split in splits:
            model = fit_reference(_for_training(reference, split), genes, quiet, processor)
            prediction = predict([model], processor, expression, strictness, chosen=split.test)
            classes = pd.Index(model.types, dtype=object)
            truth = classes.get_indexer(reference.types[split.test])
            yield HeldOutResult(split, classes, truth, prediction)
            bar.update()


def _for_training(reference: LabelledCells, split: TrainTestSplit) -> LabelledCells:
    """The reference with labels only for the training cells of types that have two or more."""
    types = reference.types.copy()
    types[~split.training] = np.nan
    types = types.remove_categories(types.categories[types.value_counts().to_numpy() < 2])
    if len(types.categories) < 2:
        raise ValueError(
            f"Without the batch {split.name!r}, the reference has fewer than two types."
        )
    batches = reference.batches
    if batches is not None and len(np.unique(batches.codes[types.notna()])) < 2:
        batches = None
    return LabelledCells(reference.expression, types, batches)
