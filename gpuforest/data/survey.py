"""One pass over a matrix, which checks every value and learns what is needed to read it."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.copies import fingerprints, originals
from gpuforest.data.scale import (
    COUNTS,
    MAX_STRAYS,
    SQRT,
    ScaleError,
    ScaleEvidence,
    ValueScale,
    examine,
    judge_scale,
)
from gpuforest.data.scanning import MAX_LOG, scan
from gpuforest_kernels.cpu.threads import Threads

N_SAMPLED_CELLS = 1_000
_MIN_LINES = 20  # cells and genes, to tell that genes were scaled
_MAX_PANEL_GENES = 100
MAX_THREADS = 8  # each holds a block, and one thread reads them all


class Depth(NamedTuple):
    """The genes and the counts of the median cell. What is not known is 0."""

    genes: int
    counts: int

    def __str__(self) -> str:
        known = [f"{number:,} {name}" for name, number in self._asdict().items() if number]
        return " and ".join(known) or "an unknown depth"


class Survey(NamedTuple):
    scale: ValueScale
    depth: Depth
    n_cells_with: np.ndarray  # by column
    strays: np.ndarray  # by column: whether it is too high to be a gene on that scale
    sampled: np.ndarray  # cells from all over the matrix
    sample: sp.csr_array  # their values
    n_values: np.ndarray  # by cell
    original: np.ndarray  # by cell: the first cell that has the same values
    is_discrete: bool  # whether most cells' values still show single molecules


def survey(
    blocks: Iterable[sp.csr_array],
    shape: tuple[int, int],
    stated: str | None,
    hint: str | None,
    n_threads: int = 1,
) -> Survey:
    """Go once through all blocks. The scale is `stated`, or else as from `judge_scale`."""
    sampled = np.unique(np.linspace(0, shape[0] - 1, N_SAMPLED_CELLS).astype(np.intp))

    def with_sampled_rows(first: int = 0) -> Iterator[tuple[sp.csr_array, np.ndarray]]:
        for block in blocks:
            yield block, sampled[(first <= sampled) & (sampled < first + block.shape[0])] - first
            first += block.shape[0]

    n_cells_with, found = np.zeros(shape[1], np.int64), []
    with closing(Threads(min(n_threads, MAX_THREADS))) as threads:
        for counts, *rest in threads.map(_survey_block, with_sampled_rows(), ahead=1):
            n_cells_with += counts
            found.append(rest)
    parts, prints, large, sample = zip(*found, strict=True)
    cells = ScaleEvidence(*map(np.concatenate, zip(*parts, strict=True)))
    values = sp.vstack(sample, "csr")
    anywhere, among_logs = (np.unique(np.concatenate(own)) for own in zip(*large, strict=True))

    scale = judge_scale(cells, len(anywhere), hint)
    if not scale.is_proved and _is_scaled(values):
        raise ScaleError("each gene has been divided by its spread, as by scanpy's `scale`")
    is_odd = cells.has_no_steps()
    if is_odd.mean() < 0.9 and _is_scaled(values[is_odd[sampled]]):
        raise ScaleError(
            f"in about {is_odd.sum():,} of its cells each gene has been divided by its spread"
        )
    if stated is not None:
        scale, among_logs = ValueScale(stated, "as stated"), anywhere
    else:
        _refuse_coarse(values, is_whole=bool(cells.is_whole.all()))
    scales, strays = scale.of_cells(np.arange(shape[0])), np.zeros(shape[1], bool)
    if not np.isin(scales, [COUNTS, SQRT]).all() and (stated or len(among_logs) <= MAX_STRAYS):
        strays[among_logs] = True
    if strays.sum() > min(MAX_STRAYS, shape[1] / 4):
        raise ScaleError(f"{strays.sum():,} of its columns are too high for scale {scale.name!r}")
    counts = np.median(cells.total[:, COUNTS]) if cells.is_whole.all() else 0
    depth = Depth(round(np.median(cells.n_values)), round(counts))
    is_discrete = bool(np.mean(is_odd & ~cells.is_mostly_whole) < 0.5)
    by_cell = cells.n_values, originals(np.concatenate(prints))
    return Survey(scale, depth, n_cells_with, strays, sampled, values, *by_cell, is_discrete)


def _survey_block(part: tuple[sp.csr_array, np.ndarray]) -> tuple[Any, ...]:
    """A block's cells by column, its evidence, fingerprints, too high columns and sampled rows."""
    block, sampled = part
    n_cells_with = np.zeros(block.shape[1], np.int64)
    scanned = scan(block, n_cells_with)
    found = examine(block, scanned)
    may_be_log = ~found.is_whole & ~found.is_large
    (high,) = np.nonzero(block.data > MAX_LOG if scanned.n_large.any() else [])
    of_log = may_be_log[np.searchsorted(block.indptr, high, side="right") - 1]
    large = [np.unique(block.indices[entries]) for entries in (high, high[of_log])]
    return n_cells_with, found, fingerprints(block), large, block[sampled].astype(float)


def _refuse_coarse(values: sp.csr_array, is_whole: bool) -> None:
    """Refuse binarised values and rounded logarithms, which vary less than Poisson counts."""
    if values.nnz < _MIN_LINES**2:
        return
    highest = values.max(axis=1).toarray()
    if (values.data == np.repeat(highest, np.diff(values.indptr))).all():
        raise ScaleError("it is binarised: its values are, or were, only 0 and 1")
    if is_whole and highest.max() <= MAX_LOG and min(values.shape) >= _MIN_LINES:
        common = values[:, np.argsort(-np.bincount(values.indices))[: _MIN_LINES // 2]].toarray()
        if np.mean(common.var(axis=0) < common.mean(axis=0) / 2) > 0.5:
            raise ScaleError(
                "its whole numbers vary less than counts can, so they may be rounded logarithms. "
                "If so, state their base with scale= (--scale)"
            )


def _is_scaled(values: sp.csr_array) -> bool:
    """Whether genes were scaled, which gives them one spread and the rarest the top values."""
    n_cells, n_values = values.shape[0], np.bincount(values.indices, minlength=values.shape[1])
    seen = n_values > 0
    if min(n_cells, seen.sum()) < _MIN_LINES:
        return False
    sums, squares = values.sum(axis=0)[seen], values.power(2).sum(axis=0)[seen]
    spread = np.sqrt(np.maximum(squares / n_cells - (sums / n_cells) ** 2, 0))
    genes = pd.DataFrame({"cells": n_values[seen], "mean": sums / n_values[seen]})
    if len(spread) < _MAX_PANEL_GENES:  # the few genes of a panel can be alike by design
        return bool(np.mean(abs(spread - 1) < 0.05) > 0.8)
    low, middle, high = np.quantile(spread, [0.25, 0.5, 0.75])
    is_alike = 0.8 < middle < 1.1 and high < 1.35 * low
    return bool(is_alike or genes.rank().corr().iloc[0, 1] < -0.5)
