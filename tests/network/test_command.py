import subprocess
import sys
import time
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import gpuforest
from gpuforest.cli import main
from tests.network.simulate import REGULATORS, expression

COMMAND = "network cells.h5ad --regulators tfs.txt -o edges.tsv --backend cpu --jobs 1 --trees 5"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    anndata.AnnData(expression()).write_h5ad("cells.h5ad")
    Path("tfs.txt").write_text("\n".join(REGULATORS))


def run(command=COMMAND):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def read_as_pyscenic(path="edges.tsv", separator="\t"):
    return pd.read_csv(path, sep=separator, dtype={0: str, 1: str, 2: float}, keep_default_na=False)


def assert_expected(found, table=None, n_trees=5, **more):
    table = expression() if table is None else table
    expected = gpuforest.infer_network(
        anndata.AnnData(table), REGULATORS, None, n_trees, n_jobs=1, **more
    )
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-7)


def test_it_writes_what_pyscenic_reads_and_replaces_nothing():
    result = run()
    assert result.exit_code == 0 and "8 targets" in result.stderr
    assert_expected(read_as_pyscenic())
    assert not {"regulation", "rho"} & set(read_as_pyscenic())  # which it would trust
    assert not Path("edges.tsv.checkpoint").exists()
    assert "--force" in run().stderr
    assert run(COMMAND.replace(".tsv", ".csv")).exit_code == 0
    assert_expected(read_as_pyscenic("edges.csv", ","))
    assert "must end in .csv or .tsv" in run(COMMAND.replace(".tsv", ".h5ad")).stderr


@pytest.mark.parametrize("method", ["grnboost2", "genie3"])
def test_it_says_what_went_and_how_well_targets_are_predicted(method):
    table = expression().assign(rare=np.arange(150) < 20).astype(np.float32)
    anndata.AnnData(table).write_h5ad("cells.h5ad")
    result = run(f"{COMMAND}0 --method {method} --min-cells 21 --scores scores.csv --no-normalize")
    assert "Left out 1 of 9 targets" in result.stderr
    assert "more than 10% of that of 3." in result.stdout
    assert_expected(read_as_pyscenic(), n_trees=50, method=method, normalize=False)
    scores = pd.read_csv("scores.csv", index_col="target")
    assert set(scores.index[:3]) == {"A", "B", "C"}
    assert scores.loc["rare", "n_cells"] == 20 and np.isnan(scores.loc["rare", "r2"])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--scores edges.tsv", "a file of its own"),
        ("--scores scores.xlsx", "must end in .csv or .tsv"),
        ("--loom matrix.h5ad", "must end in .loom"),
        ("--loom cells.h5ad --force", "is an input"),
    ],
)
def test_a_wrong_output_is_refused_before_the_work(option, message):
    assert message in run(f"{COMMAND} {option}").stderr
    assert not list(Path().glob("edges*"))


@pytest.mark.parametrize("option", ["", "--no-normalize"])
def test_the_loom_file_has_the_values_and_the_names_of_the_edges(option, monkeypatch):
    table = expression().rename(columns={"A": "-A"})
    cells = anndata.AnnData(table.assign(again=1).astype(np.float32))
    cells.var["symbol"], cells.var_names = [*table, "B"], [f"ENSG{i}" for i in range(9)]
    cells.layers["counts"], cells.X = cells.X, np.zeros(cells.shape)
    cells.write_h5ad("cells.h5ad")
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 300)
    options = f"--gene-symbols symbol --layer counts --loom used.loom {option}"
    assert run(f"{COMMAND} {options}").exit_code == 0

    with h5py.File("used.loom") as file:  # as pySCENIC reads it
        names = (file[name].asstr()[:] for name in ("col_attrs/CellID", "row_attrs/Gene"))
        used = pd.DataFrame(file["matrix"][:].T, *names)
    expected = table.assign(B=table["B"] + 1).rename(columns={"-A": "'-A"})
    if not option:
        expected = np.log1p(expected.div(expected.sum(axis=1), axis=0) * 1e4)
    pd.testing.assert_frame_equal(used, expected, check_like=True)
    assert set(read_as_pyscenic()["target"]) == set(used)


def test_a_loom_file_gives_the_same_edges():
    run(f"{COMMAND} --loom cells.loom")
    assert run(f"{COMMAND.replace('h5ad', 'loom')} --force").exit_code == 0
    assert_expected(read_as_pyscenic())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n".join(REGULATORS) + "\r\n\r\n",
        "My factors;\n\nsymbol;family\n" + "".join(f'"{name}";bZIP\n' for name in REGULATORS),
        '"","x"\n' + "".join(f'"{i}","{name}"\n' for i, name in enumerate(REGULATORS, 1)),
    ],
)
def test_lists_as_people_save_them(text):
    Path("tfs.txt").write_bytes(text.encode())
    assert run().exit_code == 0
    assert_expected(read_as_pyscenic())


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"TF0,TF1,TF2", "one name a line"), (b"", "is empty"), ("TF0".encode("utf-16"), "UTF-8")],
)
def test_a_list_that_cannot_be_read_says_why(content, message):
    Path("tfs.txt").write_bytes(content)
    result = run()
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize("table", [expression(), expression().T])
def test_a_table_either_way_round(table):
    table.to_csv("cells.csv")
    assert run(COMMAND.replace("h5ad", "csv")).exit_code == 0
    assert_expected(read_as_pyscenic())


def test_a_table_without_cell_names_does_not_lose_its_first_gene():
    expression().to_csv("cells.csv", index=False)
    assert run(COMMAND.replace("h5ad", "csv")).exit_code == 0
    assert_expected(read_as_pyscenic())


def test_a_name_stays_text():
    anndata.AnnData(expression().rename(columns={"A": "=1+1", "B": "NA"})).write_h5ad("cells.h5ad")
    run()
    assert {"'=1+1", "NA"} < set(read_as_pyscenic()["target"])


def test_a_killed_run_resumes():
    table = expression(400)
    table = table.join(pd.DataFrame({f"G{i}": table["C"] % (i + 2) for i in range(30)}))
    anndata.AnnData(table).write_h5ad("cells.h5ad")
    command, checkpoint = f"{COMMAND} --trees 120", Path("edges.tsv.checkpoint")
    with subprocess.Popen([sys.executable, "-m", "gpuforest", *command.split()]) as process:
        while process.poll() is None and not (
            checkpoint.exists() and checkpoint.stat().st_size > 700
        ):
            time.sleep(0.001)
        process.kill()
    assert not Path("edges.tsv").exists()
    assert "other random_state" in run(f"{command} --seed 1 --force").stderr
    assert "Resuming after" in run(command).stderr
    assert_expected(read_as_pyscenic(), table, 120)
