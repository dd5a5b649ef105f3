"""How far each population is from being its nearest type.

Another platform makes all populations less like their types. So a population is measured against
its type's *best match*, which is the population of the query that is most like that type.

A new state, such as a stimulated one, keeps its type's markers, and the genes that it gains mostly
rise in other types too. A new type both loses markers and gains genes of its own.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.tools.annotation.populations.pseudobulks import Pseudobulks, log_shares, strongest
from gpuforest.tools.annotation.prediction import Prediction
from gpuforest.tools.annotation.similarity import proportions

MIN_USUAL_LOSS = 0.5  # the natural logarithm by which a type's genes fall even within one study
MAX_SHORTFALL = 0.7  # that counts. So damaged cells, which gain no genes, are not new by default
N_GENES = 5  # that must be gained, and lost
MAX_LEAD = 0.25  # by which a type's best match may be less like it than the usual type's is
MIN_TYPE_SHARE = 0.15  # of a population's cells, for their likeliest type to be part of it
AMBIENT_SHARE = 0.1  # of the query's mean, which any population may have
MIN_CELLS = 10  # for a population to show what happens in other types
# In a new state, a gene's log fold change may be so many times that which it has in another type.
MAX_RESPONSE_RATIO = 2


class PopulationScores(NamedTuple):
    """A row for each population."""

    nearest: np.ndarray  # the commonest likeliest type
    sizes: np.ndarray
    similarity: np.ndarray  # the mean of its cells
    expected: np.ndarray  # the raw similarity that it is measured against
    shortfall: np.ndarray  # of its mean raw similarity, from that
    novelty: np.ndarray
    gains: np.ndarray  # (populations, genes) sure logarithms of fold changes over its type
    own_gains: np.ndarray  # the part of them that neither its best match nor other types have
    losses: np.ndarray


def compare(
    bulks: Pseudobulks,
    population: np.ndarray,
    cells: Prediction,
    profiles: np.ndarray,
    is_related: np.ndarray,
) -> PopulationScores:
    """Compare each population with its nearest type, and with that type's best match.

    `population` has a number for each of the `cells`, and `profiles` is (classes, genes). A
    type's markers are what it has over the classes that `is_related` marks.
    """
    shape = len(bulks.sizes), len(profiles)
    pairs = np.ravel_multi_index((population, cells.best), shape)
    mix = np.bincount(pairs, minlength=np.prod(shape)).reshape(shape)
    sizes, nearest, mix = np.maximum(mix.sum(axis=1), 1), mix.argmax(axis=1), proportions(mix)
    raw_similarity, similarity = (
        np.bincount(population, each, shape[0]) / sizes
        for each in (cells.raw_similarity, cells.similarity)
    )

    # A small population must lead by more than chance to be the best match.
    surely = np.where(mix.any(axis=1), raw_similarity - 0.5 / np.sqrt(sizes), -9)
    match = np.where(nearest[:, None] == nearest, surely, -np.inf).argmax(axis=1)
    matches = np.unique(match)
    matches = matches[sizes[matches] >= min(MIN_CELLS, sizes[matches].max())]
    floor = np.median(raw_similarity[matches]) - MAX_LEAD
    expected = np.maximum(raw_similarity[match], floor).clip(max=1.1)

    # What all types change by is the platform's. What any other type rises by may be a state's.
    is_part = mix >= np.minimum(MIN_TYPE_SHARE, mix.max(axis=1, keepdims=True))
    own, shares = proportions(mix * is_part) @ profiles, bulks.shares
    noise = 2 / np.maximum(bulks.sums.sum(axis=1, keepdims=True), 1)
    changes = log_shares(shares + noise) - log_shares(own + noise)
    platform = np.median(np.vstack([changes[matches], 0 * changes[0]]), axis=0)
    fitted, ambient = proportions(own * np.exp(platform)), np.average(shares, 0, bulks.sizes)
    is_other = (mix[:, nearest] < 0.1) & (mix[:, nearest].T < 0.1) & (bulks.sizes >= MIN_CELLS)
    elsewhere = np.array([changes[others].max(axis=0, initial=0) for others in is_other])

    # Only changes that are sure count, and only losses of genes that mark the type.
    low, high = bulks.bounds()
    is_match = (match == np.arange(len(match)))[:, None]
    gains = low - log_shares(np.maximum(own, AMBIENT_SHARE * ambient))
    losses = log_shares(own) - high
    highest = np.maximum(
        log_shares(np.maximum(fitted, AMBIENT_SHARE * ambient)),
        log_shares(own) + MAX_RESPONSE_RATIO * elsewhere,
    )
    own_gains = low - np.where(is_match, highest, np.maximum(highest, high[match]))
    related = profiles[is_related]
    usual = np.median(related, 0) if len(related) > 2 else related.min(axis=0)
    lowest = np.minimum(log_shares(np.minimum(fitted, own)), low[match])
    lost_markers = np.minimum(lowest - high, log_shares(own) - log_shares(usual))
    by_genes = np.minimum(strongest(own_gains, N_GENES), strongest(lost_markers, N_GENES))
    shortfall = expected - raw_similarity
    usual_loss = np.median(strongest(losses[matches], N_GENES))  # the yardstick for genes
    novelty = np.minimum(shortfall, MAX_SHORTFALL) + by_genes / max(usual_loss, MIN_USUAL_LOSS)
    return PopulationScores(
        nearest, sizes, similarity, expected, shortfall, novelty, gains, own_gains, losses
    )
