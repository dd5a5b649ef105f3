"""How accuracy grows with the size of the reference."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from gpuforest.data.choice import as_counts
from gpuforest.data.labels import rank_within_type
from gpuforest.tools.annotation.fitting import folds
from gpuforest.tools.annotation.holding_out import TrainTestSplit, hold_out
from gpuforest.tools.annotation.inputs.labelled import (
    LabelledCells,
    as_list,
    checked_mapping,
    one_reference,
)
from gpuforest.tools.annotation.inputs.options import MatrixOptions
from gpuforest.tools.annotation.parameters import N_MARKERS, TrainingOptions, documented
from gpuforest.tools.annotation.prediction import STRICTNESS, Thresholds

if TYPE_CHECKING:
    from anndata import AnnData

N_FOLDS, MAX_TEST_CELLS, MAX_TRAINING_CELLS = 4, 5_000, 20_000


@dataclass(frozen=True)
class LearningCurve:
    """Measured accuracies, and the power law `ceiling - gap * cells ** -rate` through them.

    Attributes
    ----------
    points : DataFrame
        The `cells`, `repeat`, `accuracy`, `macro_f1` and `given_a_type` of each model.
    ceiling, gap, rate : float
        The law's parameters.
    """

    points: pd.DataFrame
    ceiling: float
    gap: float
    rate: float

    @classmethod
    def fit(cls, points: pd.DataFrame) -> Self:
        """The law that comes nearest to `points`, a table of `cells` and `accuracy`."""
        cells, accuracy = points["cells"].to_numpy(float), points["accuracy"].to_numpy()
        smallest = cells.min()  # measured from here, all three unknowns are of the order of one
        weight = np.sqrt(cells / cells.max())  # small references are noisy, and far from the law
        ceiling, gap, rate = least_squares(
            lambda law: weight * (law[0] - law[1] * (cells / smallest) ** -law[2] - accuracy),
            x0=[accuracy.max(), np.ptp(accuracy), 0.5],
            bounds=([0, 0, 0.01], [1, 1, 5]),
        ).x
        return cls(points, float(ceiling), float(gap * smallest**rate), float(rate))

    def accuracy(self, cells: Any) -> Any:
        """The accuracy that the law expects from a reference of so many `cells`."""
        return self.ceiling - self.gap * np.asarray(cells, float) ** -self.rate

    def cells_needed(self, accuracy: float) -> int:
        """The reference size at which the law reaches `accuracy`, or the smallest one measured."""
        if accuracy >= self.accuracy(1e9):
            raise ValueError(
                f"More cells will not give an accuracy of {accuracy}: "
                f"the curve levels off at {self.accuracy(1e9):.3f}."
            )
        cells = (self.gap / (self.ceiling - accuracy)) ** (1 / self.rate)
        return max(math.ceil(cells), int(self.points["cells"].min()))


@documented
def learning_curve(
    reference: "AnnData",
    labels: str,
    *,
    sizes: Sequence[int] | None = None,
    repeats: int = 3,
    batch_key: str | None = None,
    mapping: Mapping[str, str] | None = None,
    classifier: Any = None,
    linear: bool = True,
    n_markers: int | None = N_MARKERS,
    hierarchy: bool | Mapping[str, Any] = True,
    strictness: float = STRICTNESS,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    random_state: int | None = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    verbose: int = 1,
) -> LearningCurve:
    """Train on random subsets of a reference, and test on cells that are in none of them.

    Each repeat holds out a quarter of every type, up to 5,000 cells. A subset has the types in
    their natural proportions, with at least two cells of each.

    Parameters
    ----------
    reference
        An AnnData, in memory or backed.
    labels
        The column of obs with the cell types.
    sizes
        The numbers of cells to train on. By default six, up to all the other cells or 20,000.
    repeats
        How many times to draw the subsets and the test cells.
    batch_key
        The column of obs with donors or batches, a quarter of which are then held out whole.
    {mapping} {classifier} {linear} {n_markers}
    hierarchy
        As in `train`. It has no bearing on the accuracy.
    {strictness} {layer} {use_raw} {gene_symbols} {scale}
    {random_state} {backend} {n_jobs} {verbose}

    Returns
    -------
    LearningCurve
        The measured `points`, and the law through them, which `cells_needed` inverts.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> curve = gpuforest.learning_curve(cells, "bulk_labels", sizes=[30, 60, 120], repeats=1)
    >>> list(curve.points["cells"])
    [30, 60, 120]
    """
    from anndata import AnnData

    options = TrainingOptions(
        classifier, linear, n_markers, False, random_state, backend, n_jobs, verbose
    )
    Thresholds.at(strictness)  # a mistake should not wait for the training
    mapping = checked_mapping(mapping, as_list(reference), labels).renamed
    reading = MatrixOptions(layer, use_raw, gene_symbols, scale)
    whole = one_reference(reference, labels, reading, batch_key, mapping)
    rng = np.random.default_rng(options.random_state)
    draws = [_draw(whole, repeat, rng) for repeat in range(max(repeats, 1))]
    n_types, n_available = len(whole.types.categories), min(len(pool) for pool, _ in draws)
    if sizes is None:
        largest = min(n_available, MAX_TRAINING_CELLS)
        sizes = list(np.geomspace(min(max(20, 3 * n_types), largest), largest, 6).round())
    steps = sorted({int(size) for size in sizes})
    if len(steps) < 3 or steps[0] < 2 * n_types or steps[-1] > n_available or repeats < 1:
        raise ValueError(
            f"A curve needs one or more repeats of three or more sizes, from {2 * n_types:,} cells "
            f"to the {n_available:,} that are not held out. These are {repeats} repeats of {steps}."
        )

    # The cells that are used come into memory, so that a large file is not read for each model.
    rows = np.unique(np.concatenate([np.r_[pool[: steps[-1]], test] for pool, test in draws]))
    counts = whole.expression.cells(np.isin(np.arange(len(whole.types)), rows))
    cells = AnnData(counts, var=pd.DataFrame(index=whole.expression.genes))
    used = LabelledCells(as_counts(cells, "reference", scale="counts"), whole.types[rows])
    splits = [
        TrainTestSplit(repeat, np.isin(rows, pool[:size]), np.isin(rows, test))
        for repeat, (pool, test) in enumerate(draws)
        for size in steps
    ]
    points = [
        {"cells": each.split.training.sum(), "repeat": each.split.name} | each.scores()
        for each in hold_out(used, used.expression.genes, splits, options, strictness)
    ]
    return LearningCurve.fit(pd.DataFrame(points))


def _draw(
    whole: LabelledCells, repeat: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The cells to train on, in the order in which subsets take them, and the cells to test."""
    codes = whole.types.codes.astype(np.intp)
    if whole.batches is None:
        sizes = np.bincount(codes[codes >= 0])
        is_held = (codes >= 0) & (rank_within_type(codes, rng) < sizes[codes] // N_FOLDS)
    else:
        fold, _ = folds.by_batch(codes, whole.batches.codes, N_FOLDS, rng)
        is_held = fold == repeat % (fold.max() + 1)
    (pool,) = np.nonzero((codes >= 0) & ~is_held)
    rank = rank_within_type(codes[pool], rng)
    turn = np.where(rank < 2, 0, rank / np.bincount(codes[pool])[codes[pool]])
    test = rng.permutation(np.flatnonzero(is_held))[:MAX_TEST_CELLS]
    return pool[np.argsort(turn, kind="stable")], test
