"""The figures of a forest show the numbers that they were given."""

import numpy as np
import pandas as pd
import pytest

import gpuforest as gf
from tests.inspection.models import X, fitted

GENES = [f"$\\broken{number}$" for number in range(8)]  # not valid as mathematics


def drawn(ax):
    ax.figure.canvas.draw()
    return ax


def widths(ax):
    return [bar.get_width() for bar in ax.patches]


def test_importances_as_bars():
    model, y = fitted("forest")
    impurity = gf.impurity_importance(model, feature_names=GENES)
    assert widths(drawn(gf.plot.importances(impurity, n_features=3))) == list(impurity.nlargest(3))
    table = gf.permutation_importance(model, X, y, feature_names=GENES)
    ax, best = drawn(gf.plot.importances(table)), table.loc[table["importance"].idxmax()]
    error_bar = ax.collections[0].get_segments()[0][:, 0]
    np.testing.assert_allclose(error_bar - best["importance"], best.iloc[2] * np.array([-1, 1]))


def test_every_class_has_its_best_gene_in_the_heat_map():
    y = np.arange(500) % 50
    model = gf.RandomForestClassifier(10, random_state=0).fit(np.eye(50)[y], [f"${n}^$" for n in y])
    ax = drawn(gf.plot.importances(gf.impurity_importance(model, by_class=True)))
    np.testing.assert_array_equal(ax.images[0].get_array().argmax(axis=0), np.arange(50))


@pytest.mark.parametrize("kind", ["forest", "regression", "binary boosting"])
def test_contributions_add_up(kind):
    result = gf.contributions(fitted(kind)[0], X[:3], feature_names=GENES)
    ax, of = drawn(gf.plot.contributions(result, 2, n_features=2)), result.predicted.loc[2].idxmax()
    assert len(widths(ax)) == 3
    assert sum(widths(ax)) + result.base[of] == pytest.approx(result.predicted.loc[2, of])
    with pytest.raises(ValueError, match="of='DC'"):
        gf.plot.contributions(result, of="DC")


@pytest.mark.parametrize("kind", ["forest", "boosted regression"])
def test_error_curve(kind):
    model, y = fitted(kind)
    curve = gf.error_curve(model, X, y, held_out=True)
    lines = drawn(gf.plot.error_curve(curve)).lines
    np.testing.assert_array_equal([line.get_ydata() for line in lines[::-1]], curve.T)


def test_margins():
    model, y = fitted("forest")
    result = gf.strength_and_correlation(model, X, y)
    bars = drawn(gf.plot.margins(result)).patches
    assert sum(bar.get_height() for bar in bars[:20]) == (result.margins < 0).sum()
    assert sum(bar.get_height() for bar in bars) == result.margins.count()


def test_spread():
    model, _ = fitted("outputs")
    ax = drawn(gf.plot.spread(gf.tree_spread(model, X), output=1))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.sort(model.predict(X)[:, 1]))


def test_importances_show_their_tests():
    columns = {"importance": [2, 1], "standard_error": 0.5, "p_value": [2e-5, 0.2]}
    ax = gf.plot.importances(pd.DataFrame(columns | {"q_value": [4e-5, 0.2]}, ["A", "B"]))
    texts = [label.get_text() for label in ax.child_axes[0].get_yticklabels()]
    assert texts == ["p = 2e-05, q = 4e-05", "p = 0.2, q = 0.2"]
    assert ax.patches[0].get_facecolor() != ax.patches[1].get_facecolor()
