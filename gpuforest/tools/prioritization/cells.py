"""Which cell types can be scored, and the cells of each that draws are taken from."""

import warnings
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuforest.data.copies import is_repeat
from gpuforest.data.groups import rank_in_group
from gpuforest.data.labels import rank_within_type
from gpuforest.io.names import examples
from gpuforest.tools.many_forests import seed_of
from gpuforest.tools.prioritization.study import Study
from gpuforest_kernels.cpu.threads import Threads

_N_DRAWS_READ = 50  # of a type and condition, the cells of so many draws are read
_MIN_SHARE_OUTSIDE_LARGEST = 0.25  # of a draw, which samples other than the largest must supply
_MAX_NAMED = 5  # types in a message


class CellsOfType(NamedTuple):
    name: Any
    cells: np.ndarray  # the rows that are read, in order
    study: Study  # of those rows
    n_cells: int  # read or not


def scorable_types(
    types: pd.Categorical,
    conditions: pd.Categorical,
    samples: pd.Categorical | None,
    original: np.ndarray,
    size: int,
    random_state: int,
    n_threads: int,
) -> list[CellsOfType]:
    """The types from which `size` cells of each condition can be drawn. Others get a warning.

    `original` has the cell that each is a copy of. Copies count once in a condition, and without
    samples those in different conditions are held out together.
    """
    names = conditions.categories
    is_known = conditions.notna() & (samples is None or samples.notna())
    is_copy = (
        is_repeat(original, types.codes, conditions.codes, is_known) & is_known & types.notna()
    )
    if is_copy.any():
        warnings.warn(f"Leaving out {is_copy.sum():,} exact copies of other cells.", stacklevel=3)
    if samples is not None:
        _check_replicates(
            Study.of(conditions.codes[is_known], samples.codes[is_known], len(names)), names
        )
    is_usable = is_known & ~is_copy

    def cells_or_fault(number: int) -> CellsOfType | str:
        name, (cells,) = types.categories[number], np.nonzero(is_usable & (types.codes == number))
        own = conditions.codes[cells], (original if samples is None else samples.codes)[cells]
        study = Study.of(*own, len(names))
        if fault := _why_unscorable(study, names, size):
            return fault
        rng = np.random.default_rng(seed_of(name, random_state))
        kept = _pool(study, _N_DRAWS_READ * size, rng)
        study = Study.of(own[0][kept], own[1][kept], len(names))
        return CellsOfType(name, cells[kept], study, len(cells))

    with closing(Threads(n_threads)) as threads:
        results = threads.each(cells_or_fault, range(len(types.categories)))
    found = [own for own in results if isinstance(own, CellsOfType)]
    by_name = zip(types.categories, results, strict=True)
    faults = {name: own for name, own in by_name if isinstance(own, str)}
    if faults:
        some = "; ".join(f"{str(name)!r} has {faults[name]}" for name in list(faults)[:_MAX_NAMED])
        some += f"; and {len(faults) - _MAX_NAMED:,} more" if len(faults) > _MAX_NAMED else ""
        need = f"Each condition needs {size} cells (subsample_size, --subsample-size)"
        need += "." if samples is None else ", from more than one sample."
        if len(names) > 2:
            need += " To compare fewer conditions, name them with conditions= (--compare)."
        if not found:
            raise ValueError(f"No cell type can be scored: {some}. {need}")
        count = f"{len(faults):,} of {len(types.categories):,}"
        warnings.warn(f"Leaving out {count} cell types: {some}. {need}", stacklevel=3)
    return found


def _check_replicates(study: Study, names: pd.Index) -> None:
    if len(single := names[study.n_samples < 2]):
        raise ValueError(
            f"To hold out whole samples, each condition needs at least two, and there are fewer "
            f"in {examples(single)}. Without sample_key (--sample-key) the cells can be compared, "
            "but a difference between the samples will then look like a response."
        )


def _why_unscorable(study: Study, names: pd.Index, size: int) -> str | None:
    """Why `size` cells of each condition cannot be drawn from a type, or None if they can."""
    n_cells = np.bincount(study.conditions, minlength=len(names))
    if n_cells.min() < size:
        return f"{n_cells.min():,} cells in {str(names[n_cells.argmin()])!r}"
    largest = np.zeros(len(names), np.intp)
    np.maximum.at(largest, study.unit_conditions, np.bincount(study.units))
    if (outside := n_cells - largest).min() < _MIN_SHARE_OUTSIDE_LARGEST * size:
        worst = outside.argmin()
        share = f"{largest[worst]:,} of its {n_cells[worst]:,} cells"
        return f"{share} in {str(names[worst])!r} from one sample"
    return None


def _pool(study: Study, max_cells: int, rng: np.random.Generator) -> np.ndarray:
    """Pick up to `max_cells` of each condition, as evenly as can be from its samples."""
    turn = rank_within_type(study.units, rng) + rng.random(len(study.units))
    order = np.argsort(turn)
    return np.sort(order[rank_in_group(study.conditions[order]) < max_cells])
