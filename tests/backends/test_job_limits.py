"""Under Slurm or Docker, free memory and cores are the job's."""

import os
from functools import partial
from types import SimpleNamespace

import pytest

from gpuforest.engine import backends
from gpuforest_kernels import host

MACHINE = SimpleNamespace(total=64_000, available=50_000)


def version_2(folder, limit, usage=3_000):
    stat = "anon 2500\nactive_file 100\ninactive_file 400\n"
    files = {"max": limit, "current": usage, "stat": stat}
    return {f"{folder}/memory.{name}": text for name, text in files.items()}


def version_1(folder, limit):
    stat = "inactive_file 7\ntotal_active_file 100\ntotal_inactive_file 400\n"
    files = {"limit_in_bytes": limit, "usage_in_bytes": 3_000, "stat": stat}
    return {f"memory/{folder}/memory.{name}": text for name, text in files.items()}


CASES = {
    "docker": ("0::/", version_2(".", 8_000), 5_500),
    "older docker": ("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a", version_1(".", 8_000), 5_500),
    "slurm": ("0::/job/task", version_2("job", 8_000) | version_2("job/task", "max"), 5_500),
    "older slurm": (
        "4:memory:/job/task\n0::/",
        version_1("job", 8_000) | version_1("job/task", 2**63 - 4096),
        5_500,
    ),
    "two limits": ("0::/a/b", version_2("a", 9_000, 8_500) | version_2("a/b", 8_000), 1_000),
    "over the limit": ("0::/", version_2(".", 2_000), 0),
    "a busy machine": ("0::/", version_2(".", 60_000), 50_000),
    "no limit": ("0::/user", version_2("user", "max"), 50_000),
    "not linux": (None, {}, 50_000),
}


@pytest.mark.parametrize("case", CASES)
def test_free_memory(case, tmp_path, monkeypatch):
    groups, files, expected = CASES[case]
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr("psutil.virtual_memory", lambda: MACHINE)
    monkeypatch.setattr(host, "_limiting_cgroups", partial(host._limiting_cgroups, tmp_path))
    assert host.free_host_bytes.__wrapped__() == expected


def test_all_cores_are_those_that_the_job_is_bound_to(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {5}, raising=False)
    monkeypatch.setattr(backends, "_n_cores", backends._n_cores.__wrapped__)
    assert backends.n_threads(-1) == 1
