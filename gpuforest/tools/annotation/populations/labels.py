"""Whether each cell keeps its label, by the evidence of its population."""

import numpy as np
import pandas as pd

from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import PaddedBatches
from gpuforest.tools.annotation.cells import CellReader
from gpuforest.tools.annotation.populations.doublets import summed_types
from gpuforest.tools.annotation.populations.metacells import find_metacells, sampled_cells
from gpuforest.tools.annotation.populations.novelty import PopulationScores, compare
from gpuforest.tools.annotation.populations.pseudobulks import Pseudobulks, join_alike
from gpuforest.tools.annotation.populations.table import Populations, population_table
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
# A query matches its reference if such a share of it is in populations of such a similarity.
MIN_MATCH_SIMILARITY, MIN_MATCHED_SHARE = 0.45, 0.15
MIN_NEW_CELLS = 5  # fewer are judged one by one
# The log fold change that keeps two metacells apart, as they are judged and as they are reported.
JUDGED_CHANGE, REPORTED_CHANGE = 0.45, 1.0
# Fewer sampled cells cannot surely show the larger change, so a new population stays as judged.
MIN_CELLS_TO_JOIN = 20


def judge_populations(
    references: list[Reference],
    processor: Processor,
    query: GeneMatrix,
    batches: PaddedBatches,
    cells: Prediction,
    thresholds: Thresholds,
    seed: int,
    verbose: int,
) -> Populations | None:
    """Change the labels and reasons in `cells`, unless the query is too small for populations."""
    genes = common_genes(references).intersection(query.genes)
    genes = genes.difference(np.concatenate(batches.unmeasured))
    has_markers = cells.reason != NO_MARKERS
    sampled = sampled_cells(cells.fingerprint, cells.raw_similarity, has_markers)
    if len(sampled) < MIN_CELLS or len(genes) < MIN_GENES:
        return None
    reader = CellReader(processor, query, genes)
    metacells = find_metacells(reader, sampled, has_markers, seed, verbose)
    metacell, some = metacells.of_cell[has_markers], cells.take(has_markers)

    classes, profiles = classes_of(references), _profiles(references, genes)
    small = Pseudobulks.of(metacells.sample, metacells.of_sample, len(metacells.points))
    is_related = _related(references, classes, some.best)
    small, compared = small.on_abundant_genes(profiles[is_related])
    profiles = proportions(profiles[:, compared])
    judged = join_alike(small, metacells.points, np.zeros(len(metacells.points)), JUDGED_CHANGE)
    bulks, population = small.joined(judged), judged[metacell]
    found = compare(bulks, population, some, profiles, is_related)
    depth = np.bincount(judged[metacells.of_sample], metacells.sample.sum(axis=1)) / bulks.sizes
    verdicts = _verdicts(bulks, depth, found, classes, thresholds)
    label, reason = _decide(some, metacell, population, found, verdicts, thresholds)
    cells.label[has_markers] = np.where(label < 0, len(labels_of(references)) - 1, label)
    cells.reason[has_markers] = reason

    # What is reported is coarser: populations with one verdict are joined unless they differ much.
    is_withheld = verdicts["is_new"] | (verdicts["sum_of"] != "")
    kinds = verdicts.assign(nearest_type=verdicts["nearest_type"].mask(is_withheld, ""))
    points = proportions(np.eye(len(kinds))[judged].T * small.sizes) @ metacells.points
    stays = is_withheld & (bulks.sizes < MIN_CELLS_TO_JOIN)
    changes = np.where(stays, JUDGED_CHANGE, REPORTED_CHANGE)
    reported = join_alike(bulks, points, kinds.groupby(list(kinds)).ngroup().to_numpy(), changes)
    found = compare(bulks.joined(reported), reported[population], some, profiles, is_related)
    verdicts = verdicts.groupby(reported).first()
    verdicts["nearest_type"] = classes[found.nearest]
    of_cell = np.where(has_markers, reported[judged[metacells.of_cell]], -1)
    return population_table(of_cell, verdicts, found, genes[compared])


def _verdicts(
    bulks: Pseudobulks,
    depth: np.ndarray,
    found: PopulationScores,
    classes: pd.Index,
    thresholds: Thresholds,
) -> pd.DataFrame:
    """Each population's `nearest_type`, whether it `is_new`, and the types it is a `sum_of`."""
    sums = np.full(len(depth), "", object)
    for number in np.flatnonzero(found.shortfall > thresholds.novelty / 5).tolist():
        sums[number] = " + ".join(classes[summed_types(bulks, depth, found.nearest, number)])
    # Only populations that are like their types can show that a platform is to blame for others.
    matched = np.average(found.similarity >= MIN_MATCH_SIMILARITY, 0, found.sizes)
    is_matched = matched >= MIN_MATCHED_SHARE
    min_similarity = thresholds.population_similarity if is_matched else thresholds.similarity
    is_new = (found.novelty > thresholds.novelty) | (found.similarity < min_similarity)
    is_new &= found.sizes >= MIN_NEW_CELLS
    is_new &= sums == ""
    return pd.DataFrame({"nearest_type": classes[found.nearest], "is_new": is_new, "sum_of": sums})


def _decide(
    cells: Prediction,
    metacell: np.ndarray,
    population: np.ndarray,
    found: PopulationScores,
    verdicts: pd.DataFrame,
    thresholds: Thresholds,
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's label, or -1 to leave it unassigned, and its reason.

    In a known population a cell keeps its type, with two exceptions that are judged alone: a stray
    that is far less like the type, and a cell with a low score whose type is rare in its metacell.
    """
    pairs = pd.factorize(metacell * cells.proba.shape[1] + cells.best)[0]
    is_supported = np.bincount(pairs)[pairs] >= thresholds.support * np.bincount(metacell)[metacell]
    is_stray = cells.raw_similarity < np.minimum(found.expected - thresholds.novelty, 0)[population]
    is_stray |= found.sizes[population] < MIN_NEW_CELLS
    cases = [
        verdicts["is_new"].to_numpy()[population],
        (verdicts["sum_of"] != "").to_numpy()[population],
        (is_supported | (cells.score >= thresholds.score)) & ~is_stray,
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
