"""Telling counts from logarithms by the values themselves, cell by cell, and undoing them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.data.scanning import MAX_LOG, Scan

# Each scale, and the function that makes its values proportional to counts again.
UNDO: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "counts": lambda values: values,
    "log1p": np.expm1,
    "log2": lambda values: np.expm1(values * np.log(2)),
    "log10": lambda values: np.expm1(values * np.log(10)),
    "log1p-twice": lambda values: np.expm1(np.expm1(values)),
    "sqrt": np.square,
}
SCALES = list(UNDO)
COUNTS, LOG2, SQRT = map(SCALES.index, ("counts", "log2", "sqrt"))
UNKNOWN = -1
BASES = "log1p", "log2", "log10"
MAX_TOTAL = 2e6  # nobody normalises a cell to more than a million
MAX_STRAYS = 10  # at most this many may be too high for logarithms, and not be genes
# Of the cells that prove their scale, so many are enough to show the usual total.
_N_SAMPLED_PER_BLOCK = 1_000
# The `step_error` that rounded values may have, and one so small that chance never gives it.
_LOOSE_FIT, _TIGHT_FIT = 0.02, 1e-4


class ScaleError(ValueError):
    """A matrix holds values that cannot be turned back into counts."""


class ValueScale(NamedTuple):
    """A key of `UNDO`, and how it is known. "counts" also covers CPM, TPM and the like."""

    name: str
    evidence: str
    is_proved: bool = True
    rivals: tuple[str, ...] = ()  # other bases that the values would fit as well
    exceptions: np.ndarray | None = None  # by cell: a place in SCALE_NAMES, or UNKNOWN for `name`

    def of_cells(self, cells: np.ndarray) -> np.ndarray:
        """The scale of each of these cells, as a place in `SCALES`."""
        own = np.full(len(cells), UNKNOWN) if self.exceptions is None else self.exceptions[cells]
        return np.where(own == UNKNOWN, SCALES.index(self.name), own)

    def undo(self, block: sp.csr_array, cells: np.ndarray) -> sp.csr_array:
        """The values of these cells, proportional to counts within each."""
        scales, values = self.of_cells(cells), block.data
        with np.errstate(over="ignore"):
            if len(in_use := np.unique(scales)) == 1:
                values = UNDO[SCALES[in_use[0]]](values)
            else:
                by_value = np.repeat(scales, np.diff(block.indptr))
                values = np.piecewise(values, by_value == np.c_[: len(SCALES)], [*UNDO.values()])
        return sp.csr_array((values, block.indices, block.indptr), shape=block.shape)


class ScaleEvidence(NamedTuple):
    """What each cell's values say of its scale."""

    n_values: np.ndarray
    is_whole: np.ndarray
    is_mostly_whole: np.ndarray  # of its values above 1, as when only some reads are shared out
    is_large: np.ndarray  # several values are too high for logarithms
    is_flat: np.ndarray  # values are sizeable and of one order of magnitude, as logarithms are
    step_error: np.ndarray  # (cells, scales): see `_step_errors`
    total: np.ndarray  # (cells, scales). NaN where it is not needed

    def has_no_steps(self) -> np.ndarray:
        """The cells whose values are multiples of their lowest on no scale."""
        return ~self.is_whole & (self.step_error.min(axis=1) > _LOOSE_FIT)


