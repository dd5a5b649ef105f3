import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuforest.data.groups import groups_of, numbers_of, rank_in_group

anndata = pytest.importorskip("anndata")


def cells_with(labels):
    return anndata.AnnData(obs=pd.DataFrame({"group": labels}).rename(index=str))


@given(st.lists(st.integers(0, 5), min_size=1))
def test_rank_in_group(codes):
    expected = [codes[:place].count(code) for place, code in enumerate(codes)]
    assert list(rank_in_group(np.array(codes))) == expected


def test_a_categorys_order_is_kept_and_unused_ones_are_dropped():
    labels = pd.Categorical(["b", "a", "b"], ["c", "b", "a"])
    assert list(groups_of(cells_with(labels), "group", "groups").categories) == ["b", "a"]


def test_a_condition_is_missing_only_where_it_is_empty():
    cells = cells_with(["None", "-/-", "unknown", " "])
    with pytest.warns(UserWarning, match="1 of 4 cells"):
        assert list(groups_of(cells, "group", "arms", are_types=False).codes) == [1, 0, 2, -1]


def test_numbers_are_found_however_they_are_written():
    groups = pd.Categorical([2.0, 10.0, 0.5])
    assert list(numbers_of(groups, ["10", 0.5], "group")) == [0, 2]
    assert list(numbers_of(groups, 2, "group")) == [1]


@pytest.mark.parametrize("control", ["-", "Unlabeled"])
def test_a_control_is_kept_whose_name_would_elsewhere_mean_no_label(control):
    cells = anndata.AnnData(obs=pd.DataFrame({"arm": ["+", control]}, ["a", "b"]))
    assert list(groups_of(cells, "arm", "arms", are_types=False)) == ["+", control]
