"""The cuda backend equals cpu, with its compiled kernels executed under race and bounds checks."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import gpuforest as gf
from benchmarks.meters import MeteredDevice, using
from benchmarks.resources import resources
from gpu_emulator.our_kernels import linked_ptx
from gpuforest.engine import backends, costs
from gpuforest.engine.matrices import as_matrix
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.training import training_on
from gpuforest.limits import MAX_ROWS
from gpuforest_kernels.array import growing as array_growing
from gpuforest_kernels.cuda import CudaBackend, Tuning, growing
from gpuforest_kernels.cuda.frontier import Case
from gpuforest_kernels.cuda.gathering import Gatherer
from gpuforest_kernels.cuda.growing import Grower
from gpuforest_kernels.cuda.jit import KERNELS
from gpuforest_kernels.cuda.search import search
from gpuforest_kernels.tables import GINI
from tests.backends import cases
from tests.backends.cases import CASES, assert_equals_cpu
from tests.backends.emulated_device import EmulatedDevice
from tests.engine import test_boosting_many_targets as many_targets

pytestmark = pytest.mark.kernels

# Small data takes the paths of large nodes, and `sliced` also runs out of room for histograms.
TUNINGS = {
    "default": Tuning(),
    "histograms": Tuning(short_pairs=0, part_probes=16),
    "sliced": Tuning(part_probes=8, slice_pairs=1, run_pairs=0, histograms=200, short_pairs=3),
}
# As for a matrix that is larger than the cache, on a card whose launches must be very short.
GATHERING = Tuning(cache_bytes=0, gather_cost=0, launch_cost=20_000)
H100_MULTIPROCESSORS = 132
# Each further mix of these would take seconds to compile: family, criterion, weights, categories.
FEW_CASES = [
    ("RandomForest", "gini", False, False),
    ("RandomForest", "entropy", True, False),
    ("RandomForest", "squared_error", True, False),
    ("RandomForest", "gini", False, True),
    ("ExtraTrees", "gini", False, True),
    ("ExtraTrees", "squared_error", False, False),
]


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("case", CASES)
def test_equals_cpu(case, tuning):
    assert_equals_cpu(CudaBackend(EmulatedDevice(), TUNINGS[tuning]), *case(1))


@pytest.mark.parametrize(
    "case",
    [
        cases.gini,
        cases.regression_with_nan_and_weights,
        cases.depth_over_one_hundred,
        cases.one_gene_among_zeros,
        cases.nothing_stored,
        cases.random_categories,
        cases.boosted_classes,
    ],
)
def test_gathering_equals_cpu(case):
    device = EmulatedDevice()
    assert_equals_cpu(CudaBackend(device, GATHERING), *case(1))
    assert "gather_values" in {name for name, _, _ in device.launches}


def test_gathering_of_many_rare_candidates_in_many_tiles_beside_sliced_nodes():
    _, X, y, _ = cases.rare_features(1)
    model = gf.RandomForestClassifier(3, max_features=[70, 33, 200], max_depth=4)
    tuning = GATHERING._replace(slice_pairs=4, run_pairs=0, histograms=300, launch_cost=2**32)
    assert_equals_cpu(CudaBackend(EmulatedDevice(), tuning), model, X, y, None)


def test_gathering_is_given_up_where_memory_runs_out(monkeypatch):
    monkeypatch.setattr(Gatherer, "_empty", lambda *_: bytearray(2**62))
    assert_equals_cpu(CudaBackend(EmulatedDevice(), GATHERING), *cases.gini(1))


def test_a_launch_makes_a_bounded_number_of_probes():
    """Only one of 150 genes can split, so most nodes go on far past their one candidate."""
    device, tuning = EmulatedDevice(), Tuning(launch_cost=200)
    assert_equals_cpu(CudaBackend(device, tuning), *cases.one_gene_among_zeros(1))
    names = [name for name, _, _ in device.launches]
    assert names.count("search") > 2 * names.count("choose_splits")


@pytest.mark.parametrize("case", [cases.gini, cases.regression_with_nan_and_weights])
def test_equals_cpu_when_compiled_for_sm_75(case):
    assert_equals_cpu(CudaBackend(EmulatedDevice(cc=(7, 5)), TUNINGS["sliced"]), *case(1))


@given(cases.small_fits(FEW_CASES), st.sampled_from(list(TUNINGS)))
def test_any_small_fit_equals_cpu(fit, tuning):
    assert_equals_cpu(CudaBackend(EmulatedDevice(), TUNINGS[tuning]), *fit)


def assert_plan_equals_numpy(tuning, plan, X):
    order, grown = RowOrder(np.ones(X.shape[0], bool)), []
    for backend in backends.choose("numpy"), CudaBackend(EmulatedDevice(), TUNINGS[tuning]):
        with training_on(backend, as_matrix(X), order, 255) as trainer:
            grown.append(trainer.grow(plan, 1 if plan.labels is None else plan.labels.max() + 1))
    (expected, expected_leaves), (forest, leaves) = grown
    assert forest == expected
    np.testing.assert_array_equal(leaves, expected_leaves)
    return forest


def learning(criterion, y):
    """A plan's fields for three columns of targets, or of labels with unequal class counts."""
    if criterion == "squared_error":
        return {"criterion": criterion, "targets": np.array([y, y**2, -y])}
    labels = np.array([y > 0, np.digitize(y, [-1, 0, 1]), np.arange(len(y)) % 37])
    return {"criterion": criterion, "labels": labels}


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize(
    ("criterion", "weighted"), [("gini", False), ("entropy", True), ("squared_error", True)]
)
def test_trees_of_a_batch_have_their_own_rows_targets_and_limits(criterion, weighted, tuning):
    (X, y), own = cases.awkward(300), np.arange(6) % 3
    plan = Plan(
        bags=Bags(tree_seeds(0, 0, 6), np.array([50, 200, 400]), True),
        max_features=np.array([1, 4, 10, 9, 2, 3]),
        max_depth=np.array([9, 3, 5, 1, 7, 6]),
        min_leaf=1 + own,
        barred_feature=own - 1,
        subsets=[np.arange(5, 300, 4), np.arange(100, 300), np.arange(300)],
        subset=np.arange(6) // 2,
        target=own,
        weights=np.random.default_rng(0).integers(3, size=(3, 300)) / 2 if weighted else None,
        weighting=own[::-1] * weighted,
        **learning(criterion, y),
    )
    assert_plan_equals_numpy(tuning, plan, X)


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_sums_hold_as_many_draws_as_a_tree_may_have(criterion, tuning, monkeypatch):
    """Drawing so many would take too long, so each draw is made to count for millions."""
    (X, y), factor = cases.awkward(250), MAX_ROWS // 250
    roots, make_roots = array_growing._roots, growing.make_roots

    def heavy_roots(*arguments):
        front = roots(*arguments)
        counts = front.bootstrap_count * factor
        return front._replace(bootstrap_count=counts, weight=front.weight * factor)

    def heavy_roots_on_device(device, task, batch, rows, samples, n_draws):
        front = make_roots(device, task, batch, rows, samples, n_draws)
        samples.bootstrap_counts[:] *= factor
        return front

    monkeypatch.setattr(array_growing, "_roots", heavy_roots)
    monkeypatch.setattr(growing, "make_roots", heavy_roots_on_device)
    bags = Bags(tree_seeds(0, 0, 3), np.array([250]), True)
    plan = Plan(bags=bags, max_features=4, target=np.arange(3), **learning(criterion, y))
    assert assert_plan_equals_numpy(tuning, plan, X).n_samples[0] == MAX_ROWS


