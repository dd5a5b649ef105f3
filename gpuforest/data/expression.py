"""The cells of one study, normalised alike, for the tools that compare them with each other."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.choice import as_counts, as_written
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import measured_in_all
from gpuforest.data.scale import BASES, ScaleError

if TYPE_CHECKING:
    from anndata import AnnData

_TOTAL_TOLERANCE = 0.05  # totals within this share of each other were normalised alike
_MIN_VALUES = 20  # a cell with fewer can fit another scale by chance
_MIN_CELLS = 5  # with one total, or with one gene
_MIN_GENES = 10
_MIN_BATCH_RATIO = 1.25  # by which three genes in four are higher in a batch with another total


def study_counts(
    adata: "AnnData",
    layer: str | None,
    use_raw: bool | None,
    gene_symbols: str | None,
    scale: str | None,
    batches: Iterable[pd.Categorical] = (),
    n_threads: int = 1,
) -> GeneMatrix:
    """The counts of the genes that were measured in all cells. Warnings count the other columns.

    `batches` are groups, such as conditions or samples, that may have been joined with padding.
    """
    counts = as_counts(
        adata, "data", layer, use_raw, gene_symbols, scale, is_compared=False, n_threads=n_threads
    )
    if counts.genes.empty:
        raise ValueError(f"The data's {counts.source} has no genes.")
    counts = measured_in_all(replace(counts, n_threads=n_threads), batches)
    if counts.genes.empty:
        raise ValueError(
            "Every gene is zero throughout some batch of cells, as if data sets with no gene in "
            "common had been joined. Give their genes the same names, or analyse them apart."
        )
    return _with_warnings(counts)


def log_values(counts: GeneMatrix) -> GeneMatrix:
    """Leave evenly normalised logarithms as they are, so that thresholds hold for the user's X.

    Anything else becomes log1p of counts per 10,000.
    """
    if counts.scale.name in BASES and not _is_normalised_unevenly(counts):
        return replace(counts, survey=None)
    return counts.normalised()


def network_values(
    data: "AnnData | pd.DataFrame",
    layer: str | None,
    use_raw: bool | None,
    gene_symbols: str | None,
    normalize: bool,
) -> GeneMatrix:
    """X, or the matrix that was asked for, as it is.

    With `normalize`, an AnnData loses its padded genes, and it is log-normalised if it holds counts
    or its cells were normalised in different ways.
    """
    values = as_written(data, layer, use_raw, gene_symbols)
    if normalize and not isinstance(data, pd.DataFrame):
        with suppress(ScaleError):  # such as z-scores
            counts = values.with_survey()
            if counts.scale.is_proved or _holds_counts(counts):
                counts = measured_in_all(counts)
                is_uneven = _holds_counts(counts) or _is_normalised_unevenly(counts)
                values = counts.normalised() if is_uneven else replace(counts, survey=None)
    return _with_warnings(values)


def _holds_counts(matrix: GeneMatrix) -> bool:
    """Whole numbers, or fractions whose totals rise with the genes detected, unlike CPM's."""
    if matrix.scale.name != "counts" or matrix.surveyed.depth.counts:
        return matrix.scale.name == "counts"
    sample = matrix.surveyed.sample
    cells = pd.DataFrame({"genes": np.diff(sample.indptr), "total": sample.sum(axis=1)})
    return bool(cells["total"].std() > _TOTAL_TOLERANCE * cells["total"].mean() > 0) and bool(
        cells.corr("spearman").iloc[0, 1] > 0.5
    )


def _is_normalised_unevenly(matrix: GeneMatrix) -> bool:
    """Whether cells are on different scales, or were normalised to different totals."""
    is_telling = matrix.surveyed.n_values >= _MIN_VALUES
    if len(np.unique(matrix.scale.of_cells(np.flatnonzero(is_telling)))) > 1:
        return True
    counts = matrix.sample(matrix.genes)
    if not is_telling.any() or np.allclose(counts.data, np.rint(counts.data), atol=1e-3):
        return False  # whole counts were never normalised at all
    if is_uneven := _has_several_totals(counts.sum(axis=1)) or _has_a_higher_batch(counts):
        warnings.warn(
            "The cells seem to have been normalised to different totals, so all are normalised "
            f"anew, over the {len(matrix.genes):,} genes that are there.",
            stacklevel=4,
        )
    return is_uneven


def _has_several_totals(totals: np.ndarray) -> bool:
    """Whether nearly all cells add up to one of several numbers."""
    logs = np.sort(np.log(totals[totals > 0]))
    runs = np.split(logs, np.flatnonzero(np.diff(logs) > _TOTAL_TOLERANCE) + 1)
    runs = [run for run in runs if len(run) >= _MIN_CELLS]
    is_even = [np.subtract(*np.quantile(run, [0.9, 0.1])) < _TOTAL_TOLERANCE for run in runs]
    n_even = sum(len(run) for run, even in zip(runs, is_even, strict=True) if even)
    return len(runs) > 1 and n_even > 0.9 * len(logs)


def _has_a_higher_batch(counts: sp.csr_array) -> bool:
    """Whether some cells have more of most genes, which shows even in a subset of the genes.

    Half of the genes part the cells into those with low and high totals. The other half, which
    chance has not parted, are compared.
    """
    logs = np.log1p(counts[:, ::2].sum(axis=1))
    is_high, others = logs > np.mean(np.quantile(logs, [0.01, 0.99])), counts[:, 1::2]
    high, low = others[is_high], others[~is_high]
    is_seen = np.minimum((high > 0).sum(axis=0), (low > 0).sum(axis=0)) >= _MIN_CELLS
    ratios = high.mean(axis=0)[is_seen] / low.mean(axis=0)[is_seen]
    return len(ratios) >= _MIN_GENES and bool(np.quantile(ratios, 0.25) > _MIN_BATCH_RATIO)


def _with_warnings(matrix: GeneMatrix) -> GeneMatrix:
    for note in matrix.notes:
        warnings.warn(note, stacklevel=4)
    return matrix
