"""References that name their types differently."""

from functools import cache

import pandas as pd
import pytest
from click.testing import CliRunner

import gpuforest
from gpuforest.cli import main

from .simulate import KNOWN, QUICK, accuracy, experiment, query

OTHER_NAMES = {"B": "lymphocyte of B lineage", "DC": "dendritic", "mono": "-phagocyte"}
OTHER_NAMES |= {"CD4 T": "T", "CD8 T": "T"}


def references():
    second = experiment(20, seed=2)
    second.obs["type"] = second.obs["type"].replace(OTHER_NAMES)
    return [experiment(20), second]


@cache
def joint():
    return gpuforest.train(references(), "type", **QUICK)


def test_the_same_type_takes_the_first_name_and_a_coarse_one_becomes_a_parent(tmp_path):
    joint().save(tmp_path / "model.gpf")
    model = gpuforest.load(tmp_path / "model.gpf")
    changed = model.matches.query("relation != 'unchanged'")
    assert dict(zip(changed["name"], changed["label"], strict=True)) == OTHER_NAMES
    assert list(model.classes) == KNOWN and model.groups["T"] == ["CD4 T", "CD8 T"]
    cells = gpuforest.annotate(query(), model, copy=True)
    assert accuracy(cells) == 1 and cells.obs["gpuforest_score"].min() > 0.6
    assert "T is CD4 T or CD8 T" in " ".join(cells.uns["gpuforest"]["checks"])
    assert set(model.markers(1)["type"]) == set(KNOWN)


def test_a_coarse_type_may_be_the_first_references():
    model = gpuforest.train(references()[::-1], "type", **QUICK)
    assert set(model.classes) == {"CD4 T", "CD8 T", *OTHER_NAMES.values()} - {"T"}


def test_relatives_of_which_each_reference_has_only_one_stay_apart():
    pair = [experiment(30, ["B", "CD4 T", "DC"]), experiment(30, ["B", "CD8 T", "mono"], seed=2)]
    assert list(gpuforest.train(pair, "type", **QUICK).classes) == KNOWN


def test_an_edited_table_wins():
    table = joint().matches
    table.loc[table["label"] == "dendritic", "name"] = "dendritic"
    model = gpuforest.train(references(), "type", mapping=table, **QUICK)
    assert list(model.classes) == sorted([*KNOWN, "dendritic"])
    assert model.groups["T"] == ["CD4 T", "CD8 T"]
    with pytest.raises(ValueError, match=r"the parent of \['NK'\]"):
        gpuforest.train(references(), "type", mapping={"T": ["CD4 T", "NK"]}, **QUICK)


def test_the_command_line_writes_the_tables_and_reads_the_matches_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, cells in zip(
        "abq", [*references(), experiment(25, [*KNOWN, "stromal"], 3)], strict=True
    ):
        cells.write_h5ad(f"{name}.h5ad")
    lines = [
        "train a.h5ad b.h5ad --labels type --markers 20 -o m.gpf --matches matches.csv",
        "annotate q.h5ad --reference a.h5ad --reference b.h5ad --labels type --markers 20 "
        "--mapping matches.csv --matches again.csv --populations p.csv --report r.html -o q.csv",
    ]
    for line in lines:
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    first, again = (set(map(tuple, pd.read_csv(f).values)) for f in ("matches.csv", "again.csv"))
    assert first == again
    assert "Population 'new 1' has 25 cells" in result.output
    assert pd.read_csv("p.csv").loc[0, ["population", "cells", "is_new"]].tolist() == [
        "new 1",
        25,
        True,
    ]
    assert (pd.read_csv("q.csv")["gpuforest_population"] == "new 1").sum() == 25
    assert (tmp_path / "r.html").read_text().split("<h2>")[1].startswith("A population that the")
