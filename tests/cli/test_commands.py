import json
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import anndata
import h5py
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner

import gpuforest
from gpuforest.cli import main
from gpuforest.tools.annotation import clusters
from tests.cells.simulate import (
    GENES,
    KNOWN,
    assert_same_result,
    expected,
    experiment,
    model,
    query,
)

QUICK = "--markers 30 --backend cpu --jobs 1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment().write_h5ad("reference.h5ad")
    query().write_h5ad("query.h5ad")
    model().save("saved.gpf")
    return tmp_path


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def assert_expected_table(path, **options):
    table, wanted = pd.read_csv(path, **options), expected().obs
    assert list(table) == ["cell", *expected().obs.columns.drop("type")]
    assert list(table["cell"]) == list(wanted.index)
    assert list(table["gpuforest_label"]) == list(wanted["gpuforest_label"])
    assert list(table["gpuforest_score"]) == pytest.approx(
        list(wanted["gpuforest_score"]), abs=1e-3
    )


def test_train_then_predict_is_the_python_result():
    assert "200 cells of 5 types" in run(f"train reference.h5ad --labels type -o m.gpf {QUICK}")
    run("predict query.h5ad --model m.gpf -o labels.csv")
    assert_expected_table("labels.csv")


def test_annotate_with_every_result(folder):
    output = run(
        f"annotate query.h5ad --reference reference.h5ad --labels type -o out.h5ad {QUICK} "
        "--report out.html --truth type --smooth-by type --cluster-unassigned clusters.csv"
    )
    result = anndata.read_h5ad("out.h5ad")
    assert_same_result(result)
    assert list(result.obs["gpuforest_majority"]) == list(result.obs["type"])
    assert "Accuracy 1.000" in output
    assert (folder / "out.html").read_text().count(".h5ad</code>") == 2
    assert list(pd.read_csv("clusters.csv"))[:2] == ["cluster", "gene"]


def test_unassigned_cells_are_clustered_on_the_hardware_that_is_named():
    experiment(30, ["B", "stromal"], seed=1).write_h5ad("query.h5ad")
    with mock.patch.object(clusters, "processor_for", wraps=clusters.processor_for) as chosen:
        run(
            "predict query.h5ad --model saved.gpf -o out.csv --cell-by-cell "
            "--cluster-unassigned clusters.csv --backend cpu --jobs 1"
        )
    chosen.assert_called_once_with(mock.ANY, "cpu", 1)
    assert not pd.read_csv("clusters.csv").empty


def test_tables_either_way_round_with_labels_in_a_second_file():
    experiment().to_df().T.to_csv("reference.tsv.gz", sep="\t")
    experiment().obs.assign(donor="x").iloc[::-1].to_csv("labels.csv", sep=";")
    query().to_df().to_csv("query.csv")
    run(
        "annotate query.csv --reference reference.tsv.gz --labels labels.csv --label-column type "
        f"-o out.tsv {QUICK}"
    )
    assert_expected_table("out.tsv", sep="\t")
    run("predict query.csv --model saved.gpf -o out.h5ad")
    assert (anndata.read_h5ad("out.h5ad").X != query().X).nnz == 0


def test_several_references_a_panel_and_a_hierarchy(folder):
    other = experiment(20, ["B", "stromal"])
    other.to_df().assign(kind=other.obs["type"]).to_csv("other.csv")
    (folder / "panel.txt").write_text("\n".join(["gene", *GENES[::2]]))
    (folder / "tree.json").write_text(json.dumps({"T": ["CD4 T", "CD8 T"]}))
    output = run(
        "train reference.h5ad other.csv --labels type --labels kind --genes panel.txt "
        f"--hierarchy tree.json -o m.gpf {QUICK}"
    )
    trained = gpuforest.load("m.gpf")
    assert "Warning: The reference lacks 1 of the panel's" in output
    assert (list(trained.classes), list(trained.groups)) == ([*KNOWN, "stromal"], ["T"])
    assert set(trained.genes) == set(GENES[::2])


def test_nothing_is_replaced_without_force(folder):
    before = (folder / "query.h5ad").read_bytes()
    (folder / "old.html").touch()
    assert "--force" in run("predict query.h5ad --model saved.gpf -o query.h5ad", 1)
    assert "--force" in run("predict query.h5ad --model saved.gpf -o a.csv --report old.html", 1)
    assert (folder / "query.h5ad").read_bytes() == before
    for _ in range(2):
        run("predict query.h5ad --model saved.gpf -o query.h5ad --force")
        assert_same_result(anndata.read_h5ad("query.h5ad"))


