"""The parameters that the calls of annotation share: their descriptions, and their checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sklearn.base import clone, is_classifier

from gpuforest.docstrings import shared_parameters
from gpuforest.engine.sklearn_private import validate_parameter_constraints
from gpuforest.estimators.forests import RandomForestClassifier
from gpuforest.model.archive import Serializable
from gpuforest.tools.arguments import CONSTRAINTS, as_seed

N_MARKERS, N_TREES = 100, 100
_HARDWARE = {"backend": "auto", "n_jobs": -1}  # the defaults

documented = shared_parameters(
    query="The cells to annotate, in memory or backed. Their matrices are never changed.",
    batch_key="""The column of the reference's obs that holds donors or batches, or one for each
        reference. Whole batches are then held out to fit the blend and the thresholds, so that both
        allow for the differences between donors.""",
    mapping="""New names for some of the reference's labels, such as `{"B cells": "B"}`. Types that
        get the same name become one, also across references. A list of names makes a label their
        parent. The table `model.matches` will do too. It overrides automatic matching.""",
    classifier="A gpuforest classifier to use in place of the random forest of 100 trees.",
    linear="Whether to blend the forest with a linear discriminant and a logistic regression.",
    n_markers="The number of marker genes that each type chooses, or None to use all genes.",
    hierarchy="""True learns a tree of the types, and False does without groups. Or give a tree, as
        a mapping from groups to members: `{"lymphoid": ["B", {"T": ["CD4 T", "CD8 T"]}]}`.""",
    strictness="""From 0 to 1. A higher value catches more cells of types that the reference lacks,
        and takes their label from more cells that were right. At 0 every cell keeps its type.""",
)


@dataclass
class TrainingOptions:
    """The choices that `train` offers, which are described there."""

    classifier: Any
    linear: bool
    n_markers: int | None
    hierarchy: bool | Mapping[str, Any]
    random_state: Any
    backend: str
    n_jobs: int | None
    verbose: int

    def __post_init__(self) -> None:
        validate_parameter_constraints(CONSTRAINTS, vars(self), "train")
        classifier, n_markers = self.classifier, self.n_markers
        is_ours = isinstance(classifier, Serializable) and is_classifier(classifier)
        if classifier is not None and not is_ours:
            raise TypeError(f"classifier must be a gpuforest classifier, not {classifier!r}.")
        if n_markers is not None and not (isinstance(n_markers, Integral) and n_markers > 0):
            raise ValueError(f"n_markers must be a positive integer or None, not {n_markers!r}.")
        self.random_state = as_seed(self.random_state)

    def forest(self) -> Any:
        """A new classifier. It keeps its own seed, and its hardware unless the call names some."""
        given = self.classifier
        forest = RandomForestClassifier(N_TREES) if given is None else clone(given)
        for path, value in forest.get_params().items():  # a stack's members have theirs too
            name = path.rpartition("__")[2]
            is_named = name in _HARDWARE and getattr(self, name) != _HARDWARE[name]
            if is_named or (name == "random_state" and value is None):
                forest.set_params(**{path: getattr(self, name)})
        return forest

    def summary(self) -> dict[str, str | int | bool]:
        """As plain values, which an .h5ad file can hold."""
        tree = self.hierarchy
        return {
            "classifier": "default" if self.classifier is None else repr(self.classifier),
            "linear": bool(self.linear),
            "n_markers": "all" if self.n_markers is None else int(self.n_markers),
            "hierarchy": "learned" if tree is True else "none" if tree is False else "given",
            "random_state": self.random_state,
        }
