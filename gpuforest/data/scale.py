"""Telling counts from logarithms by the values themselves, and undoing the logarithm."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

# Each scale, and the function that makes its values proportional to counts again.
UNDO: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "counts": lambda values: values,
    "log1p": np.expm1,
    "log2": lambda values: np.expm1(values * np.log(2)),
    "log10": lambda values: np.expm1(values * np.log(10)),
    "log1p-twice": lambda values: np.expm1(np.expm1(values)),
}
LARGEST_LOG = 25  # log2 of 33 million
LARGEST_TOTAL = 2e6  # nobody normalises a cell to more than a million
SAMPLED_CELLS = 500


class ScaleError(ValueError):
    """A matrix holds values that cannot be turned back into counts."""


class Scale(NamedTuple):
    """A key of `UNDO`, and how it is known. "counts" also covers CPM, TPM and the like."""

    name: str
    evidence: str
    guessed: bool = False


def judge_scale(blocks: Iterable[sp.csr_array], n_cells: int, stated: str | None = None) -> Scale:
    """Check every value of a matrix and find its scale, unless that is `stated`."""
    if stated is not None and stated not in UNDO:
        raise ValueError(f"scale must be one of {', '.join(UNDO)}, not {stated!r}.")
    largest, whole, cells = 0.0, True, []
    stride = max(1, n_cells // SAMPLED_CELLS)
    for block in blocks:
        if not np.isfinite(block.data).all():
            raise ScaleError("it has missing or infinite values")
        if (block.data < 0).any():
            raise ScaleError("it has negative values, so it is scaled (z-scores) or corrected")
        largest = max(largest, block.data.max(initial=0))
        whole = whole and _is_whole(block.data)
        sample = block[::stride]
        cells += [values for values in np.split(sample.data, sample.indptr[1:-1]) if len(values)]

    if stated is not None:
        if stated != "counts" and largest > LARGEST_LOG:
            raise ScaleError(f"its values reach {largest:g}, too high for scale {stated!r}")
        return Scale(stated, "as stated")
    if whole:
        return Scale("counts", "all values are whole numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        return _by_steps(cells) or _by_totals(cells) or _by_size(cells, largest)


def _is_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def _by_steps(cells: list[np.ndarray]) -> Scale | None:
    """A cell's lowest values stand for 1, 2 and a few molecules, whatever genes were dropped."""
    votes = dict.fromkeys(UNDO, 0)
    for values in cells:
        lowest = np.unique(values)[:3]
        if len(lowest) < 2:
            continue
        errors = {name: _step_error(undo(lowest)) for name, undo in UNDO.items()}
        name = "counts" if _is_whole(values) else min(errors, key=errors.__getitem__)
        votes[name] += errors[name] < 0.02 or _is_whole(values)

    first, second = sorted(votes, key=votes.__getitem__, reverse=True)[:2]
    if votes[first] < max(1, len(cells) / 4):
        return None
    if votes[second] >= max(3, len(cells) / 20):
        raise ScaleError(f"some of its cells are on the scale {first!r} and others on {second!r}")
    return Scale(first, "on this scale a cell's values are multiples of its lowest")


def _step_error(lowest: np.ndarray) -> float:
    steps = lowest / lowest[0]
    error = max(abs(steps[1] - 2), abs(steps[-1] - np.rint(steps[-1])))
    return float(error) if steps[-1] < 1000 else np.inf


def _by_totals(cells: list[np.ndarray]) -> Scale | None:
    """Normalised cells add up to a power of ten, or else all to the same number."""
    fitting = []
    for name, undo in UNDO.items():
        totals = np.array([undo(values).sum() for values in cells])
        target = np.median(totals) if len(cells) > 2 else 10 ** np.rint(np.log10(totals))
        if np.mean(abs(totals / target - 1) < 1e-3) > 0.75:
            fitting.append(name)
    return Scale(fitting[0], "on this scale cells have equal totals") if len(fitting) == 1 else None


def _by_size(cells: list[np.ndarray], largest: float) -> Scale:
    if largest > LARGEST_LOG:
        return Scale("counts", f"values reach {largest:g}, too high for logarithms")
    if cells and np.median([np.expm1(values).sum() for values in cells]) > LARGEST_TOTAL:
        return Scale("log2", "the values are too high for natural logarithms", guessed=True)
    return Scale("log1p", "the values are small fractions", guessed=True)
