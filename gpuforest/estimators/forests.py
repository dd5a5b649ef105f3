"""Single trees and the forests: each class is a set of defaults for `averaging`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import StrOptions

from gpuforest.estimators.averaging import Averaging, AveragingClassifier, AveragingRegressor
from gpuforest.estimators.parameters import SPREADABLE


@dataclass(eq=False, repr=False, kw_only=True)
class _TreeParameters(Averaging):
    criterion: str
    max_depth: Any = None
    min_samples_split: float = 2
    min_samples_leaf: Any = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: Any = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: None = None
    random_state: Any = None
    n_jobs: int | None = -1
    max_bins: int = 255
    backend: str = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class _SingleTree(_TreeParameters):
    splitter: str = "best"

    _own_constraints: ClassVar[dict[str, Any]] = {
        **SPREADABLE,
        "splitter": [StrOptions({"best", "random"})],
    }

    def apply(self, X: Any) -> np.ndarray:
        """The leaf that each row reaches."""
        return super().apply(X)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """The nodes that each row passes, as a sparse (rows, nodes)."""
        return super().decision_path(X)[0]

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn decision tree that predicts the same."""
        forest = super().to_sklearn()
        (tree,) = forest.estimators_
        for name in {"classes_", "feature_names_in_"} & vars(forest).keys():
            setattr(tree, name, getattr(forest, name))
        return tree

    def get_depth(self) -> int:
        return sum(1 for _ in self.forest_.by_depth()) - 1

    def get_n_leaves(self) -> int:
        return len(self.forest_.trees.leaf_value)

    def _random_thresholds(self) -> bool:
        return self.splitter == "random"


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeClassifier(AveragingClassifier, _SingleTree):
    """One CART tree. Its parameters are those of `RandomForestClassifier` that concern a tree."""

    criterion: str = "gini"
    class_weight: Any = None

    _parameter_constraints = (
        AveragingClassifier._parameter_constraints | _SingleTree._own_constraints
    )


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeRegressor(AveragingRegressor, _SingleTree):
    """One CART tree. Its parameters are those of `RandomForestRegressor` that concern a tree."""

    criterion: str = "squared_error"

    _parameter_constraints = (
        AveragingRegressor._parameter_constraints | _SingleTree._own_constraints
    )


@dataclass(eq=False, repr=False)
class _ForestParameters(_TreeParameters):
    n_estimators: int = 100
    _: KW_ONLY
    bootstrap: bool = True
    max_samples: float | None = None
    max_features_per_tree: float | None = None
    oob_score: Any = False
    warm_start: bool = False
    verbose: int = 0


@dataclass(eq=False, repr=False, kw_only=True)
class _ForestClassifier(AveragingClassifier, _ForestParameters):
    criterion: str = "gini"
    class_weight: Any = None
    max_samples_per_class: int | None = None
    voting: str = "soft"


@dataclass(eq=False, repr=False, kw_only=True)
class _ForestRegressor(AveragingRegressor, _ForestParameters):
    criterion: str = "squared_error"
    aggregation: str = "mean"


@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestClassifier(_ForestClassifier):
    """Breiman's random forest, in place of scikit-learn's.

    Parameters that scikit-learn has keep its names and meanings. These are new or go further:

    Parameters
    ----------
    max_features, max_depth, min_samples_leaf
        May be lists. The trees take every combination of the listed values in turn.
    max_features_per_tree : int or float, optional
        Each tree sees only a random subset of this size, which `max_features` then refers to.
    bootstrap, max_samples
        With `bootstrap=False`, `max_samples` rows are drawn without replacement.
    max_samples_per_class : int, optional
        Each class is drawn on its own: its share of `max_samples`, but at most this many rows.
    voting : {"soft", "hard"}
        Whether a tree gives its leaf's class shares, or one vote for the largest.
    max_bins : int
        The most bins for a numeric feature, from 3 to 255.
    backend : {"auto", "cuda", "cpu", "cupy", "numpy"}
        Where to compute. All give the same forest, bit for bit.
    n_jobs : int
        CPU threads. All cores by default.

    Attributes
    ----------
    forest_ : Forest
        The trees, as flat node arrays.
    backend_ : str
        The backend that grew them.
    categories_ : dict
        The levels of each categorical column of a DataFrame, by the column's position.
    """

    max_features: Any = "sqrt"


@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestRegressor(_ForestRegressor):
    """Breiman's random forest for one or several targets.

    By default each split tries a third of the features, and at least 30 where there are that many.

    Parameters are those of `RandomForestClassifier` that do not concern classes, and
    `aggregation`: whether to predict the "mean" or the "median" of the trees.
    """

    max_features: Any = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class BaggedTreesClassifier(_ForestClassifier):
    """Bootstrap trees that see all features. Parameters are as in `RandomForestClassifier`."""


@dataclass(eq=False, repr=False, kw_only=True)
class BaggedTreesRegressor(_ForestRegressor):
    """Bootstrap trees that see all features. Parameters are as in `RandomForestRegressor`."""


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesClassifier(_ForestClassifier):
    """Trees that try one random threshold a feature. See `RandomForestClassifier`."""

    max_features: Any = "sqrt"
    bootstrap: bool = False

    def _random_thresholds(self) -> bool:
        return True


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesRegressor(_ForestRegressor):
    """Trees that try one random threshold a feature. See `RandomForestRegressor`."""

    max_features: Any = 1.0
    bootstrap: bool = False

    def _random_thresholds(self) -> bool:
        return True
