"""The classifier of some related types: a forest and linear models on their markers, blended."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.utils import get_tags

from gpuforest.estimators.averaging import Averaging
from gpuforest.model.archive import require
from gpuforest.tools.annotation.cells import CellBlock
from gpuforest.tools.annotation.records import Record, check_floats, check_kind, check_sorted
from gpuforest.tools.annotation.similarity import MarkerEvidence
from gpuforest_kernels.rules import cell_types
from gpuforest_kernels.tables import (
    FEATURE,
    FLAG_BITS,
    MISSING_LEFT,
    THRESHOLD,
    Array,
    Backend,
    Matrix,
    Processor,
    Trees,
)

ROOT_MEAN_SQUARE = 0.6  # of a cell's features. The members' settings are in these units


@dataclass(frozen=True, eq=False)
class Markers(Record, tag="Markers"):
    """The genes that tell some types apart, and the features that are made of them.

    A feature is the square root of a marker's share of the markers' counts, which is the Hellinger
    transform. Unlike a logarithm, it changes little in a cell with a fifth of the molecules.
    """

    genes: np.ndarray  # positions among the reference's genes
    abundance: np.ndarray  # (markers,) each one's mean share of a cell's counts
    means: np.ndarray  # (types, markers) of log-normalised values
    effects: np.ndarray  # (types, markers) see `Profiles.effects`

    @property
    def total(self) -> float:
        """The sum of the squares of a cell's features."""
        return ROOT_MEAN_SQUARE**2 * len(self.genes)

    def features(self, cells: CellBlock, rows: np.ndarray) -> Matrix:
        """The cells' features on the processor, a column for each of `cells.order(self.genes)`."""
        measured = self.abundance[np.sort(cells.order(self.genes))].sum()
        return cells.roots(rows, self.genes, self.total * (measured / (self.abundance.sum() or 1)))

    def dense_features(self, cells: CellBlock, rows: np.ndarray) -> np.ndarray:
        """The features as (cells, markers) on the host, with NaN for unmeasured genes."""
        values = cells.on_host(self.features(cells, rows), self.genes).toarray()
        return np.where(np.isin(self.genes, cells.genes), values, np.float32("nan"))

    def average_features(self) -> np.ndarray:
        """The features of a cell that is the mean of the types."""
        return np.sqrt(self.abundance * self.total / max(self.abundance.sum(), 1e-9))

    def _check(self) -> None:
        shape = len(self.means), check_sorted(self.genes)
        check_floats(self.abundance, shape[1], minimum=0)
        check_floats(self.means, *shape)
        check_floats(self.effects, *shape)


