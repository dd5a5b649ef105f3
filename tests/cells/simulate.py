"""Small simulated experiments, in which every type's markers are known."""

from functools import cache

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData, concat

import gpuforest

# Each type raises its lineage's genes and ten of its own. "stromal" is in no lineage.
LINEAGE = {"B": 0, "CD4 T": 1, "CD8 T": 1, "DC": 2, "mono": 2, "stromal": 3}
KNOWN = ["B", "CD4 T", "CD8 T", "DC", "mono"]
GENES = [f"GENE{number}" for number in range(300)]
QUICK = {"n_markers": 30, "backend": "cpu", "n_jobs": 1}


def lineage_genes(name):
    return GENES[30 * LINEAGE[name] : 30 * LINEAGE[name] + 30]


def own_genes(name):
    start = 120 + 10 * list(LINEAGE).index(name)
    return GENES[start : start + 10]


def experiment(cells_a_type=40, types=KNOWN, seed=0):
    """Counts, with the truth in obs["type"]."""
    base = np.random.default_rng(99).uniform(0.1, 1.2, len(GENES))
    labels = np.repeat(types, cells_a_type)
    means = np.tile(base, (len(labels), 1))
    for name in types:
        raised = lineage_genes(name) + own_genes(name)
        means[np.ix_(labels == name, np.isin(GENES, raised))] += 5
    rng = np.random.default_rng(seed)
    counts = rng.poisson(means * rng.uniform(0.7, 1.4, (len(labels), 1)))
    obs = pd.DataFrame({"type": labels}, [f"cell{seed}-{i}" for i in range(len(labels))])
    return AnnData(sp.csr_matrix(counts, dtype=np.float32), obs, pd.DataFrame(index=GENES))


def atlas(n_tissues, cells_a_type=40, seed=0):
    """An `experiment`, and others of types such as "B of 1". Each has genes of its own."""
    parts = [experiment(cells_a_type, seed=seed + 10 * number) for number in range(n_tissues)]
    for number, part in list(enumerate(parts))[1:]:
        part.obs["type"] += f" of {number}"
        part.var_names = part.var_names + f"T{number}"
    return concat(parts, join="outer")


def query():
    return experiment(12, seed=1)


@cache
def model():
    return gpuforest.train(experiment(), "type", **QUICK)


def annotated(adata, **options):
    return gpuforest.annotate(adata, model(), copy=True, n_jobs=1, **options)


@cache
def expected():
    return annotated(query())


def assert_same_result(result, wanted=None):
    wanted = expected() if wanted is None else wanted
    assert list(result.obs["gpuforest_label"]) == list(wanted.obs["gpuforest_label"])
    np.testing.assert_allclose(
        result.obsm["gpuforest_proba"], wanted.obsm["gpuforest_proba"], atol=0.01
    )


def accuracy(adata, column="gpuforest_best"):
    return np.mean(adata.obs[column].astype(str) == adata.obs["type"].astype(str))
