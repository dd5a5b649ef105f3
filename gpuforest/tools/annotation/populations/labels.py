"""Whether each cell keeps its label, by the evidence of its population."""

import numpy as np
import pandas as pd

from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import Batches
from gpuforest.tools.annotation.cells import CellReader
from gpuforest.tools.annotation.populations.doublets import summed_types
from gpuforest.tools.annotation.populations.grouping import find_groups, sampled_cells
from gpuforest.tools.annotation.populations.novelty import Comparison, compare
from gpuforest.tools.annotation.populations.pseudobulks import Pseudobulks, join_alike
from gpuforest.tools.annotation.populations.table import Populations, described
from gpuforest.tools.annotation.prediction import (
    MATCHES,
    NEW_POPULATION,
    NO_MARKERS,
    TWO_TYPES,
    Prediction,
    Thresholds,
    classes_of,
    labels_of,
)
from gpuforest.tools.annotation.reference import Reference, common_genes
from gpuforest.tools.annotation.similarity import proportions
from gpuforest_kernels.tables import Processor

MIN_CELLS, MIN_GENES = 100, 10  # of a query that has populations
MIN_FAMILY_SHARE = 0.02
FAIR_MATCH, MIN_MATCHED = 0.45, 0.15  # a population's similarity, and a share of the query
MIN_NEW_CELLS = 5  # fewer are judged one by one
# The logarithm of the fold change that keeps two groups apart, as they are judged and as reported.
JUDGED_CHANGE, REPORTED_CHANGE = 0.45, 1.0
SMALL = 20  # sampled cells. Fewer cannot surely show the larger change, so new ones stay as judged


def judge_populations(
    references: list[Reference],
    processor: Processor,
    query: GeneMatrix,
    batches: Batches,
    cells: Prediction,
    thresholds: Thresholds,
    seed: int,
    verbose: int,
) -> Populations | None:
    """Change the labels and reasons in `cells`, unless the query is too small for populations."""
    genes = common_genes(references).intersection(query.genes)
    genes = genes.difference(np.concatenate(batches.unmeasured))
    has_markers = cells.reason != NO_MARKERS
    sampled = sampled_cells(cells.fingerprint, cells.likeness, has_markers)
    if len(sampled) < MIN_CELLS or len(genes) < MIN_GENES:
        return None
    groups = find_groups(CellReader(processor, query, genes), sampled, has_markers, seed, verbose)
    group, some = groups.of_cell[has_markers], cells.take(has_markers)

    classes, profiles = classes_of(references), _profiles(references, genes)
    small = Pseudobulks.of(groups.sample, groups.of_sample, len(groups.points))
    is_related = _related(references, classes, some.best)
    small, compared = small.on_abundant_genes(profiles[is_related])
    profiles = proportions(profiles[:, compared])
    judged = join_alike(small, groups.points, np.zeros(len(groups.points)), JUDGED_CHANGE)
    bulks, population = small.joined(judged), judged[group]
    found = compare(bulks, population, some, profiles, is_related)
    depth = np.bincount(judged[groups.of_sample], groups.sample.sum(axis=1)) / bulks.sizes
    verdicts = _verdicts(bulks, depth, found, classes, thresholds)
    label, reason = _decide(some, group, population, found, verdicts, thresholds)
    cells.label[has_markers] = np.where(label < 0, len(labels_of(references)) - 1, label)
    cells.reason[has_markers] = reason

    # What is reported is coarser: populations with one verdict are joined unless they differ much.
    is_withheld = verdicts["is_new"] | (verdicts["sum_of"] != "")
    kinds = verdicts.assign(nearest_type=verdicts["nearest_type"].mask(is_withheld, ""))
    points = proportions(np.eye(len(kinds))[judged].T * small.sizes) @ groups.points
    changes = np.where(is_withheld & (bulks.sizes < SMALL), JUDGED_CHANGE, REPORTED_CHANGE)
    reported = join_alike(bulks, points, kinds.groupby(list(kinds)).ngroup().to_numpy(), changes)
    found = compare(bulks.joined(reported), reported[population], some, profiles, is_related)
    verdicts = verdicts.groupby(reported).first()
    verdicts["nearest_type"] = classes[found.nearest]
    of_cell = np.where(has_markers, reported[judged[groups.of_cell]], -1)
    return described(of_cell, verdicts, found, genes[compared])


def _verdicts(
    bulks: Pseudobulks,
    depth: np.ndarray,
    found: Comparison,
    classes: pd.Index,
    thresholds: Thresholds,
) -> pd.DataFrame:
    """Each population's `nearest_type`, whether it `is_new`, and the types it is a `sum_of`."""
    sums = np.full(len(depth), "", object)
    for number in np.flatnonzero(found.shortfall > thresholds.novelty / 5).tolist():
        sums[number] = " + ".join(classes[summed_types(bulks, depth, found.nearest, number)])
    # Only populations that are like their types can show that a platform is to blame for others.
    is_vouched_for = np.average(found.similarity >= FAIR_MATCH, 0, found.sizes) >= MIN_MATCHED
    least = thresholds.least_similarity if is_vouched_for else thresholds.similarity
    is_new = (found.novelty > thresholds.novelty) | (found.similarity < least)
    is_new &= found.sizes >= MIN_NEW_CELLS
    columns = {
        "nearest_type": classes[found.nearest],
        "is_new": is_new & (sums == ""),
        "sum_of": sums,
    }
    return pd.DataFrame(columns)


def _decide(
    cells: Prediction,
    group: np.ndarray,
    population: np.ndarray,
    found: Comparison,
    verdicts: pd.DataFrame,
    thresholds: Thresholds,
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's label, or -1 to leave it unassigned, and its reason.

    In a known population a cell keeps its type, unless it is a stray that is far less like that
    type, or has a low score and a type that few cells of its group have. Then it stands on its own.
    """
    pairs = pd.factorize(group * cells.proba.shape[1] + cells.best)[0]
    is_backed = np.bincount(pairs)[pairs] >= thresholds.backing * np.bincount(group)[group]
    is_stray = cells.likeness < np.minimum(found.expected - thresholds.novelty, 0)[population]
    is_stray |= found.sizes[population] < MIN_NEW_CELLS
    cases = [
        verdicts["is_new"].to_numpy()[population],
        (verdicts["sum_of"] != "").to_numpy()[population],
        (is_backed | (cells.score >= thresholds.score)) & ~is_stray,
    ]
    reason = np.select(cases, [NEW_POPULATION, TWO_TYPES, MATCHES], cells.reason)
    return np.select(cases, [-1, -1, cells.best], cells.label), reason


def _related(references: list[Reference], classes: pd.Index, best: np.ndarray) -> np.ndarray:
    """Which classes are in a family that has a fair part of the query, as other tissues do not."""
    shares = pd.Series(np.bincount(best, minlength=len(classes)) / len(best), classes)
    is_related = np.zeros(len(classes), bool)
    for each in references:
        by_family = np.bincount(each.family, shares.reindex(each.types, fill_value=0))
        is_common = by_family[each.family] >= min(MIN_FAMILY_SHARE, by_family.max())
        is_related |= classes.isin(np.array(each.types)[is_common])
    return is_related


def _profiles(references: list[Reference], genes: pd.Index) -> np.ndarray:
    """(classes, genes): each type's shares in the first reference that has it."""
    each = [r.shares_of(r.abundance.index.get_indexer(genes)) for r in references]
    types = pd.Index([name for reference in references for name in reference.types])
    rows = types.drop_duplicates().get_indexer(classes_of(references))
    return proportions(np.vstack(each)[~types.duplicated()][rows])
