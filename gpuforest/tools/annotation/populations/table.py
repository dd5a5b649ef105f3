"""The table of populations that a user reads."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuforest.tools.annotation.populations.novelty import PopulationScores

MIN_LISTED_CHANGE, N_LISTED = np.log(3), 10  # of the genes of each kind


class Populations(NamedTuple):
    of_cell: pd.Categorical  # missing for a cell that has no markers
    table: pd.DataFrame  # a row for each, the new ones first


def population_table(
    of_cell: np.ndarray, verdicts: pd.DataFrame, found: PopulationScores, genes: pd.Index
) -> Populations:
    """Name each population, and list the genes that it gains and lacks.

    `verdicts` has its `nearest_type`, `is_new` and `sum_of`. Genes that no other population gains
    are listed first.
    """

    def listed(changes: np.ndarray, ranks: np.ndarray) -> str:
        (changed,) = np.nonzero(changes > MIN_LISTED_CHANGE)
        return ", ".join(genes[changed[np.argsort(-ranks[changed], kind="stable")[:N_LISTED]]])

    table = verdicts.assign(
        similarity=found.similarity,
        genes_gained=list(map(listed, found.gains, found.gains + found.own_gains.clip(0))),
        genes_lacking=list(map(listed, found.losses, found.losses)),
    )
    table.insert(0, "cells", np.bincount(of_cell[of_cell >= 0], minlength=len(table)))
    table = table.query("cells > 0").sort_values(
        ["is_new", "cells"], ascending=False, kind="stable"
    )
    stems = (
        table["nearest_type"].mask(table["is_new"], "new").mask(table["sum_of"] != "", "doublets")
    )
    names = pd.Index(stems + " " + (stems.groupby(stems).cumcount() + 1).astype(str), object)
    populations = pd.Categorical.from_codes(table.index.get_indexer(of_cell), names.rename(None))
    return Populations(populations, table.set_axis(names.rename("population")))
