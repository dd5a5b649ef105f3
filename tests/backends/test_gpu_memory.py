"""Both GPU backends give their memory back, and meet a lack of it without a wrong answer."""

import re
from contextlib import contextmanager

import numpy as np
import pytest

import gpuforest as gf
from gpuforest.engine import backends
from gpuforest.engine.costs import Workload
from tests.backends.cases import counts
from tests.backends.emulated_device import EmulatedDevice

pytestmark = [pytest.mark.cupy, pytest.mark.parametrize("name", backends.ON_GPU)]

X, y = counts(200)
MANY_ROWS = counts(3000)[0]
CLEAR_ERROR = r"needs about [\d,]+ bytes, and .*[\d,]+ (are )?free"


def forest(backend, n_trees=3):
    return gf.RandomForestClassifier(n_trees, max_depth=3, random_state=0, backend=backend)


@contextmanager
def only(n_bytes):
    """No more than this can be allocated on the device."""
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + n_bytes)
    try:
        yield
    finally:
        pool.set_limit(0)


@pytest.fixture
def starve(monkeypatch, name):
    """Memory that was free when it was counted is gone inside some of the backend's methods.

    Returns the list in which each call notes whether it ran out.
    """

    def starve(*methods, n_bytes=1):
        ran_out, kind = [], type(backends.choose(name))

        def starved(method):
            def call(*arguments):
                ran_out.append(True)
                with only(n_bytes):
                    result = method(*arguments)
                ran_out[-1] = False
                return result

            return call

        for method in methods:
            monkeypatch.setattr(kind, method, starved(getattr(kind, method)))
        return ran_out

    return starve


@contextmanager
def nothing_kept():
    """The driver's own counts are the same afterwards, so nothing lies in CuPy's pools either."""
    gpu = EmulatedDevice().gpu
    before = gpu.device_bytes, gpu.pinned_bytes
    yield
    assert gpu.peak_device_bytes > before[0]
    assert (gpu.device_bytes, gpu.pinned_bytes) == before


@pytest.mark.parametrize(
    "model",
    [
        gf.RandomForestClassifier(3, max_depth=3, oob_score=True),
        gf.GradientBoostingClassifier(2, max_depth=2, n_iter_no_change=1),
        gf.AdaBoostClassifier(n_estimators=2),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore:.*out-of-bag")
def test_memory_goes_back_after_a_fit(name, model):
    with nothing_kept():
        model.set_params(backend=name).fit(X, y)


def test_a_fit_that_fails_gives_its_memory_back(name):
    with nothing_kept(), pytest.raises(MemoryError), only(20_000):
        forest(name).fit(X, y)


def test_prediction_keeps_no_more_than_the_forest_and_only_while_it_lives(name):
    import cupy

    model, pool = forest(name).fit(X, y), cupy.get_default_memory_pool()
    before = pool.used_bytes()
    model.predict(MANY_ROWS)
    rounding = 512 * len(model.forest_.trees)
    assert pool.used_bytes() - before <= sum(a.nbytes for a in model.forest_.trees) + rounding
    del model
    assert pool.used_bytes() == before


@pytest.mark.parametrize(("method", "n_bytes"), [("load", 1), ("bin", 1), ("bin", 15_000)])
def test_the_host_bins_if_the_device_runs_out(name, starve, method, n_bytes):
    ran_out = starve(method, n_bytes=n_bytes)
    model = forest(name).fit(X, y)
    assert ran_out == [True]
    assert (model.backend_, model.forest_) == (name, forest("cpu").fit(X, y).forest_)


def test_a_binned_matrix_that_cannot_be_uploaded_is_named(name, starve):
    starve("bin", "adopt")
    with pytest.raises(MemoryError, match=f"Binning this matrix {CLEAR_ERROR}"):
        forest(name).fit(X, y)


def test_any_amount_of_memory_gives_cpus_forest_or_a_clear_error(name):
    expected, n_errors, amounts = forest("cpu").fit(X, y).forest_, 0, np.geomspace(1e6, 1e3, 19)
    for n_bytes in amounts:
        try:
            with only(int(n_bytes)):
                assert forest(name).fit(X, y).forest_ == expected
        except MemoryError as error:
            if not re.search(CLEAR_ERROR, str(error)):
                raise
            n_errors += 1
    assert 0 < n_errors < len(amounts)


@pytest.mark.parametrize(("method", "call"), [("vote", "predict_proba"), ("apply", "apply")])
def test_prediction_goes_on_in_smaller_blocks(name, starve, method, call):
    model = forest("cpu").fit(X, y)
    expected = getattr(model, call)(MANY_ROWS)
    n_bytes = {"cuda": 30_000 if method == "apply" else 60_000, "cupy": 400_000}[name]
    ran_out = starve(method, n_bytes=n_bytes)
    actual = getattr(model.set_params(backend=name), call)(MANY_ROWS)
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert ran_out == [True] + [False] * 4


@pytest.mark.parametrize("method", ["load", "vote"])
def test_the_host_predicts_if_no_block_fits(name, starve, method):
    model = forest("cpu").fit(X, y)
    expected = model.predict_proba(MANY_ROWS)
    ran_out = starve(method)
    np.testing.assert_array_equal(model.set_params(backend=name).predict_proba(MANY_ROWS), expected)
    assert set(ran_out) == {True}


class OtherPool:
    """Like RMM's pool: it takes most of the GPU at once, and hands out memory that it owns."""

    def __init__(self, cupy, n_bytes):
        self.cupy, self.pool = cupy, cupy.cuda.MemoryPool()
        self.pool.malloc(n_bytes)

    def __call__(self, n_bytes):
        owner = self.pool.malloc(n_bytes)
        memory = self.cupy.cuda.UnownedMemory(owner.ptr, n_bytes, owner, 0)
        return self.cupy.cuda.MemoryPointer(memory, 0)


@pytest.mark.parametrize("kind", ["other pool", "managed", "none"])
def test_a_job_that_fits_runs_under_any_allocator(name, kind):
    cupy = EmulatedDevice(free_bytes=2**22).xp
    allocator = {"managed": cupy.cuda.malloc_managed, "none": None}.get(kind)
    if kind == "other pool":
        allocator = OtherPool(cupy, 2**22 - 512)
    others = cupy.cuda.malloc_managed(2**22 * (kind == "managed"))  # which the driver can page out
    expected = forest("cpu").set_params(oob_score=True).fit(X, y)
    with cupy.cuda.using_allocator(allocator):
        model = forest(name).set_params(oob_score=True).fit(X, y)
        np.testing.assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
        assert (model.forest_, model.oob_score_) == (expected.forest_, expected.oob_score_)
        assert backends.for_training("auto", 1, Workload(10**6, 1e6, 1)).name == "cuda"
    del others


@pytest.mark.parametrize("kind", ["other pool", "none"])
def test_a_job_that_does_not_fit_is_named_under_any_allocator(name, kind):
    cupy = EmulatedDevice(free_bytes=2**20).xp
    backends.choose(name)
    with cupy.cuda.using_allocator(OtherPool(cupy, 2**19) if kind == "other pool" else None):
        others = [cupy.empty(size, np.uint8) for size in (2**19, 2**19 - 1024)]
        with pytest.raises(MemoryError, match=CLEAR_ERROR):
            forest(name).fit(X, y)
        with pytest.warns(RuntimeWarning, match="Using the cpu backend"):
            assert backends.for_training("auto", 1, Workload(10**5, 1e6, 1)).name == "cpu"
    del others
