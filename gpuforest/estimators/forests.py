"""The forests. Each public class is a set of defaults for `Averaging`."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gpuforest.estimators.averaging import CLASSIFIER_CONSTRAINTS, REGRESSOR_CONSTRAINTS, Averaging
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.mixins import TreeClassifier, TreeRegressor
from gpuforest.estimators.trees import single_trees


@dataclass(eq=False, repr=False)
class ForestClassifier(Averaging, TreeClassifier):
    """The parameters of all forests that predict classes."""

    n_estimators: int = 100
    _: KW_ONLY
    criterion: str = "gini"
    bootstrap: bool = True
    max_samples: float | None = None
    max_features_per_tree: float | None = None
    max_samples_per_class: int | None = None
    class_weight: Any = None
    voting: str = "soft"
    oob_score: Any = False
    warm_start: bool = False
    verbose: int = 0

    estimators_ = single_trees

    _parameter_constraints = Averaging._parameter_constraints | CLASSIFIER_CONSTRAINTS


@dataclass(eq=False, repr=False)
class ForestRegressor(Averaging, TreeRegressor):
    """The parameters of all forests that predict numbers."""

    n_estimators: int = 100
    _: KW_ONLY
    criterion: str = "squared_error"
    bootstrap: bool = True
    max_samples: float | None = None
    max_features_per_tree: float | None = None
    aggregation: str = "mean"
    oob_score: Any = False
    warm_start: bool = False
    verbose: int = 0

    estimators_ = single_trees

    _parameter_constraints = Averaging._parameter_constraints | REGRESSOR_CONSTRAINTS


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestClassifier(ForestClassifier, tag="RandomForestClassifier"):
    """Breiman's random forest for classes, in place of scikit-learn's.

    Each tree grows on a bootstrap sample of the rows. By default, each split tries the square root
    of the number of features.

    Parameters
    ----------
    {...}

    Attributes
    ----------
    {forest_} {estimators_} {classes_} {feature_importances_} {oob_score_} {oob_decision_function_}
    {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced().raw.to_adata()
    >>> forest = gpuforest.RandomForestClassifier(random_state=0).fit(cells[::2], "bulk_labels")
    >>> forest.score(cells[1::2], "bulk_labels") > 0.7
    True
    """

    max_features: Any = "sqrt"


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestRegressor(ForestRegressor, tag="RandomForestRegressor"):
    """Breiman's random forest for one or several numbers, in place of scikit-learn's.

    Each tree grows on a bootstrap sample of the rows. By default, each split tries a third of the
    features, and at least 30 where there are that many.

    Parameters
    ----------
    {...}

    Attributes
    ----------
    {forest_} {estimators_} {feature_importances_} {oob_score_} {oob_prediction_}
    {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(500, random_state=0)
    >>> gpuforest.RandomForestRegressor(oob_score=True, random_state=0).fit(X, y).oob_score_ > 0.7
    True
    """

    max_features: Any = "auto"


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class BaggedTreesClassifier(ForestClassifier, tag="BaggedTreesClassifier"):
    """Trees for classes, each on a bootstrap sample. By default, each split tries all features.

    Parameters
    ----------
    {...}

    Attributes
    ----------
    {forest_} {estimators_} {classes_} {feature_importances_} {oob_score_} {oob_decision_function_}
    {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> gpuforest.BaggedTreesClassifier(oob_score=True, random_state=0).fit(X, y).oob_score_ > 0.9
    True
    """


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class BaggedTreesRegressor(ForestRegressor, tag="BaggedTreesRegressor"):
    """Regression trees, each on a bootstrap sample. By default, each split tries all features.

    Parameters
    ----------
    {...}

    Attributes
    ----------
    {forest_} {estimators_} {feature_importances_} {oob_score_} {oob_prediction_}
    {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(500, random_state=0)
    >>> gpuforest.BaggedTreesRegressor(oob_score=True, random_state=0).fit(X, y).oob_score_ > 0.7
    True
    """


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesClassifier(ForestClassifier, tag="ExtraTreesClassifier"):
    """Extremely randomised trees for classes, which try one random threshold for each feature.

    By default, each tree sees all rows, and each split tries the square root of the number of
    features.

    Parameters
    ----------
    {...}

    Attributes
    ----------
    {forest_} {estimators_} {classes_} {feature_importances_} {oob_score_} {oob_decision_function_}
    {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = gpuforest.ExtraTreesClassifier(random_state=0).fit(X[::2], y[::2])
    >>> forest.score(X[1::2], y[1::2]) > 0.9
    True
    """

    max_features: Any = "sqrt"
    bootstrap: bool = False
    splitter: str = field(default="random", init=False)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesRegressor(ForestRegressor, tag="ExtraTreesRegressor"):
    """Extremely randomised regression trees, which try one random threshold for each feature.

    By default, each tree sees all rows, and each split tries all features.

    Parameters
    ----------
    {...}

    Attributes
    ----------
    {forest_} {estimators_} {feature_importances_} {oob_score_} {oob_prediction_}
    {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(500, random_state=0)
    >>> forest = gpuforest.ExtraTreesRegressor(random_state=0).fit(X[::2], y[::2])
    >>> forest.score(X[1::2], y[1::2]) > 0.7
    True
    """

    max_features: Any = 1.0
    bootstrap: bool = False
    splitter: str = field(default="random", init=False)
