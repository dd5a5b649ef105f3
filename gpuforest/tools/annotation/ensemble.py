"""The members of a model on one set of marker genes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import get_tags

from gpuforest.model.archive import Serializable, State, require
from gpuforest.tools.annotation import members
from gpuforest.tools.annotation.features import Features, MarkerCounts
from gpuforest.tools.annotation.members import LinearMember


@dataclass(frozen=True)
class MarkerEnsemble(Serializable, tag="MarkerEnsemble"):
    """A forest and any number of linear models, with the features that they all take."""

    features: Features
    forest: Any
    linear: list[LinearMember]

    @classmethod
    def fit(
        cls,
        features: Features,
        cells: MarkerCounts,
        codes: np.ndarray,
        forest: Any,
        linear: bool,
        rng: np.random.Generator,
    ) -> Self:
        """Fit `forest`, a classifier, in place. `codes` has the cells' types, and lacks none."""
        forest = members.grow_forest(forest, cells.counts, codes, rng)
        if not linear:
            return cls(features, forest, [])
        values = features.of(cells)
        fits = members.fit_discriminant, members.fit_logistic
        return cls(features, forest, [fit(values, codes) for fit in fits])

    @property
    def names(self) -> list[str]:
        return ["forest", *(member.name for member in self.linear)]

    @property
    def importances(self) -> np.ndarray:
        """The forest's, or equal ones for a classifier that has none, such as a stack."""
        n_markers = self.forest.n_features_in_
        return getattr(self.forest, "feature_importances_", np.full(n_markers, 1 / n_markers))

    def predict_proba(self, cells: MarkerCounts, hardware: dict[str, Any]) -> np.ndarray:
        """(members, cells, types), in the order of `names`."""
        values = self.features.of(cells)
        forest = members.on_hardware(self.forest, hardware)
        if get_tags(forest).input_tags.allow_nan:
            votes = forest.predict_proba(values)
        else:  # a stack with a linear model in it
            votes = forest.predict_proba(np.where(cells.measured, values, self.features.average()))
        # A gene that was not measured favours no type. Format 1 let it follow the forest's votes.
        is_format_1 = self.features.transform == "log1p"
        guess = votes if is_format_1 else np.full_like(votes, 1 / votes.shape[1])
        return np.array([votes, *(member.predict_proba(values, guess) for member in self.linear)])

    def _state(self) -> State:
        return dict(vars(self))

    @classmethod
    def _from_state(cls, state: State) -> Self:
        self = cls(**state)
        require(isinstance(self.features, Features), "an ensemble has no features")
        require(hasattr(self.forest, "predict_proba"), "an ensemble has no classifier")
        shape = len(self.forest.classes_), len(self.features.abundance)
        require(self.forest.n_features_in_ == shape[1], "a forest has other genes")
        require(isinstance(self.linear, list), "the linear models are no list")
        for member in self.linear:
            require(isinstance(member, LinearMember), "a linear model is missing")
            require(member.centroids.shape == shape, "a linear model has other genes or types")
        return self