@dataclass(frozen=True, eq=False)
class LinearMember(Record, tag="LinearMember"):
    """The softmax of `features @ weights + intercepts`."""

    name: str
    centroids: np.ndarray  # (types, markers) the mean features
    weights: np.ndarray  # (markers, types)
    intercepts: np.ndarray  # (types,)

    def on(self, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and intercepts for these markers. Any other takes its mean over the types."""
        average = np.delete(self.centroids, measured, axis=1).mean(axis=0, dtype=float)
        lacking = (average[:, None] * np.delete(self.weights, measured, axis=0)).sum(axis=0)
        return self.weights[measured].astype(np.float32), self.intercepts + lacking

    def _check(self) -> None:
        n_types, n_markers = self.centroids.shape
        require(self.name in ("discriminant", "logistic"), "a member is unknown")
        check_floats(self.centroids, n_types, n_markers)
        check_floats(self.weights, n_markers, n_types)
        check_floats(self.intercepts, n_types)


def linear_proba(
    members: list[LinearMember], markers: Markers, cells: CellBlock, features: Matrix
) -> Array:
    """The members' probabilities from `markers.features`, as (cells, members * types)."""
    n_types, processor = len(markers.means), cells.processor
    if not members:
        return processor.xp.empty((len(features.indptr) - 1, 0))

    def side_by_side() -> tuple[Array, Array]:
        each = zip(*(member.on(cells.order(markers.genes)) for member in members), strict=True)
        return processor.upload(tuple(np.ascontiguousarray(np.hstack(arrays)) for arrays in each))

    proba = cells.multiply(features, *cells.cached(tuple(members), side_by_side))
    rows = proba.reshape(-1, n_types)
    processor.for_each(cell_types.softmax, len(rows), rows, cost=6 * n_types)
    return proba


@dataclass(frozen=True, eq=False)
class Blend(Record, tag="Pooling"):
    """The softmax of a weighted sum of the members' log probabilities, plus an offset by type."""

    weights: np.ndarray  # (members,)
    floors: np.ndarray  # (members,) added to the probabilities, so that none rules a type out alone
    offsets: np.ndarray  # (types,)

    def _check(self) -> None:
        check_floats(self.weights, len(self.weights), minimum=1e-3)
        check_floats(self.floors, len(self.weights), minimum=1e-9)
        check_floats(self.offsets, len(self.offsets))


class Votes(NamedTuple):
    """What the members say of some cells, on the processor."""

    forest: Array  # (cells, types)
    n_trees: float  # by which that is to be divided
    linear: Array  # (cells, members * types)


def member_votes(
    forest: Any, linear: list[LinearMember], markers: Markers, cells: CellBlock, rows: np.ndarray
) -> Votes:
    """Each member's votes. A plain forest runs on the processor, and any other by its methods."""
    processor, features = cells.processor, markers.features(cells, rows)
    if isinstance(forest, Averaging) and not forest.forest_.trees.left_categories.size:
        measured, grown = cells.order(markers.genes), forest.forest_
        trees = cells.cached(id(forest), lambda: _on_measured(grown.trees, measured, markers))
        no_skips, n_trees = np.empty((len(rows), 0), np.uint8), grown.n_trees
        backend = cast(Backend, processor)
        votes = backend.vote(processor.upload(features), trees, grown.n_columns, no_skips)
    else:
        votes, n_trees = classifier_proba(forest, markers, cells, rows), 1
    return Votes(
        processor.upload(votes), float(n_trees), linear_proba(linear, markers, cells, features)
    )


def classifier_proba(
    forest: Any, markers: Markers, cells: CellBlock, rows: np.ndarray
) -> np.ndarray:
    """Probabilities on the host, from the classifier's own `predict_proba`."""
    values = markers.dense_features(cells, rows)
    if not get_tags(forest).input_tags.allow_nan:  # a stack with a linear model in it
        values = np.where(np.isnan(values), markers.average_features(), values)
    return classifier_on(forest, cells.processor).predict_proba(values)


def classifier_on(forest: Any, processor: Processor) -> Any:
    """The same fitted classifier, on this machine's hardware and not on that which trained it."""
    here = {"backend": processor.name, "n_jobs": getattr(processor, "n_threads", -1)}
    return copy.copy(forest).set_params(**{k: v for k, v in here.items() if hasattr(forest, k)})


def _on_measured(trees: Trees, measured: np.ndarray, markers: Markers) -> Trees:
    """The same trees, for columns of these markers. A split on another sends all cells one way."""
    column = np.full(len(markers.genes), -1, np.int32)
    column[measured] = np.arange(len(measured))
    splits = trees.splits.copy()
    feature, flags = column[splits[:, FEATURE] >> FLAG_BITS], splits[:, FEATURE] % 2**FLAG_BITS
    splits[:, FEATURE] = np.maximum(feature, 0) << FLAG_BITS | flags
    one_way = np.where(flags & MISSING_LEFT, np.inf, -np.inf).astype(np.float32).view(np.int32)
    splits[feature < 0, THRESHOLD] = one_way[feature < 0]
    return trees._replace(splits=splits)


@dataclass(frozen=True, eq=False)
class Classifier(Record, tag="TypeClassifier"):
    """Members that pick one of `types` for a cell, and evidence of how like that type it is."""

    types: np.ndarray  # positions among the reference's types
    markers: Markers
    forest: Any
    linear: list[LinearMember]
    blend: Blend
    evidence: MarkerEvidence

    def predict_proba(self, cells: CellBlock, rows: np.ndarray) -> np.ndarray:
        """The blended probabilities, as (rows, types)."""
        processor, blend, cost = cells.processor, self.blend, 10 * len(self.types)
        votes = member_votes(self.forest, self.linear, self.markers, cells, rows)
        arrays = (array.astype(float) for array in (blend.weights, blend.floors, blend.offsets))
        pooling = cells.cached(blend, lambda: processor.upload(cell_types.BlendTables(*arrays)))
        proba = processor.xp.empty((len(rows), len(self.types)))
        processor.for_each(
            cell_types.blend_log_odds, len(rows), *votes, pooling, proba, cost=3 * cost
        )
        processor.for_each(cell_types.softmax, len(rows), proba, cost=cost)
        return processor.download(proba)

    def _check(self) -> None:
        check_kind([self.markers], Markers)
        check_kind([self.blend], Blend)
        check_kind([self.evidence], MarkerEvidence)
        check_kind(self.linear, LinearMember)
        require(hasattr(self.forest, "predict_proba"), "a classifier has no forest")
        shapes = {self.markers.means.shape, self.evidence.shares.shape}
        shapes |= {(len(self.forest.classes_), self.forest.n_features_in_)}
        shapes |= {member.centroids.shape for member in self.linear}
        n_types = check_sorted(self.types)
        require(shapes == {(n_types, len(self.markers.genes))}, "a member has other genes or types")
        require(n_types > 1, "a classifier has only one type")
        check_floats(self.blend.weights, 1 + len(self.linear))
        check_floats(self.blend.offsets, n_types)
