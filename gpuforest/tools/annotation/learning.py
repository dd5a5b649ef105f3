"""Learning a ReferenceModel from one labelled matrix, stage by stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone

from gpuforest.data.labels import rank_within_type
from gpuforest.data.matrix import GeneMatrix
from gpuforest.estimators.forests import RandomForestClassifier
from gpuforest.progress import progress
from gpuforest.tools.annotation import folds
from gpuforest.tools.annotation.blend import Blend
from gpuforest.tools.annotation.ensemble import MarkerEnsemble
from gpuforest.tools.annotation.features import Features, MarkerCounts, as_molecules
from gpuforest.tools.annotation.hierarchy import Hierarchy
from gpuforest.tools.annotation.profiles import Profiles, ProfileSums
from gpuforest.tools.annotation.reference import ReferenceModel
from gpuforest.tools.annotation.similarity import Evidence, MarkerEvidence

N_TREES, N_FOLDS = 100, 3
SAMPLE_ENTRIES, SAMPLE_CELLS = 2**25, 5_000  # cells times markers, and cells of one type
BLEND_CELLS = 2_000  # held-out cells that are enough to fit the blend's few weights


class Labelled(NamedTuple):
    """A reference, checked."""

    expression: GeneMatrix
    types: pd.Categorical  # missing for a cell that is left out
    batches: pd.Categorical | None = None


@dataclass(frozen=True)
class Settings:
    """The choices that `train` offers, which are described there."""

    classifier: Any
    linear: bool
    n_markers: int | None
    hierarchy: bool | Mapping[str, Any]
    random_state: int
    hardware: dict[str, Any]
    verbose: bool

    def forest(self) -> Any:
        """A classifier that has not been fitted."""
        forest = (
            RandomForestClassifier(N_TREES) if self.classifier is None else clone(self.classifier)
        )
        for path, value in forest.get_params().items():  # a stack's members have theirs too
            name = path.rpartition("__")[2]
            if name == "random_state" and value is None:
                forest.set_params(**{path: self.random_state})
            elif name in self.hardware:
                forest.set_params(**{path: self.hardware[name]})
        return forest


class Markers(NamedTuple):
    """The marker genes that some of the cells chose, and those cells' profiles on them."""

    genes: np.ndarray
    profiles: Profiles

    @classmethod
    def choose(cls, profiles: Profiles, n_markers: int | None) -> Self:
        genes = profiles.markers(n_markers)
        return cls(genes, profiles.on(genes))


class Sample(NamedTuple):
    """The cells that are held in memory to train on: all, unless the reference is large."""

    counts: sp.csr_array  # (cells, genes), with values only for the markers of some fold
    depth: np.ndarray
    codes: np.ndarray  # each cell's type, as a position among the types
    folds: np.ndarray

    def cells(self, chosen: np.ndarray, markers: Markers) -> MarkerCounts:
        counts = self.counts[chosen][:, markers.genes].toarray()
        return MarkerCounts(counts, self.depth[chosen], np.ones(len(markers.genes), bool))

    def ensemble(self, chosen: np.ndarray, markers: Markers, settings: Settings) -> MarkerEnsemble:
        features = Features("sqrt", markers.profiles.share.mean(axis=0))
        rng = np.random.default_rng(settings.random_state)
        cells, codes = self.cells(chosen, markers), self.codes[chosen]
        return MarkerEnsemble.fit(features, cells, codes, settings.forest(), settings.linear, rng)


