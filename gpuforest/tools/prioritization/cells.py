"""Which cell types can be scored, and the cells of each that draws are taken from."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuforest.data.copies import is_repeat
from gpuforest.data.groups import rank_in_group
from gpuforest.data.labels import rank_within_type
from gpuforest.io.names import examples
from gpuforest.tools.many_forests import seed_of
from gpuforest.tools.prioritization.study import Study

_POOL_DRAWS = 50  # of a type and condition, as many cells are read as so many draws take
_OUTSIDE_LARGEST = 0.25  # the share of a draw that samples other than the largest must supply
_NAMED = 5  # types in a message


class Population(NamedTuple):
    name: Any
    cells: np.ndarray  # those that are read, in order
    study: Study  # of those
    n_cells: int  # of all


def populations(
    types: pd.Categorical,
    conditions: pd.Categorical,
    samples: pd.Categorical | None,
    original: np.ndarray,
    size: int,
    random_state: int,
) -> list[Population]:
    """The types from which `size` cells of each condition can be drawn. Others get a warning.

    `original` has the cell that each is a copy of. Copies count once in a condition, and without
    samples those in different conditions are held out together.
    """
    names, found, faults = conditions.categories, [], {}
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
    for number, name in enumerate(types.categories):
        (cells,) = np.nonzero(is_known & ~is_copy & (types.codes == number))
        own = conditions.codes[cells], (original if samples is None else samples.codes)[cells]
        study = Study.of(*own, len(names))
        if fault := _fault(study, names, size):
            faults[name] = fault
            continue
        kept = _pool(study, _POOL_DRAWS * size, np.random.default_rng(seed_of(name, random_state)))
        study = Study.of(own[0][kept], own[1][kept], len(names))
        found.append(Population(name, cells[kept], study, len(cells)))

    if faults:
        some = "; ".join(f"{str(name)!r} has {faults[name]}" for name in list(faults)[:_NAMED])
        some += f"; and {len(faults) - _NAMED:,} more" if len(faults) > _NAMED else ""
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


def _fault(study: Study, names: pd.Index, size: int) -> str | None:
    """Why a type cannot be scored."""
    n_cells = np.bincount(study.conditions, minlength=len(names))
    if n_cells.min() < size:
        return f"{n_cells.min():,} cells in {str(names[n_cells.argmin()])!r}"
    largest = np.zeros(len(names), np.intp)
    np.maximum.at(largest, study.unit_conditions, np.bincount(study.units))
    if (outside := n_cells - largest).min() < _OUTSIDE_LARGEST * size:
        worst = outside.argmin()
        share = f"{largest[worst]:,} of its {n_cells[worst]:,} cells"
        return f"{share} in {str(names[worst])!r} from one sample"
    return None


def _pool(study: Study, most: int, rng: np.random.Generator) -> np.ndarray:
    """At most so many cells of each condition, as evenly as can be from its samples."""
    turn = rank_within_type(study.units, rng) + rng.random(len(study.units))
    order = np.argsort(turn)
    return np.sort(order[rank_in_group(study.conditions[order]) < most])
