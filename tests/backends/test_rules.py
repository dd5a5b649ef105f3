"""The shared arithmetic, against Python's own."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import gpuforest as gf
from gpuforest.engine import backends
from gpuforest.engine.sampling import tree_seeds
from gpuforest.engine.tasks import integer_weights
from gpuforest.limits import MAX_ROWS
from gpuforest_kernels.rules import bins, categories, random, scores, thresholds
from gpuforest_kernels.rules.primitives import bit_length

FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)


@given(st.integers(1, 62), st.integers(-1, 1))
def test_bit_length(bits, offset):
    assert bit_length(np.array([2**bits + offset]))[0] == (2**bits + offset).bit_length()


@given(st.integers(0, 2**31))
def test_integer_x_log2_x(x):
    actual = scores.x_log2_x(np.array([x]))[0] / 2**26
    assert actual == pytest.approx(x * math.log2(max(x, 1)), abs=x * 4e-8)


@given(FLOATS, FLOATS)
def test_keys_sort_as_values_and_a_midpoint_parts_them(a, b):
    values = np.sort(np.float32([a, b]) + 0)
    keys = bins.sort_key(values)
    assert bins.value_of_key(keys).tobytes() == values.tobytes()
    if a != b:
        assert keys[0] < keys[1]
        assert values[0] <= thresholds.midpoint(values[:1], values[1:])[0] < values[1]


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 9)), min_size=1, max_size=12))
def test_categories_are_placed_by_their_means(sums):
    pivot, weight = np.array(sums).T
    keys = categories.category_key(False, 0, 0, np.arange(len(sums)), pivot, weight)
    places = [categories.category_place(keys, len(keys), number) for number in range(len(keys))]
    assert np.argsort(places).tolist() == np.argsort(pivot / weight, kind="stable").tolist()


@pytest.mark.parametrize("n_rows", [1, 10**7, MAX_ROWS])
@pytest.mark.parametrize("heavy", [1.0, 1.9999, 1e12, 1e90])
def test_sums_cannot_overflow(n_rows, heavy):
    """In Python's integers, with every draw the heaviest and every row rounded up."""
    heaviest = int(integer_weights(backends.host(1), np.array([[1.0, heavy]]), n_rows)[0].max())
    assert heaviest * n_rows < 2**62
    total = np.array([heaviest * n_rows])
    assert int(total[0]) << int(scores.target_scale(np.ones(1), total).shift[0]) < 2**62
    scaled = int(scores.shifted_weight(total, scores.weight_shift(total))[0]) + n_rows
    assert scaled < 2**31
    assert scaled * 31 * 2**26 < 2**63


@pytest.mark.parametrize("replace", [0, 1])
def test_every_pair_of_rows_is_drawn_alike(replace):
    seeds, size = tree_seeds(0, 0, 20_000)[:, None], np.full(2, 6)
    rows = random.drawn_index(seeds, size * 0, size, np.arange(2), replace)
    counts = Counter(map(tuple, rows.tolist()))
    assert len(counts) == (36 if replace else 30)
    assert chisquare(list(counts.values())).pvalue > 0.001


@given(st.integers(1, 3000), st.integers(0, 99))
def test_drawing_all_rows_without_replacement_gives_each_once(n_rows, seed):
    numbers = np.arange(n_rows)
    rows = random.drawn_index(np.array([seed]), np.array([5]), np.array([n_rows]), numbers, 0)
    assert np.array_equal(np.sort(rows), numbers)


@pytest.mark.parametrize("max_features", [1, 3, 12])
def test_equal_features_are_chosen_alike_at_every_depth(max_features):
    X = np.tile(np.arange(8.0)[:, None], 12)
    model = gf.RandomForestRegressor(
        3000, max_features=max_features, bootstrap=False, random_state=0
    )
    chosen = model.fit(X, X[:, 0]).forest_.feature.reshape(3000, 15)
    assert chisquare(np.bincount(chosen[:, 0])).pvalue > 0.001
    assert chisquare(np.bincount(chosen[:, 1] * 12 + chosen[:, 6])).pvalue > 0.001


def test_features_are_sampled_without_replacement():
    """The best of k distinct features of 10 is r, with probability C(9 - r, k - 1) / C(10, k)."""
    y = np.arange(40) >= 20
    X = np.array([np.arange(40) >= 20 + r for r in range(10)]).T
    model = gf.RandomForestClassifier(
        4000, max_features=3, max_depth=1, bootstrap=False, random_state=0
    )
    counts = np.bincount(model.fit(X, y).forest_.feature[::3])
    assert len(counts) == 8
    assert chisquare(counts, [4000 * math.comb(9 - r, 2) / 120 for r in range(8)]).pvalue > 0.001


@given(st.integers(2, 5000), st.integers(0, 99), st.data())
def test_a_trees_feature_order_has_each_feature_once_but_the_barred_one(n_features, seed, data):
    barred = data.draw(st.integers(-1, n_features - 1))
    order = random.feature_order(tree_seeds(seed, 0, 1), n_features, np.array([barred]))
    features = random.feature_at(order, np.arange(order.size[0]))
    assert sorted(features) == [feature for feature in range(n_features) if feature != barred]


@pytest.mark.parametrize("n_features", [3, 33, 100])
def test_every_feature_is_as_likely_at_a_place_of_the_order(n_features):
    order = random.feature_order(tree_seeds(0, 0, 20_000), n_features, np.array([-1]))
    for place in 0, n_features - 1:
        features = random.feature_at(order, np.full(20_000, place))
        assert chisquare(np.bincount(features, minlength=n_features)).pvalue > 0.001
