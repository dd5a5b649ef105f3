"""`gpuforest compile` reaches every case of the CUDA kernels. Few are compiled here, for time."""

from contextlib import suppress
from itertools import product

import pytest

from gpuforest import precompile
from gpuforest_kernels.cuda import CudaBackend, Device
from gpuforest_kernels.cuda.frontier import Case
from gpuforest_kernels.cuda.growing import upload_task
from gpuforest_kernels.cuda.search import fill_histograms, search
from gpuforest_kernels.tables import ENTROPY, GINI, SQUARED_ERROR

pytestmark = pytest.mark.cupy


def test_every_case_has_a_step(monkeypatch):
    found = set()

    def note(backend, binned, task, batch):
        found.add(upload_task(backend.device, binned, task).case)
        raise InterruptedError

    monkeypatch.setattr(CudaBackend, "grow", note)
    monkeypatch.setattr(precompile, "_JOBS", {})
    for _, run in precompile.steps(has_gpu=True):
        with suppress(InterruptedError):
            run()
    flags = [[False, True]] * (len(Case._fields) - 1)
    cases = map(Case._make, product([GINI, ENTROPY, SQUARED_ERROR], *flags))
    possible = (c for c in cases if c.criterion == SQUARED_ERROR or not c.several_outputs)
    assert found == {case for case in possible if not case.gathered}


@pytest.mark.parametrize("rare", [False, True])
def test_a_step_launches_the_kernels_for_large_matrices_too(rare, monkeypatch):
    launched, launch = set(), Device.launch

    def noting(device, kernel, *arguments):
        launched.add(kernel)
        launch(device, kernel, *arguments)

    monkeypatch.setattr(Device, "launch", noting)
    dict(precompile.steps(has_gpu=True))["cuda: gini" + ", rare features" * rare]()
    case = Case(GINI, weighted=False, several_outputs=False, rare=rare)
    gathered = case._replace(rare=False, gathered=True)
    assert launched >= {search(case), fill_histograms(case), search(gathered)}