def every_kernel():
    """The kernels, and their cases, that some fits launch with the default tuning."""
    device, model = EmulatedDevice(), gf.RandomForestClassifier(1, min_samples_split=400)
    assert_equals_cpu(CudaBackend(device), model, *cases.counts(20_000), None)
    for case in cases.gini, cases.categories_of_classes, cases.boosted_regression:
        assert_equals_cpu(CudaBackend(device), *case(1))
    assert_equals_cpu(CudaBackend(device, GATHERING), *cases.gini(1))
    X, Y = many_targets.problem(50, 0)
    many_targets.boost(X, Y, many_targets.rounds_of(X, 1), CudaBackend(device))
    return device.kernels


def test_every_kernel_is_executed_and_none_spills_or_can_fuse_a_float64_product():
    """Past PTX, where the runner cannot see, ptxas may fuse any multiply not marked `.rn`."""
    kernels = every_kernel()
    assert {kernel.__name__ for kernel in kernels} >= set(KERNELS)
    for kernel in kernels:
        assert not re.findall(r"\b(?:fma\.\w+|mad\.\w+|mul)\.f64", linked_ptx(kernel)), kernel
        for sm in (86, 89, 90) if kernel.__name__ == "search" else (86,):
            needs = resources(kernel, sm)
            assert (needs.registers <= 96, needs.spilled_bytes) == (True, 0), (kernel, sm)


