"""Rules give the same bits as arrays, on CPU threads and on the GPU."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from gpuforest.engine import backends
from gpuforest.engine.matrices import as_matrix
from gpuforest_kernels.rules import matrices
from gpuforest_kernels.rules.elementary import exp, log


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cupy)])
def processor(request):
    return backends.processor_of(backends.choose(request.param))


@given(st.floats(-708, 709))
def test_exp_is_the_c_librarys_to_rounding(x):
    assert abs(exp(np.array([x]))[0] - math.exp(x)) <= 2 * math.ulp(math.exp(x))


@given(st.floats(2.3e-308, 1e308) | st.floats(0.5, 2))
def test_log_is_the_c_librarys_to_rounding(x):
    assert abs(log(np.array([x]))[0] - math.log(x)) <= 2 * math.ulp(math.log(x))


def test_exp_stays_finite_and_positive():
    lowest, highest = exp(np.array([-np.inf, np.inf]))
    assert 0 < lowest < 1e-307 < 1e307 < highest < np.inf


@pytest.mark.parametrize("cost", [1, 10**7, 10**10])
def test_every_item_is_run_however_the_items_are_divided(processor, cost):
    X = sp.random_array((130, 9), density=0.3, format="csr", rng=0, dtype=np.float32)
    columns = processor.xp.full((3, 130), np.nan, np.float32)
    inputs = processor.upload((as_matrix(X), np.array([8, 0, 4])))
    processor.for_each(matrices.copy_columns, 130, *inputs, columns, cost=cost, together=8)
    np.testing.assert_array_equal(processor.download(columns), X.toarray().T[[8, 0, 4]])


def test_threads_add_to_one_count(processor):
    matrix = as_matrix(np.ones((200, 2)))._replace(data=np.full(400, np.inf, np.float32))
    faults = processor.xp.zeros(3, np.int64)
    processor.for_each(matrices.find_faults, 200, processor.upload(matrix), faults, cost=10**7)
    assert processor.download(faults).tolist() == [200, 0, 0]
