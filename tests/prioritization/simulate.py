"""Studies in which the response of each cell type, and the differences of donors, are known."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

RESPONDING = [f"GENE{number}" for number in range(10)]


def nested(n_donors):
    """So many donors in each of two conditions."""
    return [(f"{arm}{donor}", arm) for arm in ("healthy", "ill") for donor in range(n_donors)]


def paired(n_donors):
    return [(f"donor{donor}", arm) for arm in ("healthy", "ill") for donor in range(n_donors)]


def study(effects, units, donor_effect=0.0, cells_a_unit=15, seed=0):
    """`effects` has each type's log fold change of `RESPONDING`, from one condition to the next."""
    rng = np.random.default_rng(seed)
    rows = [(name, *unit) for name in effects for unit in units for _ in range(cells_a_unit)]
    obs = pd.DataFrame(rows, columns=["type", "donor", "condition"]).rename(index=str)
    donors, step = pd.factorize(obs["donor"])[0], pd.factorize(obs["condition"])[0]
    logs = rng.normal(0, donor_effect, (donors.max() + 1, 60))[donors]
    logs[:, : len(RESPONDING)] += (obs["type"].map(effects).to_numpy() * step)[:, None]
    var = pd.DataFrame(index=[f"GENE{number}" for number in range(60)])
    return AnnData(sp.csr_matrix(rng.poisson(2 * np.exp(logs)), dtype=np.float32), obs, var)
