"""What a forest finds in a real condition and in sham ones, with and without its donors.

    python -m benchmarks.donors FILE.h5ad DONORS.csv

FILE has counts, and DONORS has a row for each of its cells and the column `donor`.
"""

import time
from pathlib import Path
from typing import Any

import anndata
import click
import numpy as np
import pandas as pd
import scipy.sparse as sp

import gpuforest
from gpuforest.data.matrix import log_normalise

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("file", type=FILE)
@click.argument("donors", type=FILE)
@click.option("--cell-type", default="CD14+ Monocytes", show_default=True)
@click.option("--condition", default="batch", show_default=True)
def main(file: Path, donors: Path, cell_type: str, condition: str) -> None:
    cells = anndata.read_h5ad(file)
    cells.obs["donor"] = pd.read_csv(donors)["donor"].to_numpy(str)
    cells = cells[cells.obs["cell_type"] == cell_type].copy()
    cells.X = log_normalise(sp.csr_array(cells.X))
    controls = cells[cells.obs[condition] == cells.obs[condition].iloc[0]].copy()
    names, rng = controls.obs["donor"].unique(), np.random.default_rng(0)
    shams = [controls.obs["donor"].isin(rng.permutation(names)[::2]) for _ in range(6)]

    _study(controls, shams[0], "donor")  # compiles
    rows = {}
    for groups in None, "donor":
        rows["real", str(groups)] = _study(cells, condition, groups)
        rows["sham", str(groups)] = pd.DataFrame(_study(controls, y, groups) for y in shams).mean()
    print(pd.DataFrame(rows).T.round(3))


def _study(cells: anndata.AnnData, y: Any, groups: str | None) -> pd.Series:
    model = gpuforest.RandomForestClassifier(400, oob_score=True, random_state=0, n_jobs=1)
    start = time.process_time()
    model.fit(cells, y, groups=groups)
    fitted = time.process_time()
    n_genes = (gpuforest.permutation_importance(model, cells, y)["q_value"] < 0.05).sum()
    seconds = {"fit": fitted - start, "importance": time.process_time() - fitted}
    return pd.Series({"score": model.oob_score_, "genes": n_genes, "any": n_genes > 0, **seconds})


if __name__ == "__main__":
    main()
