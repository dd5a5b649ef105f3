"""How accuracy grows with the size of the reference."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from gpuforest.data.labels import rank_within_type
from gpuforest.progress import progress
from gpuforest.tools.annotation.annotation import annotate
from gpuforest.tools.annotation.evaluation import evaluate
from gpuforest.tools.annotation.labelling import labelled_references
from gpuforest.tools.annotation.matching import require_scale
from gpuforest.tools.annotation.parameters import N_MARKERS, documented
from gpuforest.tools.annotation.query import Reading

if TYPE_CHECKING:
    from anndata import AnnData

TEST_SHARE, MOST_TEST_CELLS, MOST_TRAINING_CELLS = 0.25, 5_000, 20_000


@dataclass(frozen=True)
class LearningCurve:
    """Measured accuracies, and the power law `ceiling - gap * cells ** -rate` through them.

    Attributes
    ----------
    points : DataFrame
        The `cells`, `repeat`, `accuracy` and `macro_f1` of each model.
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
        fewest = cells.min()  # measured from here, all three unknowns are of the order of one
        weight = np.sqrt(cells / cells.max())  # small references are noisy, and far from the law
        ceiling, gap, rate = least_squares(
            lambda law: weight * (law[0] - law[1] * (cells / fewest) ** -law[2] - accuracy),
            x0=[accuracy.max(), np.ptp(accuracy), 0.5],
            bounds=([0, 0, 0.01], [1, 1, 5]),
        ).x
        return cls(points, float(ceiling), float(gap * fewest**rate), float(rate))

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
    classifier: Any = None,
    linear: bool = True,
    n_markers: int | None = N_MARKERS,
    hierarchy: bool | Mapping[str, Any] = False,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    random_state: int = 0,
    backend: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = True,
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
    {classifier} {linear} {n_markers}
    hierarchy
        As in `train`. It has no bearing on the accuracy.
    {layer} {use_raw} {gene_symbols} {scale} {random_state} {backend} {n_jobs} {verbose}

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

    reading = Reading(layer, use_raw, gene_symbols, scale)
    ((expression, types, _),) = labelled_references(reference, labels, reading)
    require_scale(expression)
    (usable,) = np.nonzero(types.notna())
    codes = types.codes[usable]
    type_sizes = np.bincount(codes)
    held_out = (type_sizes * min(TEST_SHARE, MOST_TEST_CELLS / len(codes))).astype(int)
    fewest, most = len(type_sizes), int((type_sizes - held_out).sum())
    if sizes is None:
        largest = min(most, MOST_TRAINING_CELLS)
        sizes = list(np.geomspace(min(max(20, 3 * fewest), largest), largest, 6).round())
    steps = sorted({int(size) for size in sizes})
    if len(steps) < 3 or steps[0] < 2 * fewest or steps[-1] > most or repeats < 1:
        raise ValueError(
            f"A curve needs one or more repeats of three or more sizes, from {2 * fewest:,} cells "
            f"to the {most:,} that are not held out. These are {repeats} repeats of {steps}."
        )

    def cells(rows: np.ndarray) -> "AnnData":
        chosen = np.isin(np.arange(len(types)), usable[rows])
        obs = pd.DataFrame({"type": types[chosen]}, np.flatnonzero(chosen).astype(str))
        return AnnData(expression.cells(chosen), obs, pd.DataFrame(index=expression.genes))

    options: dict[str, Any] = {"classifier": classifier, "linear": linear, "n_markers": n_markers}
    options |= {"hierarchy": hierarchy, "backend": backend, "n_jobs": n_jobs, "verbose": False}
    options |= {"random_state": random_state, "scale": "counts", "reference_scale": "counts"}
    rng, points = np.random.default_rng(random_state), []
    with progress(repeats * len(steps), "Learning curve", "model", verbose) as bar:
        for repeat in range(repeats):
            rank = rank_within_type(codes, rng) - held_out[codes]
            test, (pool,) = cells(np.flatnonzero(rank < 0)), np.nonzero(rank >= 0)
            turn = np.where(rank < 2, 0, rank / (type_sizes - held_out)[codes])
            pool = pool[np.argsort(turn[pool], kind="stable")]
            training = cells(pool[: steps[-1]])
            for size in steps:
                subset = training[usable[pool[:size]].astype(str)]
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "The query as a whole")  # of small subsets
                    annotate(test, reference=subset, labels="type", **options)
                result = evaluate(test, "type")
                points.append((size, repeat, result.accuracy, result.macro_f1))
                bar.update()
    return LearningCurve.fit(
        pd.DataFrame(points, columns=["cells", "repeat", "accuracy", "macro_f1"])
    )
