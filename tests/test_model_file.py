"""Saved models come back whole, and a damaged file gives an error and nothing worse."""

import io
import json
import pickle
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import gpuforest as gf
from benchmarks.atlas import atlas
from tests.backends.cases import table
from tests.estimators.family import FAMILY, name_of

X, TARGET = table(80)
LABELS = np.array(["CD4+ T/αβ", "=1+1", "<script>", "NA "])[TARGET.astype(int) % 4]


def fitted(model):
    return clone(model).fit(X, LABELS if is_classifier(model) else TARGET)


def outputs(model):
    return [
        getattr(model, name)(X) for name in ("predict", "predict_proba") if hasattr(model, name)
    ]


def members_of(model, folder):
    model.save(folder / "m.gpf")
    with zipfile.ZipFile(folder / "m.gpf") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(members, path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def files(folder):
    return [members_of(fitted(model), folder) for model in FAMILY]


@pytest.mark.parametrize("model", FAMILY, ids=name_of)
def test_a_model_comes_back_whole(model, tmp_path):
    model = fitted(model)
    model.save(tmp_path / "m.gpf")
    for copy in gf.load(tmp_path / "m.gpf"), pickle.loads(pickle.dumps(model)):
        assert (repr(copy), vars(copy).keys()) == (repr(model), vars(model).keys())
        assert getattr(copy, "forest_", None) == getattr(model, "forest_", None)
        np.testing.assert_equal(outputs(copy), outputs(model))
        np.testing.assert_equal(outputs(fitted(copy)), outputs(model))
    assert [path.name for path in tmp_path.iterdir()] == ["m.gpf"]


@pytest.mark.parametrize(
    "labels",
    [[True, False], [3, -1], [1.0, 2.0], pd.Series(["a", "b"]), pd.to_datetime(["2020", "2021"])],
)
def test_classes_keep_their_type(labels, tmp_path):
    model = gf.DecisionTreeClassifier().fit([[0], [1]], labels)
    model.save(tmp_path / "m.gpf")
    np.testing.assert_array_equal(gf.load(tmp_path / "m.gpf").classes_, model.classes_, strict=True)


def test_a_loaded_forest_keeps_its_out_of_bag_results_and_can_grow_on(tmp_path):
    options = {"oob_score": True, "warm_start": True, "random_state": 0, "max_depth": [2, None]}
    model = fitted(gf.RandomForestClassifier(3, class_weight={"=1+1": 2}, **options))
    model.save(tmp_path / "m.gpf")
    loaded = gf.load(tmp_path / "m.gpf")
    np.testing.assert_equal(loaded.oob_decision_function_, model.oob_decision_function_)
    loaded.set_params(n_estimators=6).fit(X, LABELS)
    assert loaded.oob_score_ == fitted(model.set_params(n_estimators=6)).oob_score_


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_classifier_holds_at_most_16_bytes_a_node(class_weight, tmp_path):
    cells, types = atlas(3000, 200, 12)
    model = gf.RandomForestClassifier(20, class_weight=class_weight).fit(cells, types)
    assert model.feature_importances_.any()  # reading the nodes must leave nothing behind
    model.save(tmp_path / "m.gpf")
    for held in model, gf.load(tmp_path / "m.gpf"):
        assert len(pickle.dumps(held)) <= 16 * held.forest_.n_nodes


def test_a_file_holds_the_declared_tag_and_fields(tmp_path):
    class Mine(gf.DecisionTreeClassifier):
        pass

    model = fitted(Mine())
    model.note_ = object()
    header = json.loads(members_of(model, tmp_path)["model.json"])["model"]
    assert header["kind"] == "DecisionTreeClassifier"
    assert "note_" not in header["state"]["fitted"]["keys"]
    assert type(gf.load(tmp_path / "m.gpf")) is gf.DecisionTreeClassifier


def test_a_later_format_is_named(files, folder):
    header = json.loads(files[0]["model.json"]) | {"version": 99}
    with pytest.raises(gf.ModelFileError, match=r"version 99.*Upgrade"):
        gf.load(rewritten(files[0] | {"model.json": json.dumps(header)}, folder / "m.gpf"))


def test_other_files_are_refused(tmp_path):
    (tmp_path / "m.gpf").write_bytes(pickle.dumps(fitted(FAMILY[0])))
    with pytest.raises(gf.ModelFileError, match="not a gpuforest model"):
        gf.load(tmp_path / "m.gpf")
    with pytest.raises(FileNotFoundError):
        gf.load(tmp_path / "none.gpf")


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    (tmp_path / "m.gpf").write_text("earlier")
    with pytest.raises(NotFittedError):
        gf.RandomForestClassifier().save(tmp_path / "m.gpf")

    def full_disk(*arguments, **options):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        fitted(FAMILY[0]).save(tmp_path / "m.gpf")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@given(data=st.data())
def test_a_truncated_or_changed_file_is_refused_or_unharmed(folder, data):
    model = fitted(FAMILY[0])
    model.save(folder / "m.gpf")
    content = bytearray((folder / "m.gpf").read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    (folder / "m.gpf").write_bytes(content[:at])
    with pytest.raises(gf.ModelFileError):
        gf.load(folder / "m.gpf")
    content[at] ^= data.draw(st.integers(1, 255))
    (folder / "m.gpf").write_bytes(content)
    with suppress(gf.ModelFileError):
        assert gf.load(folder / "m.gpf").forest_ == model.forest_


def assert_refused_or_predicts(path):
    try:
        model = gf.load(path)
    except gf.ModelFileError:
        return
    with suppress(ValueError):  # its columns may have been renamed
        assert len(model.predict(X)) == len(X)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(data=st.data())
def test_an_edited_array_is_refused_or_predicts(files, folder, data):
    members = dict(data.draw(st.sampled_from(files)))
    name = data.draw(st.sampled_from(sorted(members)[:-1]))
    array, stream = np.load(io.BytesIO(members[name])), io.BytesIO()
    edit = data.draw(st.sampled_from(["value", "shorten", "retype", "reverse"]))
    if edit == "value" and array.size:
        value = np.array(data.draw(st.sampled_from([-2, -1, 0, 1, 2, 10**9]))).astype(array.dtype)
        array.flat[data.draw(st.integers(0, array.size - 1))] = value
    edited = {"shorten": array[1:], "retype": np.zeros_like(array, "S3"), "reverse": array[::-1]}
    np.save(stream, edited.get(edit, array))
    assert_refused_or_predicts(rewritten(members | {name: stream.getvalue()}, folder / "m.gpf"))


def places(value):
    for key in range(len(value)) if isinstance(value, list) else list(value):
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places(value[key])


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=600)
@given(data=st.data())
def test_an_edited_header_is_refused_or_predicts(files, folder, data):
    members = dict(data.draw(st.sampled_from(files)))
    header = json.loads(members["model.json"])
    owner, key = data.draw(st.sampled_from(list(places(header))))
    owner[key] = data.draw(
        st.sampled_from([None, -1, 0, 1, 10**15, 3.0, "x", [], {}, {"array": 0}])
    )
    members["model.json"] = json.dumps(header)
    assert_refused_or_predicts(rewritten(members, folder / "m.gpf"))


def test_an_array_that_claims_to_be_huge_allocates_nothing(files, folder):
    stream = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
    np.lib.format.write_array_header_1_0(stream, claim)
    with pytest.raises(gf.ModelFileError):
        gf.load(rewritten(files[0] | {"0.npy": stream.getvalue()}, folder / "m.gpf"))
