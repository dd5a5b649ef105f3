import pandas as pd
import pytest
from matplotlib.figure import Figure

from gpuforest.plot.networks import network
from gpuforest.plot.style import BLUE, ORANGE

EDGES = pd.DataFrame(
    [("a", "x", 8.0), ("b", "$y$", 4.0), ("a", "z", 2.0), ("b", "x", 6.0), ("c", "w", 1.0)],
    columns=["TF", "target", "importance"],
)


def names_at(axis):
    return {label.get_position()[1]: label.get_text() for label in axis.get_yticklabels()}


@pytest.mark.parametrize("edges", [EDGES, EDGES.astype({"TF": "category", "target": "category"})])
def test_the_strongest_edges_join_their_genes(edges):
    ax = network(edges, n_edges=4, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    left, right = names_at(ax), names_at(ax.child_axes[0])
    drawn = {
        (left[line.get_ydata()[0]], right[line.get_ydata()[1]]): line.get_linewidth()
        for line in ax.lines
    }
    assert drawn == {("a", "x"): 5, ("b", "x"): 3.75, ("b", r"\$y\$"): 2.5, ("a", "z"): 1.25}
    assert list(right.values()) == ["x", "z", r"\$y\$"]


def test_a_line_shows_its_sign():
    ax = network(EDGES.assign(sign=[1, -1, 1, -1, 1]), n_edges=3, ax=Figure().subplots())
    styles = [(line.get_color(), line.get_linestyle()) for line in ax.lines]
    assert styles == [(BLUE, "-"), (ORANGE, "--"), (ORANGE, "--")]
    assert [text.get_text() for text in ax.get_legend().texts] == ["Target rises", "Target falls"]
    assert network(EDGES, ax=Figure().subplots()).get_legend() is None


@pytest.mark.parametrize(
    ("edges", "message"), [(EDGES[:0], "no edges"), ((EDGES, EDGES), "columns TF, target")]
)
def test_what_cannot_be_drawn(edges, message):
    with pytest.raises(ValueError, match=message):
        network(edges)
