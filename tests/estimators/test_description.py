"""A model's public description predicts as the model does, and its medians are right."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

import gpuforest as gf
from gpuforest.engine.combination import Combination
from tests.inspection.models import ALL, X, fitted, output


@pytest.mark.parametrize("kind", ALL)
def test_the_description_is_enough_to_predict(kind):
    model, _ = fitted(kind)
    described = model.describe()
    combination = described.combination
    leaves = described.forest.start[:-1] + described.leaves(described.matrix(X))
    raw = combination.combine(combination.forest.leaf_values.toarray()[leaves])
    if combination.link != "identity":
        raw = np.exp(np.c_[0 * raw, raw] if combination.link == "sigmoid" else raw)
        raw /= raw.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(raw, output(model, X), atol=1e-12)
    assert (described.classes is not None) == is_classifier(model)
    assert gf.export_text(described) == gf.export_text(model)


def test_an_unfitted_model_has_no_description():
    with pytest.raises(NotFittedError):
        gf.AdaBoostRegressor().describe()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 9), st.booleans())
def test_running_medians_equal_numpys(seed, n_trees, is_weighted):
    rng = np.random.default_rng(seed)
    values, counts = rng.integers(5, size=(4, n_trees, 2)) * 1.0, rng.random((4, n_trees)) < 0.6
    weights = rng.integers(1, 4, n_trees) * 1.0 if is_weighted else None
    how = "weighted median" if is_weighted else "median"
    found = Combination(None, how, tree_weights=weights).running_scores(values, counts)
    for row, last in np.ndindex(counts.shape):
        trees = np.flatnonzero(counts[row, : last + 1])
        if not len(trees):
            expected = np.nan
        elif is_weighted:
            own = values[row, trees]
            expected = np.quantile(own, 0.5, 0, weights=weights[trees], method="inverted_cdf")
        else:
            expected = np.median(values[row, trees], axis=0)
        np.testing.assert_array_equal(found[row, last], expected)
