from functools import cache, partial

import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import gpuforest
from benchmarks.prioritization import main as benchmark
from gpuforest.cli import main
from tests.prioritization.simulate import RESPONDING, nested, paired, study

QUICK = {"n_subsamples": 10, "n_estimators": 20, "backend": "cpu", "n_jobs": 1}
EFFECTS = {"still": 0.0, "weak": 0.5, "strong": 1.5}


def rank(cells, **options):
    return gpuforest.prioritize_cell_types(cells, "type", "condition", **QUICK | options)


@cache
def expected():
    return rank(study(EFFECTS, paired(4)))


def test_types_are_ranked_by_their_response_with_the_genes_behind_it():
    table = expected().set_index("cell_type")
    assert list(table.index) == ["strong", "weak", "still"]
    assert table.loc["strong", "auc"] > 0.95 and abs(table.loc["still", "auc"] - 0.5) < 0.1
    assert table.loc["strong", "auc_std"] < table.loc["still", "auc_std"]
    assert set(table.loc["strong", "genes"][:5]) <= set(RESPONDING)
    assert table.loc["strong", "highest_in"][:5] == ["ill"] * 5
    assert list(table["n_cells"]) == [120] * 3


def test_shuffled_conditions_give_a_half():
    cells = study(EFFECTS, paired(4), cells_a_unit=50)
    cells.obs["condition"] = np.random.default_rng(0).permutation(cells.obs["condition"])
    assert rank(cells, n_subsamples=30)["auc"].to_numpy() == pytest.approx(0.5, abs=0.06)


def test_donors_are_not_mistaken_for_a_condition():
    studies = [study({"T": 0.0}, nested(4), donor_effect=0.6, seed=seed) for seed in range(8)]
    assert np.mean([rank(cells)["auc"] for cells in studies]) > 0.8
    held_out = [rank(cells, sample_key="donor")["auc"] for cells in studies]
    assert np.mean(held_out) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("units", "sample_key"), [(nested(6), "donor"), (paired(8), "donor"), (paired(2), None)]
)
def test_p_values_tell_a_response_from_none(units, sample_key):
    cells = study({"still": 0.0, "strong": 1.5}, units, donor_effect=0.3)
    table = rank(cells, sample_key=sample_key, n_permutations=39, n_subsamples=4)
    assert list(table["cell_type"]) == ["strong", "still"]
    assert table["p_value"][0] <= 0.05 < table["p_value"][1]
    assert table["p_adjusted"][0] == 2 * table["p_value"][0]
    assert table["auc_shuffled"].to_numpy() == pytest.approx(0.5, abs=0.1)


def test_two_donors_against_two_cannot_be_significant():
    with pytest.warns(UserWarning, match="no response could reach"):
        table = rank(study({"T": 2.0}, nested(2)), sample_key="donor", n_permutations=200)
    assert table["auc"][0] > 0.95 and table["n_samples"][0] == 4
    assert table["p_value"][0] == pytest.approx(1 / 3, abs=0.1)


def test_more_conditions_and_a_choice_among_them():
    cells = study({"T": 0.6}, [(donor, dose) for dose in ("none", "0.5", "5") for donor in "abc"])
    far, near = (rank(cells, conditions=["none", dose])["auc"][0] for dose in (5, 0.5))
    assert far > rank(cells, sample_key="donor")["auc"][0] > 0.65 and far > near


@pytest.mark.parametrize("hardware", [{"backend": "numpy"}, {"n_jobs": 2}])
def test_hardware_and_other_types_do_not_matter(hardware):
    found = rank(study(EFFECTS, paired(4)), cell_types=["weak"], **hardware)
    wanted = expected().iloc[[1]].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, wanted, check_exact=True)


def test_a_cluster_of_workers_gives_the_same_results():
    distributed = pytest.importorskip("distributed")
    cells = study(EFFECTS, paired(4))
    panels = partial(gpuforest.marker_panels, cells, "type", n_estimators=100, n_folds=2)
    local = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    with distributed.Client(
        n_workers=2, threads_per_worker=1, dashboard_address=None, set_as_default=False, **local
    ) as client:
        pd.testing.assert_frame_equal(rank(cells, client=client), expected(), check_exact=True)
        pd.testing.assert_frame_equal(panels(client=client), panels(), check_exact=True)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_cells_without_labels_and_types_with_too_few_are_left_out():
    cells = study(EFFECTS, paired(4))
    obs = cells.obs
    obs.loc[(obs["type"] == "weak") & (obs["donor"] != "donor0"), "condition"] = None
    with pytest.warns(match="'weak' has 15 cells in"), pytest.warns(match="90 of 360 cells"):
        assert list(rank(cells)["cell_type"]) == ["strong", "still"]
    with (
        pytest.warns(match="15 of its 15 cells in 'healthy' from one"),
        pytest.warns(match="90 of"),
    ):
        assert len(rank(cells, sample_key="donor", subsample_size=10)) == 2


