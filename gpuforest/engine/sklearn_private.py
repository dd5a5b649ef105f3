"""Every private name of scikit-learn that gpuforest uses, so that a release breaks one file."""

from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.metaestimators import _BaseComposition as BaseComposition

__all__ = [
    "BaseComposition",
    "HasMethods",
    "Interval",
    "RealNotInt",
    "StrOptions",
    "blank_histogram_tree",
    "safe_indexing",
    "validate_parameter_constraints",
]


def blank_histogram_tree(n_nodes: int) -> Any:
    """A tree of scikit-learn's histogram boosters, whose `nodes` are still to be filled in."""
    # sklearn.ensemble is slow to import, and only an export needs it.
    from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE
    from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor

    no_categories = np.zeros((0, 8), np.uint32)
    return TreePredictor(np.zeros(n_nodes, PREDICTOR_RECORD_DTYPE), no_categories, no_categories)
