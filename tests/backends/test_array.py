"""The vectorised backend equals cpu on NumPy. test_gpu.py runs it on CuPy."""

import numpy as np
import pytest
from hypothesis import given, settings

from gpuforest_kernels import array
from gpuforest_kernels.array import ArrayBackend, search
from tests.backends.cases import CASES, assert_equals_cpu, gini, small_fits


@pytest.mark.parametrize("case", CASES)
def test_numpy_equals_cpu(case):
    assert_equals_cpu(ArrayBackend(np), *case(12))


@settings(max_examples=200)
@given(small_fits())
def test_any_small_fit_equals_cpu(fit):
    assert_equals_cpu(ArrayBackend(np), *fit)


def test_batch_sizes_change_nothing(monkeypatch):
    monkeypatch.setattr(array, "_BLOCK", 450)
    monkeypatch.setattr(search, "_MAX_ENTRIES", 1)
    assert_equals_cpu(ArrayBackend(np), *gini(1))
