"""The tuned constants, held to the blood cells that ship with scanpy, and to no effect at all."""

from functools import cache

import numpy as np
import pytest
import scanpy as sc

import gpuforest

from .simulate import QUICK, experiment


@cache
def blood():
    """The published labels split T cells more finely than these few cells can show."""
    cells = sc.datasets.pbmc68k_reduced().raw.to_adata()
    cells.obs["type"] = cells.obs["bulk_labels"].str.replace(r"^CD[48]\+.*", "T", regex=True)
    return cells


def annotated(labels, without=None, **options):
    reference = blood()[::2]
    reference = reference[reference.obs[labels] != without]
    return gpuforest.annotate(
        blood()[1::2], reference=reference, labels=labels, copy=True, **options
    )


@pytest.mark.parametrize(
    ("labels", "accuracy", "macro_f1"), [("type", 0.88, 0.85), ("bulk_labels", 0.76, 0.58)]
)
def test_types_are_found_with_a_calibrated_score(labels, accuracy, macro_f1):
    cells = annotated(labels)
    result, obs = gpuforest.evaluate(cells, labels), cells.obs
    assert result.accuracy > accuracy and result.macro_f1 > macro_f1
    assert obs["gpuforest_score"].mean() == pytest.approx(result.accuracy, abs=0.06)
    assert result.categories["correct"] > 0.9 * result.accuracy * cells.n_obs


def test_a_type_that_the_reference_lacks_gets_no_type():
    categories = gpuforest.evaluate(annotated("type", without="CD19+ B"), "type").categories
    assert categories["correctly unassigned"] > 5 * categories["error assigned"]
    assert categories["incorrectly unassigned"] < 0.1 * categories["correct"]


def test_random_labels_are_learned_no_better_than_chance():
    cells, rng = experiment(60), np.random.default_rng(0)
    cells.X = rng.binomial(cells.X.toarray().astype(int), rng.uniform(0.2, 1, (300, 1)))
    cells.obs["type"] = rng.choice(["a", "b", "c"], 300, p=[0.5, 0.3, 0.2])
    cells.obs["donor"] = rng.choice(list("wxyz"), 300, p=[0.4, 0.3, 0.2, 0.1])
    table = gpuforest.cross_validate(cells[:240], "type", batch_key="donor", **QUICK)
    assert table["accuracy"].mean() < 0.55 and table["macro_f1"].mean() < 0.42
    options = {"sizes": [30, 60, 120], "repeats": 2, "batch_key": "donor", **QUICK}
    curve = gpuforest.learning_curve(cells, "type", mapping={"c": "b"}, **options)
    assert curve.points["accuracy"].mean() == pytest.approx(0.5, abs=0.08)
    proba = gpuforest.train(cells[:240], "type", **QUICK).predict_proba(cells[240:])
    assert proba.max(axis=1).mean() < 0.55