def test_one_boosting_tree_has_a_warp_for_every_multiprocessor():
    rng, device = np.random.default_rng(0), EmulatedDevice(check_races=False)
    X = sp.random_array((100_000, 20), density=0.01, format="csr", rng=rng)
    with using(CudaBackend(device)):
        gf.GradientBoostingRegressor(1, max_depth=2).fit(X, rng.normal(size=X.shape[0]))
    blocks = [blocks for name, blocks, _ in device.launches if name == "fill_histograms"]
    assert min(blocks[0], blocks[1]) >= H100_MULTIPROCESSORS


def test_a_tree_too_wide_to_slice_adds_no_blocks_for_the_slices_of_others():
    """With millions of features, they would be more than a launch can have."""
    (X, y), tuning, blocks = cases.counts(100, 120), TUNINGS["sliced"]._replace(histograms=8), []
    for max_features in [2, 8], [2, 120]:
        device = EmulatedDevice()
        model = gf.RandomForestClassifier(2, max_features=max_features, max_depth=1)
        assert_equals_cpu(CudaBackend(device, tuning), model, X, y, None)
        blocks += [blocks for name, blocks, _ in device.launches if name == "fill_histograms"]
    assert blocks[0] == blocks[1]


def test_splits_that_float32_cannot_tell_apart_are_told_apart():
    """A penalty keeps targets far from zero, where a gain is a millionth of the score."""
    X, y = cases.awkward(200)
    model = gf.GradientBoostingRegressor(1, max_depth=6, l2_regularization=1e-9)
    for tuning in TUNINGS.values():
        backend = CudaBackend(EmulatedDevice(), tuning)
        assert_equals_cpu(backend, model, X, y + 1e4 * (X[:, 9] > 0), None)


def test_auto_counts_compiling_only_until_a_tree_has_been_grown(monkeypatch, tmp_path):
    assert_equals_cpu(CudaBackend(EmulatedDevice()), *cases.gini(1))
    seconds = costs.Workload(n_bytes=0, thread_seconds=10, n_steps=50)
    minutes = seconds._replace(thread_seconds=100)
    assert backends.for_training("auto", 1, seconds).name == "cuda"
    monkeypatch.setattr(search(Case(GINI, False, False))._cache._cache_file, "folders", [tmp_path])
    assert backends.for_training("auto", 1, seconds).name == "cpu"
    assert backends.for_training("auto", 1, minutes).name == "cuda"


def test_a_gpu_older_than_volta_is_refused_before_a_fit(monkeypatch):
    """It could bin, which is all that the probe asks, but the search would not link for it."""
    cupy = EmulatedDevice().xp
    monkeypatch.setattr(cupy.cuda, "Device", lambda: SimpleNamespace(compute_capability="60"))
    monkeypatch.setattr(backends, "_probe", backends._probe.__wrapped__)
    with pytest.raises(gf.BackendError, match=r"capability 7\.0 or later, and this GPU has 6\.0"):
        gf.RandomForestClassifier(1, backend="cuda").fit(*cases.counts(20))


