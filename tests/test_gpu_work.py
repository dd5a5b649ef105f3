"""The commands that count a GPU's work and its kernels' resources, at small sizes."""

import json

import numpy as np
import pytest

import gpuforest as gf
from benchmarks import gpu_work, gpu_workloads, host_traffic, host_work, resources
from benchmarks.atlas import atlas
from benchmarks.gpu_workloads import Workload
from gpuforest_kernels.cuda.growing import Grower
from gpuforest_kernels.cuda.jit import cuda
from tests.backends.emulated_device import EmulatedDevice

pytestmark = pytest.mark.kernels


def test_a_visit_is_a_distinct_drawn_row_in_a_split():
    X, y = np.arange(8.0)[:, None], np.array([0, 0, 0, 0, 1, 1, 2, 2])
    whole = Workload(gf.DecisionTreeClassifier(backend="cpu"), X, y)
    whole.run()
    assert whole.n_visits() == 8 + 4
    assert Workload(whole.model, X[[0, 0, 7]], None).n_visits() == 1 + 1 + 2

    # With a class for each row, a full tree has a leaf for each distinct row that it drew.
    drawn = Workload(gf.RandomForestClassifier(1, random_state=0, backend="cpu"), X, np.arange(8))
    forest = drawn.run()
    depths = [depth * forest.is_leaf[nodes].sum() for depth, nodes in enumerate(forest.by_depth())]
    assert forest.is_leaf.sum() < 8
    assert drawn.n_visits() == sum(depths)


def test_the_file_has_the_figures_of_each_workload(tmp_path, monkeypatch, capsys):
    EmulatedDevice()  # which skips this where a real GPU is in use
    monkeypatch.setattr(gpu_workloads, "_atlas", lambda: atlas(150, 30, 4, density=0.3))
    monkeypatch.setattr(gpu_workloads, "FOREST_TREES", 3)
    file, small = tmp_path / "work.json", ["--cells", "100", "--data", str(tmp_path)]
    assert gpu_work.main([*small, "--json", str(file)]) == 0
    results = json.loads(file.read_text())
    moved, rounds = results.pop("device-input"), results.pop("boosting-rounds")
    assert moved["equals_cpu"] and rounds["equals_cpu"]
    assert " ".join(results) == "atlas regression boosting boosting-depth-6 dense predict million"
    for result in results.values():
        assert result["equals_cpu"]
        assert min(result["instructions_per_visit"], result["dram_sectors_per_visit"]) > 0
    assert results["boosting"]["visits"] <= 3 * 100 < results["boosting-depth-6"]["visits"]
    assert any(name.startswith("cupy") for name in results["atlas"]["kernels"])

    capsys.readouterr()
    assert gpu_work.main(["predict", *small, "--baseline", str(file), "--lines", "2"]) == 0
    printed = capsys.readouterr().out
    assert "routing.py:" in printed
    assert printed.splitlines()[-2].split()[5] == "1.000"  # the instructions, over the baseline's


def test_few_bytes_pass_for_each_cell():
    EmulatedDevice(check_races=False)
    assert 0 < host_traffic.device_input(1000)["host_bytes_per_cell"] <= 32
    assert abs(host_traffic.boosting_rounds(2000)["host_bytes_per_cell"]) <= 0.1


def test_the_idle_driver_leads_the_host_through_a_fit(monkeypatch):
    """Its depths must be those of a real fit, and so must the pairs at each."""
    (X, y), pairs, split_depth = atlas(300, 30, 4, density=0.3), [], Grower.split_depth

    def noting(grower, front, depth):
        pairs.append(len(front.pairs))
        return split_depth(grower, front, depth)

    monkeypatch.setattr(Grower, "split_depth", noting)
    monkeypatch.setattr(host_work, "FOREST_TREES", 3)
    EmulatedDevice(check_races=False)
    model = gf.RandomForestClassifier(3, random_state=0, backend="cuda").fit(X, y)
    real, sizes = list(pairs), host_work.sizes_of(model.set_params(backend="cpu"), X, y)
    figures = host_work.measure(sizes, X, y, 1)
    assert pairs == 4 * real
    assert figures["no_pool_allocations"] < 200


def rotate(values, n_rounds):
    """It keeps 40 values alive at once, which take 80 registers."""
    held = cuda.local.array(40, np.int64)
    tile = cuda.shared.array(100, np.int32)
    for i in range(40):
        held[i] = values[i]
    for _ in range(n_rounds):
        for i in range(39):
            held[i] = held[i] * held[i + 1] + 1
    tile[held[0] & 1] = 1
    for i in range(40):
        values[i] = held[i] + tile[held[1] & 1]


def test_resources_show_a_limit_on_registers_and_its_spills():
    device = EmulatedDevice(check_races=False)
    free, limited = cuda.jit(rotate), cuda.jit(rotate, max_registers=32)
    for kernel in free, limited:
        device.launch(kernel, 1, 1, device.upload(np.arange(40)), 2)
    for sm in resources.ARCHITECTURES:
        found = resources.resources(free, sm)
        assert found.registers >= 80
        assert (found.shared_bytes, found.spilled_bytes) == (400, 0)
    found = resources.resources(limited)
    assert found.registers == 32
    assert found.spilled_bytes > 0


def test_the_table_of_resources(capsys):
    EmulatedDevice()
    assert resources.main(["move_pairs", "--fits", "Gini", "--rows", "100", "--sm", "86"]) == 0
    header, _, row, _ = capsys.readouterr().out.splitlines()
    assert header.split() == ["sm_86", "host"]
    assert row.split()[0] == "move_pairs"
    assert 0 < int(row.split()[1]) <= 255