def learn(reference: Labelled, genes: pd.Index, settings: Settings) -> ReferenceModel:
    """Two passes over the matrix: one for the types' profiles, and one for a sample of cells.

    Each fold chooses its markers again without its own cells, or those would score too well.
    """
    expression, labels, batches = reference
    types, codes = list(labels.categories), labels.codes.astype(np.intp)
    sizes, rng = np.bincount(codes[codes >= 0]), np.random.default_rng(settings.random_state)
    if batches is None:
        fold, confined = folds.by_cell(codes, N_FOLDS, rng), np.arange(0)
    else:
        fold, confined = folds.by_batch(codes, batches.codes, N_FOLDS, rng)

    # A gene that the reference never has may not have been measured, and is no part of a total.
    genes = genes[expression.n_cells_with(genes) > 0]
    blocks = expression.blocks(genes, "Finding markers", settings.verbose)
    sums = ProfileSums.of(blocks, codes, fold, len(genes))
    profiles = sums.profiles()
    if len(genes) < 2 or not profiles.mean.any():
        raise ValueError("The reference has only zeros in the genes that are used.")
    markers = Markers.choose(profiles, settings.n_markers)
    by_fold = [Markers.choose(sums.profiles(f), settings.n_markers) for f in range(fold.max() + 1)]
    del sums

    chosen = _sampled_cells(codes, fold, SAMPLE_ENTRIES // len(markers.genes), rng)
    needed = np.unique(np.concatenate([each.genes for each in (markers, *by_fold)]))
    counts, depth = _read_sample(expression, genes, chosen, needed, settings.verbose)
    sample = Sample(counts, depth, codes[chosen], fold[chosen])

    n_blended = len(by_fold) if batches is not None else _folds_for_blend(sample.folds)
    with progress(n_blended + 1, "Training", "fit", settings.verbose) as bar:
        ensemble = sample.ensemble(np.ones(len(depth), bool), markers, settings)
        proba = np.empty((len(ensemble.names), len(depth), len(types)))
        for number, own in enumerate(by_fold[:n_blended]):
            bar.update()
            if (inside := sample.folds == number).any():
                others = sample.ensemble(~inside, own, settings)
                proba[:, inside] = others.predict_proba(sample.cells(inside, own), {})
    held_out = np.isin(sample.folds, range(n_blended))
    blend = Blend.fit(ensemble.names, proba[:, held_out], sample.codes[held_out], sizes)

    means = markers.profiles.mean.astype(np.float32)
    return ReferenceModel(
        types=types,
        genes=list(genes),
        shares=profiles.share.mean(axis=0).astype(np.float32),
        markers=markers.genes,
        means=means,
        effects=markers.profiles.effects().astype(np.float32),
        ensemble=ensemble,
        blend=blend,
        evidence=_calibrated_evidence(sample, markers, by_fold),
        hierarchy=_hierarchy(settings.hierarchy, types, means),
        checks=[*expression.checks(), *_checks(reference, sizes, len(genes), confined)],
        depth=tuple(expression.surveyed.depth),
    )


def _sampled_cells(
    codes: np.ndarray, fold: np.ndarray, budget: int, rng: np.random.Generator
) -> np.ndarray:
    """A mask of about `budget` cells at most, with equally many of each type in each fold.

    A type that has fewer gives all that it has.
    """
    n_folds = max(fold.max() + 1, 1)
    strata = np.where(codes < 0, -1, codes * (n_folds + 1) + fold + 1)
    sizes = np.bincount(strata[strata >= 0])
    most = min(largest_cap(sizes[sizes > 0], budget), SAMPLE_CELLS // n_folds)
    return (codes >= 0) & (rank_within_type(strata, rng) < most)


def largest_cap(sizes: np.ndarray, budget: int) -> int:
    """The most to take of each of `sizes` that keeps the total within `budget`, and at least 10."""
    ordered = np.sort(sizes)
    caps = (budget - (np.cumsum(ordered) - ordered)) // np.arange(len(sizes), 0, -1)
    return max(10, int(caps.max()))


def _read_sample(
    expression: GeneMatrix, genes: pd.Index, chosen: np.ndarray, needed: np.ndarray, verbose: bool
) -> tuple[sp.csr_array, np.ndarray]:
    """The molecules of the `chosen` cells in the columns `needed`, and their totals in all."""
    keep = sp.csr_array((np.ones(len(needed)), (needed, needed)), shape=(len(genes), len(genes)))
    parts, depths, start = [], [], 0
    for block in expression.blocks(genes, "Reading markers", verbose):
        molecules = as_molecules(block[chosen[start : (start := start + block.shape[0])]])
        parts.append((molecules @ keep).astype(np.float32))
        depths.append(molecules.sum(axis=1))
    return sp.vstack(parts, format="csr"), np.concatenate(depths)


def _folds_for_blend(fold: np.ndarray) -> int:
    """Each costs a fit of every member, so no more are used than have `BLEND_CELLS` together."""
    sizes = np.bincount(fold[fold != folds.NEVER])
    return min(int(np.searchsorted(sizes.cumsum(), BLEND_CELLS)) + 1, len(sizes))


def _calibrated_evidence(
    sample: Sample, markers: Markers, by_fold: list[Markers]
) -> MarkerEvidence:
    """What is usual for a type is measured on cells that are no part of its profile."""
    found, depth = np.empty((2, len(sample.codes))), max(float(np.median(sample.depth)), 1.0)
    for number, own in enumerate(by_fold):
        inside = sample.folds == number
        evidence = MarkerEvidence.of(own.profiles, depth)
        found[:, inside] = evidence.evidence(sample.cells(inside, own), sample.codes[inside])
    held_out = sample.folds != folds.NEVER
    evidence = MarkerEvidence.of(markers.profiles, depth)
    return evidence.calibrated(Evidence(*found[:, held_out]), sample.codes[held_out])


def _hierarchy(choice: bool | Mapping[str, Any], types: list[str], means: np.ndarray) -> Hierarchy:
    if not isinstance(choice, bool):
        return Hierarchy.given(choice, types)
    return Hierarchy.learn(types, means) if choice else Hierarchy.flat(types)


def _checks(
    reference: Labelled, sizes: np.ndarray, n_genes: int, confined: np.ndarray
) -> list[str]:
    types = reference.types.categories
    checks = [f"Trained on {sizes.sum():,} cells of {len(types):,} types, {n_genes:,} genes."]
    if n_left_out := len(reference.types) - sizes.sum():
        checks.append(
            f"Left out {n_left_out:,} cells that are copies, or have no label or one of their own."
        )
    if len(rare := types[sizes < 10]):
        checks.append(f"These types have under ten cells, and may be missed: {', '.join(rare)}.")
    if 2 * np.sum(sizes > folds.FEWEST_LEFT) < len(sizes):
        checks.append(
            "Most types have too few cells to hold any out, so the scores are not calibrated, and "
            "cells of other types will seldom be caught."
        )
    if reference.batches is not None:
        checks.append("Whole batches were held out to fit the blend and the thresholds.")
    if len(confined):
        names = ", ".join(types[confined])
        checks.append(
            f"These types are in too few batches, so single cells were held out: {names}."
        )
    return checks