@pytest.mark.parametrize(
    ("units", "options", "message"),
    [
        (nested(1), {"sample_key": "donor"}, "each condition needs at least two"),
        (nested(1), {}, "No cell type can be scored: 'T' has 15 cells"),
        (nested(2), {"conditions": ["ill"]}, "Two conditions or more"),
        (nested(2), {"conditions": ["ill", "well"]}, "has no cells of 'well'"),
        (nested(2), {"sample_key": "condition"}, "a column of their own"),
        (nested(2), {"sample_key": "patient"}, "no column 'patient'"),
        (nested(2), {"n_folds": 1}, "'n_folds' parameter of prioritize_cell_types"),
    ],
)
def test_refusals(units, options, message):
    with pytest.raises(ValueError, match=message):
        rank(study({"T": 1.0}, units), **options)


def test_the_command_reads_from_disk_and_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    study(EFFECTS, paired(4)).write_h5ad("cells.h5ad")
    pd.testing.assert_frame_equal(rank(anndata.read_h5ad("cells.h5ad", backed="r")), expected())
    line = (
        "prioritize cells.h5ad --groupby type --condition condition --subsamples 10 --trees 20 "
        "--permutations 2 -o ranking.csv --gene-table genes.tsv --plot ranking.svg"
    )
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 0 and "Comparing conditions" in result.stderr
    np.testing.assert_allclose(pd.read_csv("ranking.csv")["auc"], expected()["auc"], rtol=1e-3)
    assert list(pd.read_csv("genes.tsv", sep="\t")["gene"]) == expected()["genes"].sum()
    assert "strong (120)" in (tmp_path / "ranking.svg").read_text()


def test_the_benchmark_runs_beside_scikit_learn(tmp_path):
    study({"strong": 1.5}, paired(2)).write_h5ad(tmp_path / "cells.h5ad")
    line = [str(tmp_path / "cells.h5ad"), "--groupby", "type", "--subsamples", "2"]
    scores = CliRunner().invoke(benchmark, line, catch_exceptions=False).output.splitlines()[1]
    assert min(map(float, scores.split()[1:3])) > 0.95


def no_response(seed=0, n_cells=240):
    """Unequal depths and conditions, and genes of all levels."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(np.outer(rng.lognormal(0, 0.4, n_cells), rng.lognormal(-0.5, 1.2, 400)))
    obs = pd.DataFrame(
        {"type": "T", "condition": rng.choice(["+/+", "-/-"], n_cells, p=[0.7, 0.3])}
    )
    return anndata.AnnData(counts.astype(np.float32), obs.rename(index=str))


def thinned(cells, is_other):
    cells.X[is_other] = np.random.default_rng(0).binomial(cells.X[is_other].astype(int), 0.4)
    return cells


def to_other_totals(cells, is_other):
    totals = np.where(is_other, 1e4, 1e3) / cells.X.sum(axis=1)
    cells.X = np.log1p(cells.X * totals[:, None]).astype(np.float32)
    return cells


def thinned_and_logged(cells, is_other):
    return to_other_totals(thinned(cells, is_other), is_other & False)


def padded(cells, is_other):
    cells.X[np.ix_(is_other, np.arange(400) % 15 == 0)] = 0
    return cells


def copied(cells, is_other):
    return anndata.concat([cells[:100]] * 3, index_unique="-")


def with_controls(cells, is_other):
    cells.var_names = [f"Blank-{i}" if i < 40 else f"G{i}" for i in range(400)]
    cells.X[is_other, :40] += 2
    return cells


def with_a_denoised_layer(cells, is_other):
    cells.layers["normalized"] = cells.X + 0.1 + 3 * np.outer(is_other, np.arange(400) % 2)
    return cells


@pytest.mark.filterwarnings("ignore:Le(ft|aving) out")
@pytest.mark.parametrize(
    "process",
    [
        thinned,
        to_other_totals,
        thinned_and_logged,
        padded,
        copied,
        with_controls,
        with_a_denoised_layer,
    ],
)
def test_processing_is_no_response(process):
    cells = no_response()
    cells = process(cells, (cells.obs["condition"] == "-/-").to_numpy())
    assert rank(cells, n_subsamples=30)["auc"][0] == pytest.approx(0.5, abs=0.08)


def test_p_values_are_not_small_where_only_depths_and_donors_differ():
    p_values = []
    for seed in range(12):
        cells = study({"T": 0.0}, nested(4), donor_effect=0.4, seed=seed)
        cells.X = cells.X.toarray()
        cells = thinned(cells, (cells.obs["condition"] == "ill").to_numpy())[5:]
        table = rank(cells, sample_key="donor", n_permutations=19, n_subsamples=2)
        p_values.append(table["p_value"][0])
    assert np.sum(np.array(p_values) <= 0.05) <= 1 and np.mean(p_values) > 0.35