def test_redirected_output_is_utf_8_whatever_the_code_page():
    cells = query()
    cells.obs["β cell"] = "β cell"
    cells.write_h5ad("query.h5ad")
    windows, line = CliRunner(charset="cp1252"), "predict query.h5ad --model saved.gpf -o"
    result = windows.invoke(main, [*line.split(), "β cell.csv"])
    assert result.exit_code == 0 and "Wrote β cell.csv".encode() in result.stdout_bytes
    result = windows.invoke(main, [*line.split(), "a.csv", "--truth", "kind"])
    assert result.exit_code == 1 and "β cell".encode() in result.stderr_bytes


@pytest.mark.parametrize("kind", ["sparse", "dense", "old"])
def test_a_query_is_closed_before_it_is_replaced_as_windows_requires(kind, folder, monkeypatch):
    cells = query()
    cells.raw, cells.layers["counts"] = cells.copy(), cells.X
    cells.X = cells.X.toarray() if kind == "dense" else cells.X
    cells.write_h5ad("query.h5ad")
    if kind == "old":
        with h5py.File("query.h5ad", "r+") as file:
            file.attrs.clear()

    def replace(scratch, target, move=Path.replace):
        assert str(target) not in {file.path for file in psutil.Process().open_files()}
        move(scratch, target)

    monkeypatch.setattr(Path, "replace", replace)
    run("predict query.h5ad --model saved.gpf -o query.h5ad --force --report report.html")
    assert_same_result(anndata.read_h5ad("query.h5ad"))
    assert "CD4 T" in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train reference.h5ad --labels kind -o m.gpf", "no column 'kind'"),
        ("train reference.h5ad --labels kind.csv -o m.gpf", "label file kind.csv does not exist"),
        ("train saved.gpf --labels type -o no/m.gpf", "does not exist"),
        ("train saved.gpf --labels type -o m.gpf", "not a kind of file"),
        ("train reference.h5ad --labels type -o m.gpf --hierarchy saved.gpf", "not valid JSON"),
        ("train reference.h5ad --labels type -o m.gpf --hierarchy lern", "learn, none or a file"),
        ("train reference.h5ad --labels type -o reference.h5ad --force", "is an input"),
        ("predict query.h5ad --model saved.gpf -o a.csv --report query.h5ad --force", "an input"),
        ("predict query.h5ad --model saved.gpf -o a.csv --report saved.gpf --force", "an input"),
        ("predict query.h5ad --model saved.gpf -o a.csv --cluster-unassigned b.h5ad", "end in"),
        ("predict query.h5ad --model query.h5ad -o a.csv", "not a gpuforest model"),
        ("predict query.h5ad --model saved.gpf -o a.xlsx", "must end in"),
        ("predict query.h5ad --model saved.gpf -o a.csv --report a.csv", "a file of its own"),
        ("predict query.h5ad --model saved.gpf -o a.csv --truth kind", "no column 'kind'"),
        ("predict query.h5ad --model saved.gpf -o a.csv --layer x", "no layer 'x'"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(line, message, folder):
    (text,) = run(line, 1).splitlines()
    assert text.startswith("Error: ")
    assert message in text
    assert len(list(folder.iterdir())) == 3


def test_a_truth_that_is_no_labels_is_refused_before_anything_is_written(folder):
    adata = query()
    adata.obs["depth"] = 0.5
    adata.write_h5ad("query.h5ad")
    assert "continuous" in run("predict query.h5ad --model saved.gpf -o a.csv --truth depth", 1)
    assert not (folder / "a.csv").exists()


def test_a_backend_that_was_asked_for_is_never_swapped(monkeypatch):
    monkeypatch.setattr("gpuforest.engine.backends._probe", lambda *_: "no driver")
    assert "no driver" in run("predict query.h5ad --model saved.gpf -o a.csv --backend cuda", 1)


def test_demo_scores_held_out_cells():
    output = run("demo --backend cpu --jobs 1")
    assert float(output.split("Accuracy ")[1][:5]) > 0.75


@pytest.mark.parametrize("ok", [True, False])
def test_doctor_fails_if_any_line_does(ok, monkeypatch):
    doctor = types.SimpleNamespace(examine=lambda: [("first", ok), ("second", True)])
    monkeypatch.setitem(sys.modules, "gpuforest.doctor", doctor)
    assert run("doctor", int(not ok)) == "first\nsecond\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gpuforest", "annotate", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--reference" in result.stdout
    assert "numpy" not in result.stderr
