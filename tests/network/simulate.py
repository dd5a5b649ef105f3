"""A small network whose edges are known."""

import numpy as np
import pandas as pd

REGULATORS = ["TF0", "TF1", "TF2", "TF3", "TF4"]
EDGES = {("TF0", "A"), ("TF1", "B"), ("TF2", "C"), ("TF3", "C")}
SIGNS = {"TF0": 1, "TF1": -1, "TF2": 1, "TF3": 1}


def expression(n_cells=150, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.poisson(1.0, (n_cells, 5)), columns=REGULATORS)
    table["A"] = rng.poisson(5 * table["TF0"])
    table["B"] = rng.poisson(8 * (table["TF1"] == 0))
    table["C"] = rng.poisson(4 * table["TF2"] + 4 * table["TF3"])
    return table.set_axis([f"cell{i}" for i in range(n_cells)]).astype(np.float32)
