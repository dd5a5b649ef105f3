"""Boosting many targets in one pass, against one target at a time in floats."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuforest.engine import backends, boosting
from gpuforest.engine.boosting import SparseTarget
from gpuforest.engine.matrices import as_matrix
from gpuforest.limits import MAX_ROWS
from gpuforest_kernels.rules import many_targets as rules


def problem(n_rows, seed, n_targets=4):
    """Sparse, negative and dense features. The targets follow 1 and 2, the barred 0, and none."""
    rng = np.random.default_rng(seed)
    X = rng.poisson(0.7, (n_rows, 7)).astype(np.float32)
    X[:, 2] -= rng.poisson(0.7, n_rows)
    X[:, 4], X[:, 5] = rng.integers(1, 30, n_rows), 3
    signals = np.resize([X[:, 1] - (X[:, 2] > 0), X[:, 0], 0 * X[:, 0] + 1000], (n_targets, n_rows))
    Y = signals + rng.normal(0, 0.5, signals.shape)
    Y[3::4, 2:] *= rng.random(Y[3::4, 2:].shape) < 0.3
    return X, Y.astype(np.float32)


def targets_of(Y):
    return [SparseTarget(np.flatnonzero(y), y[y != 0], -(i != 1)) for i, y in enumerate(Y)]


def rounds_of(X, n_rounds=4, n_candidates=4, min_leaf=8, rate=0.3):
    return boosting.rounds_of(
        0, np.arange(len(X)), X.shape[1], n_rounds, n_candidates, min_leaf, rate
    )


def boost(X, Y, rounds, backend=None, advance=int):
    """The decrease, the trend and R², each with a row a target."""
    columns, targets = boosting.columns_of(as_matrix(X), 64, rounds.min_leaf, 1), targets_of(Y)
    backend = backend or backends.host(1)
    fits = boosting.boost(backend, columns, rounds, iter(targets), len(Y), advance)
    return [np.array(column) for column in zip(*fits, strict=True)]


def naively(X, y, barred, rounds, new_X=None):
    """As `boost`, with every threshold tried. Also returns the prediction for new rows."""
    n_rows, X = len(X), X if new_X is None else np.r_[X, new_X]
    y = y.astype(float)
    residual = np.r_[y, np.zeros(len(X) - n_rows)] - y.mean()
    decrease, trend, fall = np.zeros(X.shape[1]), np.zeros(X.shape[1]), 0
    for seed, candidates in zip(rounds.seed, rounds.candidates, strict=True):
        is_left_out = np.resize(rules.is_left_out(seed, rounds.row_key), len(X))
        is_drawn = ~is_left_out & (np.arange(len(X)) < n_rows)
        leaves = [np.ones(len(X), bool)]
        for features in candidates:
            parents, leaves = leaves, []
            for node in parents:
                splits = [(0, 0, 0, node)]
                for feature in features[features != barred]:
                    for threshold in np.unique(X[:, feature]):
                        is_high = node & (X[:, feature] > threshold)
                        high, low = (
                            residual[is_high & is_drawn],
                            residual[node & ~is_high & is_drawn],
                        )
                        if min(len(high), len(low)) >= rounds.min_leaf:
                            gap = high.mean() - low.mean()
                            gain = gap**2 / (1 / len(high) + 1 / len(low))
                            splits.append((gain, np.sign(gap), feature, is_high))
                gain, sign, feature, is_high = max(splits, key=lambda split: split[0])
                decrease[feature] += gain
                trend[feature] += sign * gain
                leaves += [is_high, node & ~is_high] if gain else [node]
        before = residual.copy()
        for leaf in leaves:
            residual[leaf] -= rounds.learning_rate * before[leaf & is_drawn].mean()
        fall += (before**2 - residual**2)[:n_rows][is_left_out[:n_rows]].sum()
    squares = n_rows * y.var()
    return decrease / squares, trend / squares, 10 * fall / squares, -residual[n_rows:]


@pytest.fixture
def every_threshold(monkeypatch):
    monkeypatch.setattr(boosting, "_MIN_ROWS_PER_BIN", 1)


@pytest.mark.parametrize(("n_rows", "rate"), [(15, 0.3), (203, 0.03), (400, 1.0)])
def test_it_equals_one_target_at_a_time(n_rows, rate, every_threshold):
    (X, Y), counted = problem(n_rows, n_rows), []
    X[:, 4] %= 4  # With gaps between a node's values, either threshold would do.
    rounds, before = rounds_of(X, rate=rate), Y.copy()
    decrease, trend, r2 = boost(X, Y, rounds, advance=counted.append)
    for number, target in enumerate(targets_of(Y)):
        expected = naively(X, Y[number], target.barred_feature, rounds)
        np.testing.assert_allclose([decrease[number], trend[number]], expected[:2], atol=1e-4)
        assert r2[number] == pytest.approx(expected[2], abs=1e-4)
    assert decrease[1, 0] == 0 and not decrease[:, 5].any() and sum(counted) == 16
    np.testing.assert_array_equal(Y, before)


def test_r2_is_about_that_of_new_rows(every_threshold):
    (X, Y), (new_X, new_Y) = problem(3000, 0, 1), problem(10_000, 1, 1)
    rounds = rounds_of(X[:, :4], n_rounds=30, n_candidates=2, rate=0.08)
    (r2,) = boost(X[:, :4], Y, rounds)[2]
    errors = new_Y[0] - naively(X[:, :4], Y[0], -1, rounds, new_X[:, :4])[3]
    assert r2 > 0.6 and r2 == pytest.approx(1 - np.mean(errors**2) / new_Y.var(), abs=0.05)


def with_heavy_tail(n_rows=600):
    """Feature 3 marks the rows where the target is ten million times as high as elsewhere."""
    X, Y = problem(n_rows, 0)
    X[:, 3] = np.arange(n_rows) % 30 == 0
    Y[0] = np.where(X[:, 3], 1e7, Y[0])
    return X, Y


def test_a_heavy_tail_keeps_its_precision_and_leaves_other_targets_alone(every_threshold):
    X, Y = with_heavy_tail()
    rounds = rounds_of(X, n_candidates=7)
    found, expected = boost(X, Y, rounds), naively(X, Y[0], -1, rounds)[0]
    assert 0 < expected[2] < expected[1] < 1e-12
    np.testing.assert_allclose(found[0][0, 1:4], expected[1:4], rtol=0.001)
    for together, apart in zip(found, boost(X, problem(600, 0)[1], rounds), strict=True):
        np.testing.assert_array_equal(together[1:], apart[1:])


@pytest.mark.parametrize("n_rows", [2, 2**13 - 1, 2**13, 10**6, MAX_ROWS])
def test_no_sum_can_overflow(n_rows):
    assert rules.wide_bits(n_rows) >= rules.NARROW_BITS
    assert n_rows << rules.wide_bits(n_rows) - 1 < 2**63  # the sum that gives a target's mean
    for word_bits, bits in (32, rules.NARROW_BITS), (64, rules.wide_bits(n_rows)):
        for residual in -(2**bits), 2**bits - 1:
            value = rules.value_of(residual)
            assert n_rows * abs(value) < 2**53 and 2 * abs(residual) < 2 ** (word_bits - 1)
            word = rules.empty_word(6, word_bits) | rules.addend_of(residual, word_bits)
            run = rules.RUN_LENGTH * word % 2**word_bits
            assert rules.unpacked(run, word_bits) == (rules.RUN_LENGTH, rules.RUN_LENGTH * value)


def test_every_feature_is_a_candidate_equally_often():
    candidates = rounds_of(np.ones((5, 70)), n_rounds=60, n_candidates=7).candidates
    for depth in range(rules.DEPTH):
        assert set(np.bincount(candidates[:, depth].ravel())) == {6}
    assert (candidates[:, 0] != candidates[:, 1]).mean() > 0.9


def test_small_bins_are_joined_and_the_default_one_is_left_out():
    values = np.array([0, 3, -1, 0, 7, 3, 2, 1, 1, 0.5])[:, None]
    rows, bin_start, side_start = boosting.columns_of(as_matrix(sp.csr_array(values)), 64, 2, 1)
    bins = [own.tolist() for own in np.split(rows, bin_start[1:])[:-1]]
    assert bins == [[4, 1, 5], [6, 7, 8], [9], [2]] and side_start.tolist() == [0, 3, 4]


def assert_equals_cpu(backend, X, Y, rounds):
    for found, expected in zip(boost(X, Y, rounds, backend), boost(X, Y, rounds), strict=True):
        np.testing.assert_array_equal(found, expected)


SMALL = st.integers(2, 120), st.integers(1, 40), st.integers(1, 7), st.integers(1, 9)


@settings(max_examples=25)
@given(*SMALL, st.sampled_from([0.03, 1.0]))
def test_numpy_equals_cpu(n_rows, n_targets, n_candidates, min_leaf, rate):
    X, Y = problem(n_rows, n_rows, n_targets)
    assert_equals_cpu(backends.choose("numpy"), X, Y, rounds_of(X, 3, n_candidates, min_leaf, rate))


@pytest.mark.parametrize(
    "name", ["numpy", *(pytest.param(name, marks=pytest.mark.cupy) for name in ("cupy", "cuda"))]
)
def test_long_bins_and_a_heavy_tail_on_every_backend(name):
    for X, Y in problem(1300, 0, 4 if name == "cupy" else 35), with_heavy_tail():
        assert_equals_cpu(backends.choose(name), X, Y, rounds_of(X, 2, 6))


def test_stopping_early_does_not_wait_for_the_other_threads_rounds():
    (X, Y), counted = problem(200, 0, 400), []
    columns, targets = boosting.columns_of(as_matrix(X), 64, 8, 1), iter(targets_of(Y))
    fits = boosting.boost(backends.host(2), columns, rounds_of(X), targets, len(Y), counted.append)
    next(fits)
    fits.close()
    assert sum(counted) < 4 * 200 and len(list(targets)) > 200
