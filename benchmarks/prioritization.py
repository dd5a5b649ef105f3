"""Responding cell types beside the same design on scikit-learn's forests, in CPU seconds.

    python -m benchmarks.prioritization FILE.h5ad

FILE has counts. Both run on one thread. Our time includes checking, normalising and choosing the
genes, and scikit-learn is handed those genes as a dense array.
"""

import time
from pathlib import Path

import anndata
import click
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold

import gpuforest
from gpuforest.data.matrix import log_normalise
from gpuforest.tools.prioritization.genes import variable_genes
from gpuforest.tools.prioritization.validation import roc_auc


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--groupby", default="cell_type", show_default=True)
@click.option("--condition", default="condition", show_default=True)
@click.option("--subsamples", default=50, show_default=True)
def main(file: Path, groupby: str, condition: str, subsamples: int) -> None:
    cells = anndata.read_h5ad(file)

    def ours(column: str, count: int = subsamples) -> pd.Series:
        table = gpuforest.prioritize_cell_types(
            cells, groupby, column, n_subsamples=count, backend="cpu", n_jobs=1
        )
        return table.set_index("cell_type")["auc"]

    ours(condition, 2)  # compiles
    start = time.process_time()
    aucs = ours(condition)
    seconds = time.process_time() - start

    values = log_normalise(sp.csr_array(cells.X))
    labels, peer_aucs, peer = pd.factorize(cells.obs[condition])[0], {}, 0.0
    for name in aucs.index:
        is_own = (cells.obs[groupby] == name).to_numpy()
        dense = values[is_own][:, variable_genes(values[is_own])].toarray()
        start = time.process_time()
        peer_aucs[name] = _with_scikit_learn(dense, labels[is_own], subsamples)
        peer += time.process_time() - start

    cells.obs["shuffled"] = np.random.default_rng(0).permutation(labels)
    columns = {"gpuforest": aucs, "scikit-learn": peer_aucs, "shuffled": ours("shuffled")}
    print(pd.DataFrame(columns).round(3))
    print(
        f"gpuforest cpu: {seconds:.2f} s\nscikit-learn: {peer:.2f} s, {peer / seconds:.1f} x ours"
    )


def _with_scikit_learn(values: np.ndarray, labels: np.ndarray, n_subsamples: int) -> float:
    rng, aucs, n_genes = np.random.default_rng(0), [], values.shape[1]
    importances, members = np.zeros(n_genes), [np.flatnonzero(labels == k) for k in set(labels)]
    for seed in range(n_subsamples):
        rows = np.concatenate([rng.choice(own, 20, replace=False) for own in members])
        genes = rng.choice(n_genes, n_genes // 2, replace=False)
        X, y = values[np.ix_(rows, genes)], labels[rows]
        for train, test in StratifiedKFold(3).split(X, y):
            forest = RandomForestClassifier(100, max_features=2, random_state=seed)
            forest.fit(X[train], y[train])
            aucs.append(roc_auc(y[test], forest.predict_proba(X[test])))
            importances[genes] += forest.feature_importances_
    return float(np.mean(aucs))


if __name__ == "__main__":
    main()
