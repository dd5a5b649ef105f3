"""Each stage of the cpu backend's grower, beside a naive version."""

import numpy as np
import pytest

from benchmarks.stages import Stages, main
from gpuforest_kernels.cpu import layouts
from gpuforest_kernels.cpu.threads import Threads
from tests.engine import oracle

RNG, N_ROWS, N_FEATURES = np.random.default_rng(0), 3000, 70
SHAPE = N_ROWS, N_FEATURES
X = RNG.integers(1, 40, SHAPE) * (RNG.random(SHAPE) < np.geomspace(1e-3, 0.9, N_FEATURES))
BINS = np.array([np.unique(column, return_inverse=True)[1] for column in X.T]).T
Y = {"gini": RNG.integers(5, size=N_ROWS), "squared_error": RNG.normal(size=N_ROWS)}


@pytest.fixture(scope="module", params=list(Y))
def criterion(request):
    return request.param


@pytest.fixture(scope="module")
def stages(criterion):
    return Stages(X, Y[criterion], N_FEATURES)


@pytest.fixture(params=[3, 40, 700, N_ROWS])
def rows(request):
    return np.sort(np.random.default_rng(1).choice(N_ROWS, request.param, replace=False))


def test_measuring(stages, criterion, rows):
    n_samples, mixed, impurity = stages.measure(rows)
    assert (n_samples, mixed) == (len(rows), True)
    assert impurity == pytest.approx(0 if criterion == "gini" else Y[criterion][rows].var())
    assert not stages.measure(rows[:1])[1]


@pytest.mark.parametrize("by_row", [False, True])
def test_gathering(stages, rows, by_row):
    found = np.zeros(SHAPE, int)
    assert stages.gather(rows, by_row, found=found) == np.count_nonzero(X[rows])
    assert np.array_equal(found, BINS * np.isin(np.arange(N_ROWS), rows)[:, None])


def test_scoring_and_partitioning(stages, criterion, rows):
    parted, ordered = stages.partition(rows, stages.score(rows))
    left, y, ones = X[rows, parted.feature] <= parted.threshold, Y[criterion][rows], rows * 0 + 1.0
    assert np.array_equal(ordered, np.r_[rows[left], rows[~left]])
    assert parted.n_left == left.sum()
    best = oracle.least_cost(criterion, X[rows] * 1.0, y, ones, ones, 1)
    assert oracle.cost(criterion, y, ones, left) == pytest.approx(best)


def test_the_bins_of_each_row(stages):
    row_wise, found = layouts.row_wise(stages.columns, N_ROWS, 3, Threads(1).each), []
    for block, start in zip(row_wise.block_start, row_wise.start, strict=False):
        bins = row_wise.bin_start[block] + row_wise.bins[start[0] : start[-1]]
        found += zip(np.repeat(np.arange(N_ROWS), np.diff(start)), bins, strict=True)
    row, feature = np.nonzero(X)
    assert sorted(found) == list(zip(row, row_wise.bin_start[feature] + BINS[X > 0], strict=True))


def test_the_benchmark_has_every_stage(capsys):
    main(["--cells", "100"])
    table = capsys.readouterr().out
    for stage in "measure", "gather by feature", "gather by row", "score", "partition":
        assert stage in table
