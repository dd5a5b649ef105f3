"""Fitting the classifier of one family: its members, their blend, and its evidence."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from gpuforest.tools.annotation.classifier import Classifier, LinearMember, Markers, member_votes
from gpuforest.tools.annotation.fitting import linear, simulation
from gpuforest.tools.annotation.fitting.blend import fit_blend
from gpuforest.tools.annotation.fitting.evidence import calibrated, uncalibrated
from gpuforest.tools.annotation.fitting.folds import NO_FOLD
from gpuforest.tools.annotation.fitting.profiles import Profiles, ProfileSums
from gpuforest.tools.annotation.fitting.sample import TrainingSample
from gpuforest.tools.annotation.parameters import TrainingOptions
from gpuforest_kernels.tables import Processor

N_BLEND_CELLS = 2_000  # held-out cells that are enough to fit the blend's few weights


class FoldFit(NamedTuple):
    """One fit of the members: on all cells of some types, or without one fold of them.

    A fold's fit has markers that were chosen without its cells, or those would score too well.
    """

    fold: int | None
    markers: Markers
    profiles: Profiles  # on the markers

    @classmethod
    def of(cls, sums: ProfileSums, types: np.ndarray, fold: int | None, n: int | None) -> Self:
        """Choose `n` markers for each type, without the cells of `fold`."""
        return cls(fold, *sums.profiles(types, fold).markers(n))

    def cells(self, sample: TrainingSample) -> TrainingSample:
        """The cells that this fit trains on, with only its markers."""
        own = sample.take(sample.folds != self.fold)
        return own._replace(counts=own.counts[:, self.markers.genes])

    def simulated(self, sample: TrainingSample, seed: int) -> tuple[sp.csr_array, np.ndarray]:
        """Features and types for the forest, with equally many cells of each type."""
        counts, _, codes, _ = self.cells(sample)
        n_each, rng = simulation.cells_per_type(codes), np.random.default_rng(seed)
        by_type = simulation.simulate(counts.toarray(), codes, n_each, rng)
        values = sp.vstack([self._features(sp.csr_array(some)) for some in by_type], format="csr")
        return values, np.repeat(np.arange(codes.max() + 1), n_each)

    def discriminant(self, sample: TrainingSample) -> LinearMember:
        """Fit a linear discriminant with the sample's covariance, and the means of all cells.

        The profiles have the roots of the markers' shares of a whole cell. What the sample misses
        of those, it also misses of the features, which are all but proportional to them.
        """
        counts, depth, codes, _ = self.cells(sample)
        roots = (sp.diags_array(1 / np.maximum(depth, 1e-9)) @ counts).sqrt()
        missed = self.profiles.root - linear.means_by_type(roots, codes)
        factors = self.markers.total / np.maximum(self.profiles.share.sum(axis=1), 1e-9)
        correction = (np.sqrt(factors)[:, None] * missed).round(5)
        return linear.fit_discriminant(self._features(counts).toarray(), codes, correction)

    def logistic(self, sample: TrainingSample) -> LinearMember:
        counts, _, codes, _ = self.cells(sample)
        return linear.fit_logistic(self._features(counts).toarray(), codes)

    def _features(self, counts: sp.csr_array) -> sp.csr_array:
        factors = self.markers.total / np.maximum(counts.sum(axis=1, dtype=float), 1e-9)
        values = counts.data.astype("f4") * np.repeat(factors.astype("f4"), np.diff(counts.indptr))
        return sp.csr_array((np.sqrt(values), counts.indices, counts.indptr), counts.shape)


class FamilyFit(NamedTuple):
    """All that goes into one classifier. The first of its `fits` is on all cells."""

    types: np.ndarray
    sizes: np.ndarray  # the reference's cells of each
    fits: list[FoldFit]
    sample: TrainingSample
    by_batch: bool  # whether the folds are whole batches

    def tasks(self, options: TrainingOptions) -> list[Callable[[], Any]]:
        """The work that can go on side by side. `finish` takes the results, in this order."""
        steps: list[Callable[..., Any]] = [partial(FoldFit.simulated, seed=options.random_state)]
        steps += [FoldFit.discriminant, FoldFit.logistic] * bool(options.linear)
        return [partial(step, fit, self.sample) for fit in self._trained() for step in steps]

    def finish(
        self, results: list[Any], options: TrainingOptions, processor: Processor
    ) -> Classifier:
        """Grow the forests, and blend the members by how they do on held-out cells."""
        cells, (_, depth, codes, folds) = self.sample.on(processor), self.sample
        n_members, trained = len(results) // len(self._trained()), []
        proba = np.empty((n_members, len(codes), len(self.types)))
        for number, fit in enumerate(self._trained()):
            simulated, *members = results[number * n_members :][:n_members]
            forest = options.forest().fit(*simulated)
            vars(forest).pop("oob_decision_function_", None)  # a model keeps nothing of any cell
            trained.append((forest, members))
            if len(rows := np.flatnonzero(folds == fit.fold)):
                votes = processor.download(member_votes(forest, members, fit.markers, cells, rows))
                by_member = votes.linear.reshape(len(rows), len(members), len(self.types))
                proba[:, rows] = votes.forest / votes.n_trees, *by_member.swapaxes(0, 1)
        (forest, members), held_out = trained[0], (folds != NO_FOLD) & (folds < len(trained) - 1)
        names = ["forest", *(member.name for member in members)]
        blend = fit_blend(names, proba[:, held_out], codes[held_out], self.sizes)

        found, usual_depth = np.empty((3, len(codes))), max(float(np.median(depth)), 1.0)
        for fit in self.fits[1:]:
            rows = np.flatnonzero(folds == fit.fold)
            evidence = uncalibrated(fit.profiles, usual_depth)
            found[:, rows] = evidence.of(cells, rows, fit.markers.genes, codes[rows])
        evidence, (own, foreign, _) = uncalibrated(self.fits[0].profiles, usual_depth), found
        evidence = calibrated(evidence, *(each[folds != NO_FOLD] for each in (own, foreign, codes)))
        return Classifier(self.types, self.fits[0].markers, forest, members, blend, evidence)

    def _trained(self) -> list[FoldFit]:
        """The `fits` whose members are trained: the first, and as many as the blend needs."""
        sizes = np.bincount(self.sample.folds[self.sample.folds != NO_FOLD])
        enough = len(sizes) if self.by_batch else np.searchsorted(sizes.cumsum(), N_BLEND_CELLS) + 1
        return self.fits[: 1 + min(enough, len(sizes))]
