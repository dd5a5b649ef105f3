"""Types that several references name differently, matched by how each labels the other's cells."""

from collections.abc import Collection
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.labels import rank_within_type
from gpuforest.tools.annotation.cells import CellReader
from gpuforest.tools.annotation.inputs.labelled import LabelledCells, TypeNames
from gpuforest.tools.annotation.populations.pseudobulks import Pseudobulks, log_shares, strongest
from gpuforest.tools.annotation.prediction import predict
from gpuforest.tools.annotation.reference import Reference, common_genes
from gpuforest.tools.annotation.similarity import proportions
from gpuforest_kernels.tables import Processor

N_CELLS_PER_TYPE, MIN_GENES = 200, 20
MIN_SHARE = 0.6  # of a type's cells that the other reference must give its match
MIN_PART = 0.1  # of a coarse type's cells that each of its fine types must have
MIN_SIMILARITY = 0.67  # of the matched cells to their match, in at least one direction
MAX_CHANGE = 0.6  # the logarithm by which a match may gain and lose genes, over twice the usual


class CrossAnnotation(NamedTuple):
    """A sample of one reference's cells, as the other reference of a pair sees them."""

    counts: sp.csr_array
    codes: np.ndarray  # their own types
    best: np.ndarray  # their likeliest types in the other
    table: np.ndarray  # (own types, other types): the share of the row's cells that gets the column
    raw_similarity: np.ndarray  # of the same shape: the mean of those cells


def match_types(
    labelled: list[LabelledCells],
    references: list[Reference],
    given: TypeNames,
    processor: Processor,
) -> TypeNames:
    """The names that were `given`, and matches for the types that those leave out."""
    renamed, subtypes, genes = dict(given.renamed), dict(given.subtypes), common_genes(references)
    for pair in combinations(range(len(references)), 2) if len(genes) >= MIN_GENES else ():
        types = [[renamed.get(name, name) for name in each.types] for each in references]
        names = [types[number] for number in pair]
        if set(names[0]) == set(names[1]):
            continue
        sides = [
            _cross_annotation(labelled[own], references[other], genes, processor)
            for own, other in (pair, pair[::-1])
        ]
        settled = {*given.renamed.values(), *subtypes, *set(names[0]).intersection(names[1])}
        for coarse, fine, is_second in _links(sides, names, settled):
            if len(fine) > 1 and not any(coarse in others for others in subtypes.values()):
                subtypes[coarse] = fine
            elif is_second and not any({coarse, *fine} <= set(own) for own in types):
                renamed = {old: fine[0] if new == coarse else new for old, new in renamed.items()}
                renamed[coarse] = fine[0]
    return TypeNames(
        renamed, {k: [renamed.get(n, n) for n in fine] for k, fine in subtypes.items()}
    )


def _cross_annotation(
    own: LabelledCells, other: Reference, genes: pd.Index, processor: Processor
) -> CrossAnnotation:
    codes = own.types.codes.astype(np.intp)
    chosen = (codes >= 0) & (rank_within_type(codes, np.random.default_rng(0)) < N_CELLS_PER_TYPE)
    blocks = CellReader(processor, own.expression, genes).blocks(chosen)
    counts = [cells.counts(np.arange(len(cells)), np.arange(len(genes))) for _, cells in blocks]
    found = predict([other], processor, own.expression, 0, chosen=chosen)
    sizes, raw_similarity = np.zeros((2, len(own.types.categories), len(other.types)))
    np.add.at(sizes, (codes[chosen], found.best), 1)
    np.add.at(raw_similarity, (codes[chosen], found.best), found.raw_similarity)
    tables = proportions(sizes), raw_similarity / np.maximum(sizes, 1)
    return CrossAnnotation(sp.vstack(counts, format="csr"), codes[chosen], found.best, *tables)


def _links(
    sides: list[CrossAnnotation], names: list[list[str]], settled: Collection[str]
) -> list[tuple[str, list[str], bool]]:
    """Each type that is one or more of the other reference's, and whether it is the second's.

    A type's nearest match may be only a relative. So the cells that get a label must also be like
    it, and have the genes of its own cells about as well as in the references' other matches.
    """
    links = []
    for number in 1, 0:
        own, other = sides[number], sides[1 - number]
        pairs = np.argwhere((own.table >= MIN_PART) & (other.table.T >= MIN_SHARE))
        if not len(pairs):
            continue
        changes = _changes(own, other, pairs)
        is_alike = (
            np.maximum(own.raw_similarity, other.raw_similarity.T)[*pairs.T] >= MIN_SIMILARITY
        )
        for code in np.unique(pairs[:, 0]):
            is_own = pairs[:, 0] == code
            others = changes[is_alike & ~is_own]
            usual = np.quantile(others, 0.25) if len(others) else 0
            fine = pairs[is_own & is_alike & (changes <= 2 * usual + MAX_CHANGE), 1]
            found = [names[1 - number][each] for each in fine]
            is_free = not any(name in settled for name in (names[number][code], *found))
            if is_free and own.table[code, fine].sum() >= MIN_SHARE:
                links.append((names[number][code], found, number == 1))
    # Part of a coarse type is not the same as that type.
    coarse = {name for name, fine, _ in links if len(fine) > 1}
    return [link for link in links if coarse.isdisjoint(link[1])]


def _changes(own: CrossAnnotation, other: CrossAnnotation, pairs: np.ndarray) -> np.ndarray:
    """The lesser of the gain and the loss of genes in each pair, beyond what the others have."""
    index = pd.MultiIndex.from_arrays(pairs.T)
    pair = index.get_indexer(pd.MultiIndex.from_arrays([own.codes, own.best]))
    theirs = Pseudobulks.of(other.counts, other.codes, len(other.table))
    theirs = Pseudobulks._make(field[pairs[:, 1]] for field in theirs)
    ours = Pseudobulks.of(own.counts[pair >= 0], pair[pair >= 0], len(pairs))
    ours, genes = ours.on_abundant_genes(theirs.shares)
    theirs = theirs._replace(sums=theirs.sums[:, genes], squares=theirs.squares[:, genes])
    changes = log_shares(ours.shares) - log_shares(theirs.shares)
    is_other = ~np.eye(len(pairs), dtype=bool)[:, :, None]
    platform = np.array([np.median(changes * others, axis=0) for others in is_other])
    (low, high), (their_low, their_high) = ours.bounds(), theirs.bounds()
    gains, losses = low - their_high - platform.clip(0), their_low - high + platform.clip(max=0)
    return np.minimum(strongest(gains, 5), strongest(losses, 5))
