"""Files that each format version wrote still load, and predict what they did then."""

import json
import zipfile

import numpy as np
import pytest

import gpuforest as gf
from gpuforest.model.archive import HEADER, VERSION, Serializable
from gpuforest.older_formats.cell_types import RETIRED_TAGS
from tests.models.outputs import FOLDER, outputs

RECORDS = sorted(FOLDER.glob("v*/*.npz"))
INPUTS = {"X", "columns"}


def kinds_in(path):
    kinds = set()

    def note(entry):
        if entry.keys() == {"kind", "state"}:
            kinds.add(entry["kind"])
        return entry

    with zipfile.ZipFile(path) as archive:
        json.loads(archive.read(HEADER), object_hook=note)
    return kinds


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_archived_model_predicts_as_it_did(path):
    with np.load(path) as file:
        record = dict(file)
    found = outputs(gf.load(path.with_suffix(".gpf")), record)
    if path.parent.name == "v1" and "label" in record:  # rejection is today's: see the next test
        del record["label"]
    for name in record.keys() - INPUTS:
        expected = record[name]
        assert found[name].shape == expected.shape, name
        if expected.dtype.kind == "f":
            # exp, log and matrix products round differently from one processor to the next.
            tolerance = 1e-5 if expected.dtype == np.float32 else 1e-10
            np.testing.assert_allclose(found[name], expected, 0, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], expected, err_msg=name)


@pytest.mark.parametrize("name", ["cells-hierarchy", "cells-two-references", "cells-forest-alone"])
def test_a_cell_type_model_of_format_1_does_all_that_a_new_one_does(name, tmp_path):
    from tests.cells.simulate import KNOWN, experiment, lineage_genes, own_genes

    gf.load(FOLDER / f"v1/{name}.gpf").save(tmp_path / "again.gpf")
    model = gf.load(tmp_path / "again.gpf")
    with np.load(FOLDER / f"v1/{name}.npz") as record:
        np.testing.assert_allclose(outputs(model, record)["proba"], record["proba"], atol=1e-5)
    cells = gf.annotate(experiment(20, [*KNOWN, "stromal"], seed=1), model, copy=True)
    categories = gf.evaluate(cells, "type").categories
    assert categories["correct"] >= 80
    assert categories["correctly unassigned"] >= 15
    assert model.markers(1).set_index("type").loc["DC", "gene"] in own_genes("DC") + lineage_genes(
        "DC"
    )
    assert model.explain(cells, 0).best == "B"


def test_every_version_has_models_and_every_model_a_record():
    assert {path.parent.name for path in RECORDS} == {f"v{n + 1}" for n in range(VERSION)}
    assert {path.with_suffix(".gpf") for path in RECORDS} == set(FOLDER.glob("v*/*.gpf"))


def test_every_class_that_can_be_saved_is_archived():
    """To mend a failure, add a model to tests/models/write.py and run it."""
    public = {name for name in gf.__all__ if getattr(gf, name) in Serializable._kinds.values()}
    kinds = Serializable._kinds
    bases = {base.__name__ for kind in kinds.values() for base in kind.__mro__[1:]}
    archived = set().union(*map(kinds_in, FOLDER.glob(f"v{VERSION}/*.gpf")))
    assert (
        public | (kinds.keys() - bases - {"Retired", "ReferenceModel", *RETIRED_TAGS}) <= archived
    )


def test_a_classifier_of_format_1_drops_what_follows_from_its_leaves():
    forest = gf.load(FOLDER / "v1/RandomForestClassifier.gpf").forest_
    assert (len(forest.trees.impurity), len(forest.trees.weight)) == (0, 0)
    with zipfile.ZipFile(FOLDER / "v1/Forest.gpf") as archive:
        state = json.loads(archive.read(HEADER))["model"]["state"]
        saved = {
            name: np.load(archive.open(f"{state[name]['array']}.npy"))
            for name in ("feature", "draws", "weight", "impurity")
        }
    forest = gf.load(FOLDER / "v1/Forest.gpf")
    np.testing.assert_array_equal(forest.feature, saved["feature"])
    np.testing.assert_array_equal(forest.n_samples, saved["draws"])
    np.testing.assert_array_equal(forest.weight, saved["weight"])
    np.testing.assert_allclose(forest.impurity, saved["impurity"], 0, 1e-12)