def examine(block: sp.csr_array, found: Scan) -> ScaleEvidence:
    """Collect the evidence of each cell in a block, from the block's `scan`."""
    if not np.isfinite(found.total).all():
        raise ScaleError("it has missing or infinite values")
    if found.least.any():
        raise ScaleError("it has negative values, so it is scaled (z-scores) or corrected")
    n_values, is_whole = found.n_values, found.n_fractions == 0
    errors, totals = np.full((2, len(n_values), len(UNDO)), np.nan, np.float32)
    totals[:, COUNTS] = found.total
    if is_whole.all():
        return ScaleEvidence(n_values, is_whole, is_whole, ~is_whole, ~is_whole, errors, totals)

    is_large = found.n_large > np.minimum(MAX_STRAYS, n_values / 4)
    mean = found.small_total / np.maximum(n_values, 1)
    is_flat = ~is_large & (mean >= 2) & (found.small_highest < 8 * mean)
    with np.errstate(over="ignore", invalid="ignore"):
        errors[:] = _step_errors(found.lowest)
        if ((is_open := ~(errors.min(axis=1) <= _TIGHT_FIT)) & ~is_whole).any():
            is_open[:: -(-len(is_open) // _N_SAMPLED_PER_BLOCK)] = True
            own = block[is_open].astype(np.float64)
            values, small = own.data, np.where(own.data > MAX_LOG, 0, own.data)
            for scale, undo in list(enumerate(UNDO.values()))[1:]:
                own.data = undo(values if scale == SQRT else small)
                totals[is_open, scale] = own.sum(axis=1)
    return ScaleEvidence(
        n_values, is_whole, found.whole_lead > 0, is_large, is_flat, errors, totals
    )


def _step_errors(lowest: np.ndarray) -> np.ndarray:
    """On each scale, how far a cell's three lowest values are from 1, 2 and a few molecules.

    That holds whatever genes were dropped. The values 0.69, 1.10 and 1.61 are 1, 2 and 4 under
    "log1p", which so has no error. As counts they are 1, 1.59 and 2.33 times the lowest, and the
    error is 0.41.
    """
    lowest[2] = np.where(np.isinf(lowest[2]), lowest[1], lowest[2])
    # 0.01, 0.02 and 0.03 are the steps of rounding, and say nothing.
    is_rounded = (lowest[0] < 0.25) & (abs(1000 * lowest[0] - np.rint(1000 * lowest[0])) < 1e-4)
    errors = []
    for undo in UNDO.values():
        second, third = undo(lowest[1:]) / undo(lowest[0])
        error = np.maximum(abs(second - 2), abs(third - np.rint(third)))
        errors.append(np.where((third < 1000) & ~is_rounded, error, 1))
    return np.transpose(errors)


def judge_scale(cells: ScaleEvidence, n_large_columns: int, hint: str | None = None) -> ValueScale:
    """Each cell's scale: by its own values if they prove one, and else by the cells like it.

    `n_large_columns` have a value that is too high for a logarithm. `hint` is the scale that the
    data says it has, and only chooses among those that fit.

    Take 900 cells of whole numbers beside 100 of log2 TPM, with some genes dropped. The 900 prove
    that they are counts. The 100 prove nothing, but look like logarithms, and their totals would
    be impossible in any base but 2. So the scale is "log2", and the 900 are its exceptions.
    """
    if cells.is_whole.all():
        return ValueScale("counts", "all values are whole numbers")
    own, evidence = _proved_scales(cells)
    n_proved = np.bincount(own[own != UNKNOWN], minlength=len(SCALES))
    is_open = (own == UNKNOWN) & (cells.n_values > 0)

    # Sort the cells that prove nothing by their looks.
    is_log = is_open & cells.is_flat
    own[is_open & cells.is_large] = COUNTS
    has_linear = n_proved[COUNTS] or cells.is_large.any() or n_large_columns > MAX_STRAYS
    if has_linear and not _are_normalised(cells.total[is_log]):
        is_log[:] = False  # they are the shallowest of the cells that are not logarithms

    # They take the scale that enough others prove, or else the one that their size allows.
    if n_proved[1:].sum() >= max(1, (is_open & ~cells.is_large).sum() / 3):
        scale = ValueScale(
            SCALES[1 + n_proved[1:].argmax()], evidence, n_proved.sum() >= is_open.sum()
        )
        own[is_log] = _other_batch(cells.total[is_log], SCALES.index(scale.name))
    elif is_log.sum() >= max(1, is_open.sum() / 100):
        scale = _by_size(cells.total[is_log], hint)
    elif n_proved[COUNTS] >= max(1, is_open.sum() / 3):
        scale = ValueScale(
            "counts", "most values are whole numbers, or multiples of a cell's lowest"
        )
    elif n_large_columns > MAX_STRAYS or cells.is_large.mean() > 0.5:
        scale = ValueScale("counts", "the values are too high for logarithms", is_proved=False)
    else:
        scale = _by_size(cells.total[is_open], hint)

    if (main := SCALES.index(scale.name)) != COUNTS and (has_linear or COUNTS in own):
        own[_are_linear(cells, own, is_log & (own == UNKNOWN), main)] = COUNTS
    own[own == main] = UNKNOWN
    return scale._replace(exceptions=own if (own != UNKNOWN).any() else None)


def _proved_scales(cells: ScaleEvidence) -> tuple[np.ndarray, str]:
    """The scale that each cell's own values prove, or UNKNOWN, and the commoner kind of proof."""
    own = _by_steps(cells)
    is_shared_out = (own == UNKNOWN) & cells.is_mostly_whole
    if is_shared_out.sum() > (~cells.is_whole).sum() / 4:  # fewer could be rounded logarithms
        own[is_shared_out] = COUNTS
    by_totals = _by_totals(cells.total, (own == UNKNOWN) & (cells.n_values > 0))
    if (by_totals != UNKNOWN).sum() > (own != UNKNOWN).sum():
        return np.maximum(own, by_totals), "on this scale cells have equal totals"
    return np.maximum(own, by_totals), "on this scale a cell's values are multiples of its lowest"


def _other_batch(totals: np.ndarray, base: int) -> int:
    """The scale of some cells whose totals would be impossible in this base, and else UNKNOWN."""
    if len(totals) < 5:
        return UNKNOWN
    is_possible = np.median(totals, axis=0) < MAX_TOTAL
    return UNKNOWN if is_possible[base] else LOG2 if is_possible[LOG2] else COUNTS


def _are_linear(cells: ScaleEvidence, own: np.ndarray, is_log: np.ndarray, base: int) -> np.ndarray:
    """Which unclear cells are counts, in a matrix of both counts and logarithms to this base.

    Counts that are taken for logarithms have far higher totals than the true logarithms have.
    """
    totals, is_unclear = cells.total[:, base], (own == UNKNOWN) & ~is_log
    is_mostly_linear = (own == COUNTS).sum() > (own > COUNTS).sum() + is_log.sum()
    usual = totals[((own == base) | is_log) & np.isfinite(totals)]
    if is_mostly_linear and ((cells.is_large & ~cells.is_whole).any() or not len(usual)):
        return is_unclear
    return is_unclear & (totals > (3 * np.quantile(usual, 0.95) if len(usual) else MAX_TOTAL))


def _by_steps(cells: ScaleEvidence) -> np.ndarray:
    """Each cell's scale by its `step_error`, or UNKNOWN.

    A loose fit counts only if many cells have it. The commonest scale wins where it fits nearly as
    well as the best.
    """
    errors = np.nan_to_num(cells.step_error, nan=1)
    best, error = errors.argmin(axis=1).astype(np.int8), errors.min(axis=1)
    fits = (error < _LOOSE_FIT) & ~cells.is_whole
    votes = np.bincount(best[fits], minlength=len(SCALES))
    is_common = votes >= max(1, (~cells.is_whole).sum() / 20)
    own = np.where(fits & (is_common[best] | (error < _TIGHT_FIT)), best, UNKNOWN).astype(np.int8)
    if is_common[commonest := votes.argmax()]:
        own[fits & (errors[:, commonest] < np.maximum(20 * error, _LOOSE_FIT))] = commonest
    own[cells.is_whole & (cells.n_values >= 3)] = COUNTS
    return own


def _by_totals(totals: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """The one scale on which a cell adds up to a power of ten or as most do, or else UNKNOWN."""
    own, totals = np.full(len(totals), UNKNOWN, np.int8), totals[is_open]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        is_round = abs(totals / 10 ** np.rint(np.log10(totals)) - 1) < 1e-3
        is_round &= totals < MAX_TOTAL  # as log10, a count of 30 makes a total of 10**30
        fits = is_round & (is_round.sum(axis=0) >= max(min(len(totals), 3), len(totals) / 100))
        if len(totals) > 2:
            is_usual = abs(totals / np.median(totals, axis=0) - 1) < 1e-3
            fits |= is_usual & (is_usual.mean(axis=0) > 0.75)
    own[is_open] = np.where(fits.sum(axis=1) == 1, fits.argmax(axis=1), UNKNOWN)
    return own


def _are_normalised(totals: np.ndarray) -> bool:
    """Whether some cells, if they are logarithms, have possible totals of about one size."""
    if len(totals) < 5:
        return False
    with np.errstate(invalid="ignore", divide="ignore"):
        low, high = np.quantile(np.log(totals[:, 1:SQRT]), [0.25, 0.75], axis=0)
    return bool(((high - low < 1) & (high < np.log(MAX_TOTAL))).any())


def _by_size(totals: np.ndarray, hint: str | None) -> ValueScale:
    """The base of logarithms that prove none: from which totals are possible, and nearly equal."""
    with np.errstate(invalid="ignore", divide="ignore"):
        logs = {base: np.log(totals[:, SCALES.index(base)]) for base in BASES}
        possible = [base for base in BASES if np.nanmedian(logs[base]) < np.log(MAX_TOTAL)]
        spread = {base: np.subtract(*np.nanquantile(logs[base], [0.9, 0.1])) for base in possible}
    if len(possible) < 2:
        return ValueScale("log2", "the values are too high for natural logarithms", is_proved=False)
    if hint in possible:
        return ValueScale(str(hint), "uns['log1p'] says so", is_proved=False)
    first, second, *_ = sorted(possible, key=spread.__getitem__)
    if len(totals) >= 20 and spread[first] < min(0.06, spread[second] / 2):
        return ValueScale(first, "on this scale cells have the most alike totals", is_proved=False)
    return ValueScale(possible[0], "the values are small fractions", False, tuple(possible[1:]))
