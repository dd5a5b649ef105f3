"""Kernels that are compiled from steps without machine code of their own."""

import gc

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

from gpuforest_kernels.compilers import KernelCompiler
from gpuforest_kernels.cpu.jit import inlined
from gpuforest_kernels.rules.primitives import maximum

kernel = njit(pipeline_class=KernelCompiler)


@inlined
def largest(values):
    found = values[0]
    for value in values:
        found = maximum(found, value)
    return found


@pytest.mark.parametrize("values", [np.array([3, 9, -1]), np.array([0.5, -2.0])])
def test_a_step_serves_several_types_and_callers(values):
    assert kernel(lambda values: largest(values))(values) == values.max()
    assert njit(lambda values: -largest(values))(values) == -values.max()


@pytest.mark.parametrize("is_collecting", [True, False])
def test_the_collector_is_left_as_it_was_even_after_an_error(is_collecting):
    (gc.enable if is_collecting else gc.disable)()
    try:
        with pytest.raises(TypingError):
            kernel(lambda number: largest(number))(1)
        assert gc.isenabled() == is_collecting
    finally:
        gc.enable()