def test_a_forest_is_uploaded_once_for_many_predictions():
    (X, y), device = cases.counts(200), MeteredDevice(EmulatedDevice())
    model, sent = gf.RandomForestClassifier(9, backend="cpu").fit(X, y), []
    with using(CudaBackend(device)):
        for _ in range(2):
            device.reset()
            model.apply(X[:1])
            sent.append(device.bytes_up)
    assert sent[1] < 200 < model.forest_.trees.splits.nbytes < sent[0]


def test_rows_too_wide_for_a_bitmap_are_predicted_by_searching():
    X, y = cases.counts(200)
    X = sp.hstack([sp.csr_array((200, 70_000)), X], format="csr")
    model, device = gf.BaggedTreesClassifier(5, backend="cpu").fit(X, y), EmulatedDevice()
    expected = model.apply(X)
    with using(CudaBackend(device)):
        np.testing.assert_array_equal(model.apply(X), expected)
    assert [name for name, _, _ in device.launches] == ["find_leaves"]


def test_the_deep_and_wide_cases_are_so():
    model, X, y, _ = cases.depth_over_one_hundred(1)
    assert model.fit(X, y).get_depth() > 100
    model, X, y, _ = cases.three_hundred_classes(1)
    assert len(model.fit(X, y).classes_) == 300


def test_work_for_a_depth_does_not_grow_with_trees_or_nodes():
    def counts(n_trees, n_rows, depth):
        device = MeteredDevice(EmulatedDevice())
        with using(CudaBackend(device, Tuning())):
            gf.RandomForestClassifier(n_trees, max_depth=depth).fit(*cases.counts(n_rows))
        return np.array([device.launches.total(), device.synchronisations])

    assert counts(1, 200, 3).tolist() == counts(12, 600, 3).tolist()
    assert (counts(12, 600, 4) - counts(12, 600, 3)).tolist() == [9, 2]


def test_little_memory_gives_smaller_batches_and_the_same_forest():
    device = EmulatedDevice(free_bytes=330_000)
    X, y = cases.counts(200, 200)
    assert_equals_cpu(CudaBackend(device), gf.RandomForestClassifier(5), X, y, None)
    names = [name for name, _, _ in device.launches]
    assert 1 < names.count("gather_roots") < 5
    assert names.count("bin_features") > 1


def test_values_that_do_not_fit_the_device_are_binned_by_the_host():
    device, model = EmulatedDevice(free_bytes=900_000), gf.AdaBoostClassifier(n_estimators=2)
    model.set_params(max_bins=3)
    assert_equals_cpu(CudaBackend(device), model, *cases.counts(500, 1200), None)
    assert "bin_features" not in {name for name, _, _ in device.launches}


def test_a_batch_that_runs_out_of_memory_is_halved(monkeypatch):
    grow = Grower.grow

    def grow_at_most_two(self):
        if len(self.batch.seed) > 2:
            raise MemoryError
        return grow(self)

    monkeypatch.setattr(Grower, "grow", grow_at_most_two)
    assert_equals_cpu(CudaBackend(EmulatedDevice()), *cases.gini(1))


@pytest.mark.parametrize("free", [1000, 20_000])
def test_too_little_memory_is_named_and_the_next_fit_works(free):
    device, model = EmulatedDevice(free_bytes=free), gf.RandomForestClassifier(2, backend="cuda")
    with using(CudaBackend(device)):
        with pytest.raises(MemoryError, match=r"needs about [\d,]+ bytes, and .*[\d,]+ .*free"):
            model.fit(*cases.counts(200))
        device.gpu.memory_bytes = 2**30
        assert model.fit(*cases.counts(200)).backend_ == "cuda"
