"""Archive models in the current format version: `python -m tests.models.write`.

NAME.gpf is a model, and NAME.npz its inputs and outputs. Files that exist are never replaced, since
they stand for the files that users have. To cover something more, add a model under a new name.
"""

import numpy as np
from sklearn.linear_model import LinearRegression, RidgeClassifier

import gpuforest as gf
from gpuforest.model.archive import VERSION
from tests.cells.simulate import GENES, KNOWN, QUICK, atlas, experiment
from tests.models.outputs import FOLDER, outputs, table

N_TRAINING, N_NEW = 90, 30


def small(kind, n_estimators=3, **parameters):
    size = {} if kind.startswith("DecisionTree") else {"n_estimators": n_estimators}
    return getattr(gf, kind)(**size, max_depth=4, random_state=0, **parameters)


def numeric_models():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_TRAINING + N_NEW, 5)).astype(np.float32)
    X[rng.random(X.shape) < 0.3] = 0
    known, inputs = X[:N_TRAINING], {"X": X[N_TRAINING:]}
    y = known @ [2, -1, 1, 0, 0] + rng.normal(size=N_TRAINING)
    labels = np.array(["B", "CD4+ T/αβ", "NK"], object)[np.digitize(y, [-1, 1])]

    for role, target, linear in [
        ("Classifier", labels, RidgeClassifier()),
        ("Regressor", y, LinearRegression()),
    ]:
        for family in (
            *("DecisionTree", "RandomForest", "BaggedTrees"),
            *("ExtraTrees", "AdaBoost", "GradientBoosting"),
        ):
            yield family + role, small(family + role).fit(known, target), inputs
        members = [("forest", small("RandomForest" + role)), ("linear", linear)]
        stack = getattr(gf, "Stacking" + role)(members)
        yield "Stacking" + role, stack.fit(known, target), inputs

    yield "two-class-boosting", small("GradientBoostingClassifier").fit(known, y > 0), inputs
    yield "two-targets", small("RandomForestRegressor").fit(known, np.c_[y, y**2]), inputs
    grown = small("RandomForestClassifier", warm_start=True, max_samples_per_class=15)
    grown.fit(known, labels).set_params(n_estimators=6, oob_score=True).fit(known, labels)
    yield "warm-start-out-of-bag", grown, inputs
    yield "Forest", grown.forest_, {}


def table_models():
    """With more levels than one word holds, NaN in every column, and levels new at prediction."""
    rng = np.random.default_rng(1)
    n = 400
    X = np.c_[rng.normal(size=n), rng.integers(80, size=n), rng.integers(4, size=n)]
    labels = (X[:, 0] > 0) + X[:, 1].astype(int) % 2 + (X[:, 2] == 2)
    X[rng.random(X.shape) < 0.1] = np.nan
    X[-3:, 1:] = 99
    columns = np.array(["number", "text", "category"])
    known = table({"X": X[:-100], "columns": columns})
    model = small("RandomForestClassifier", max_features=None).fit(known, labels[:-100])
    yield "categories-and-nan", model, {"X": X[-100:], "columns": columns}


def cell_type_models():
    """The query lacks some of the genes, and has a type that no reference has."""
    query = experiment(6, [*KNOWN, "stromal"], seed=1)[:, np.arange(len(GENES)) % 15 > 0]
    inputs = {"X": query.X.toarray(), "columns": np.array(query.var_names, str)}
    options = QUICK | {"n_markers": 8, "classifier": small("RandomForestClassifier", 10)}

    tree = {"lymphoid": ["B", {"T": ["CD4 T", "CD8 T"]}], "myeloid": ["DC", "mono"]}
    yield "cells-hierarchy", gf.train(experiment(), "type", hierarchy=tree, **options), inputs
    references = [experiment(types=KNOWN[:4]), experiment(types=KNOWN[2:], seed=2)[:, 10:]]
    yield "cells-two-references", gf.train(references, "type", **options), inputs
    alone = gf.train(experiment(), "type", hierarchy=False, linear=False, **options)
    yield "cells-forest-alone", alone, inputs
    tissues = atlas(2, 3, seed=1)
    both = {"X": tissues.X.toarray(), "columns": np.array(tissues.var_names, str)}
    yield "cells-atlas", gf.train(atlas(2, 20), "type", **options), both
    yield "cells-from-format-2", gf.load(FOLDER / "v2/cells-hierarchy.gpf"), inputs
    yield "cells-from-format-1", gf.load(FOLDER / "v1/cells-two-references.gpf"), inputs


def main():
    folder = FOLDER / f"v{VERSION}"
    folder.mkdir(exist_ok=True)
    for name, model, inputs in (*numeric_models(), *table_models(), *cell_type_models()):
        path = folder / f"{name}.gpf"
        if path.exists() or path.with_suffix(".npz").exists():
            continue
        np.savez_compressed(path.with_suffix(".npz"), **inputs, **outputs(model, inputs))
        model.save(path)
        print(path)


if __name__ == "__main__":
    main()
