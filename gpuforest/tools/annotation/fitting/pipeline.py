"""Fitting a `Reference` to one labelled matrix, in two passes over it."""

from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from gpuforest.progress import progress
from gpuforest.tools.annotation.cells import CellReader
from gpuforest.tools.annotation.classifier import LinearMember
from gpuforest.tools.annotation.fitting import folds
from gpuforest.tools.annotation.fitting.families import find_families
from gpuforest.tools.annotation.fitting.members import FamilyFit, FoldFit
from gpuforest.tools.annotation.fitting.profiles import ProfileSums
from gpuforest.tools.annotation.fitting.sample import read_samples
from gpuforest.tools.annotation.hardware import AlgebraThreads
from gpuforest.tools.annotation.hierarchy import Hierarchy
from gpuforest.tools.annotation.inputs.labelled import LabelledCells
from gpuforest.tools.annotation.parameters import N_MARKERS, TrainingOptions
from gpuforest.tools.annotation.reference import Reference
from gpuforest_kernels.tables import Processor

N_FOLDS = 3
MAX_PROFILED = 8_000  # genes of each family, beside its markers


def fit_reference(
    reference: LabelledCells, genes: pd.Index, options: TrainingOptions, processor: Processor
) -> Reference:
    """Fit on `genes`. All cells count towards the profiles, and a sample towards the rest."""
    expression, labels, batches = reference
    types, codes = list(labels.categories), labels.codes.astype(np.intp)
    sizes, rng = np.bincount(codes[codes >= 0]), np.random.default_rng(options.random_state)
    if batches is None:
        fold, confined = folds.by_cell(codes, N_FOLDS, rng), np.arange(0)
    else:
        fold, confined = folds.by_batch(codes, batches.codes, N_FOLDS, rng)

    # A gene that the reference never has may not have been measured, and is no part of a total.
    genes, all_types = genes[expression.n_cells_with(genes) > 0], np.arange(len(types))
    reader = CellReader(processor, expression, genes)
    sums = ProfileSums.of(reader, codes, fold, options.verbose)
    profiles = sums.profiles(all_types)
    if len(genes) < 2 or not profiles.mean.any():
        raise ValueError("The reference has only zeros in the genes that are used.")

    with AlgebraThreads(options.n_jobs) as workers:
        family, members = find_families(profiles.mean, sizes)
        each_fold, n_markers = [None, *range(fold.max() + 1)], options.n_markers
        wanted = [(own, without, n_markers) for own in members for without in each_fold]
        wanted += [(all_types, None, n_markers or N_MARKERS)] * (len(members) > 1)
        chosen = iter(workers.run([partial(FoldFit.of, sums, *each) for each in wanted]))
        fits, routers = [list(islice(chosen, len(each_fold))) for _ in members], list(chosen)
        del sums

        needs = [*zip(members, fits, strict=True), *((all_types, [fit]) for fit in routers)]
        lists = [(own, [fit.markers.genes for fit in some]) for own, some in needs]
        samples = read_samples(reader, codes, fold, lists, rng, options.verbose)
        routing = [partial(fit.discriminant, samples.pop()) for fit in routers]
        pending = [
            FamilyFit(own, sizes[own], some, samples.pop(0), batches is not None)
            for own, some in zip(members, fits, strict=True)
        ]
        router: list[LinearMember] = []
        classifiers, step = [], -(-workers.count // 6)  # a family has six tasks or more
        with progress(len(pending), "Training", "family", options.verbose) as bar:
            while pending:
                tasks = [each.tasks(options) for each in pending[:step]]
                results = iter(workers.run([*routing, *(task for some in tasks for task in some)]))
                router, routing = router + list(islice(results, len(routing))), []
                for some in tasks:
                    own = list(islice(results, len(some)))
                    classifiers.append(pending.pop(0).finish(own, options, processor))
                    bar.update()

    markers = (routers or fits[0])[0].markers
    highest = [np.argsort(-profiles.share[own].max(axis=0), kind="stable") for own in members]
    profiled = np.unique(
        np.r_[
            *(each.markers.genes for each in classifiers),
            *(order[:MAX_PROFILED] for order in highest),
        ]
    )
    return Reference(
        types=types,
        genes=list(genes),
        shares=profiles.share.mean(axis=0).astype(np.float32),
        profiled=profiled,
        profiles=profiles.share[:, profiled].astype(np.float32),
        markers=markers,
        router=router,
        family=family,
        classifiers=classifiers,
        hierarchy=hierarchy_for(options, types, markers.means, sizes),
        subtypes={},
        checks=[*expression.checks(), *_checks(reference, sizes, len(genes), confined)],
        depth=tuple(expression.surveyed.depth),
    )


def hierarchy_for(
    options: TrainingOptions, types: list[str], means: np.ndarray, sizes: np.ndarray
) -> Hierarchy:
    if not isinstance(options.hierarchy, bool):
        return Hierarchy.given(options.hierarchy, types)
    return Hierarchy.learn(types, means, sizes) if options.hierarchy else Hierarchy.flat(types)


def _checks(
    reference: LabelledCells, sizes: np.ndarray, n_genes: int, confined: np.ndarray
) -> list[str]:
    types = reference.types.categories
    checks = [f"Trained on {sizes.sum():,} cells of {len(types):,} types, {n_genes:,} genes."]
    if n_left_out := len(reference.types) - sizes.sum():
        checks.append(
            f"Left out {n_left_out:,} cells that are copies, or have no label or one of their own."
        )
    if len(rare := types[sizes < 10]):
        checks.append(f"These types have under ten cells, and may be missed: {', '.join(rare)}.")
    if 2 * np.sum(sizes > folds.MIN_TRAINING_CELLS) < len(sizes):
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
