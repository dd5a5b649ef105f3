"""Why one cell got its label."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.inspection.contributions import contributions
from gpuforest.io.names import examples
from gpuforest.tools.annotation.features import MarkerCounts
from gpuforest.tools.annotation.members import on_hardware
from gpuforest.tools.annotation.reference import ReferenceModel
from gpuforest.tools.annotation.rejection import REASONS
from gpuforest.tools.annotation.voting import Committee

SHOWN = 8  # genes of each kind


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """What `CellTypeModel.explain` returns. Print it to see the main points.

    Attributes
    ----------
    cell, label, best, score, similarity, reason
        The cell's barcode, and what `annotate` writes to obs for it.
    versus
        The type that `best` is weighed against.
    genes : DataFrame
        A row for each marker that was measured, from the strongest for `best` to the strongest
        against it. `counts` has the cell's molecules, which are estimated if its values are not
        counts of UMIs. `in_best` and `in_versus` have the means of the two types at the cell's
        depth. `total` is what the gene adds to the log odds of `best`, and a column for each member
        of the model has that member's part of it.
    lacking : list
        Markers of `best` that the cell has much less of than it should, the worst first.
    unexpected : list
        Markers of other types that the cell has and `best` lacks, the highest first.
    """

    cell: str
    label: str
    best: str
    score: float
    similarity: float
    reason: str
    versus: str
    genes: pd.DataFrame
    lacking: list[str]
    unexpected: list[str]

    def __repr__(self) -> str:
        total, table = self.genes["total"], self.genes.round(2)
        sides = [(self.best, table[total > 0]), (self.versus, table[total < 0][::-1])]
        parts = [
            f"{self.cell} is labelled {self.label!r}: it {self.reason}. Its likeliest type is "
            f"{self.best!r}, with a score of {self.score:.2f} and a similarity of "
            f"{self.similarity:.2f}.",
            *(f"For {name!r}:\n{own.head(SHOWN).to_string()}" for name, own in sides if len(own)),
            f"Markers of {self.best!r} that it lacks: {', '.join(self.lacking[:SHOWN]) or 'none'}\n"
            f"Markers of other types that it has: {', '.join(self.unexpected[:SHOWN]) or 'none'}",
        ]
        return "\n\n".join(parts)


def explain_cell(
    committee: Committee, name: str, counts: sp.csr_array, measured: np.ndarray, versus: str | None
) -> Explanation:
    """Of one cell by the committee's genes. Of several references, that which decided speaks."""
    prediction = committee.predict_counts(counts, measured)
    home, proba = prediction.reference[0], pd.Series(prediction.proba[0], committee.classes)
    reference, cell = committee.references[home], committee.marker_counts(counts, measured)[home]
    best = proba.idxmax()
    others = proba[reference.types].drop(best)
    if versus is not None and versus not in others:
        raise ValueError(
            f"versus must be a type to weigh {best!r} against, such as {examples(others.index)}, "
            f"and not {versus!r}."
        )
    versus = others.idxmax() if versus is None else versus
    pair = [reference.types.index(best), reference.types.index(versus)]

    expected = cell.depth[0] * reference.evidence.shares[pair]
    parts = _log_odds_by_gene(reference, cell, pair, committee)
    columns = {"counts": cell.counts[0], "in_best": expected[0], "in_versus": expected[1]}
    table = pd.DataFrame(columns | {"total": 0.0} | parts, reference.marker_names.rename("gene"))
    table["total"] = table[list(parts)].sum(axis=1, min_count=1)
    return Explanation(
        cell=name,
        label=committee.labels[prediction.label[0]],
        best=best,
        score=float(proba[best]),
        similarity=float(prediction.similarity[0]),
        reason=REASONS[prediction.reason[0]],
        versus=versus,
        genes=table[cell.measured].sort_values("total", ascending=False, kind="stable"),
        lacking=_lacking(reference, cell, pair[0]),
        unexpected=_unexpected(reference, cell, pair[0]),
    )


def _log_odds_by_gene(
    reference: ReferenceModel, cell: MarkerCounts, pair: list[int], committee: Committee
) -> dict[str, np.ndarray]:
    """For each member, what each marker adds to the log odds of the first type of the `pair`.

    A linear member measures from halfway between the two types. The forest's steps from node to
    node add up to a difference of votes, and are scaled so as to add up to its log odds.
    """
    ensemble, blend = reference.ensemble, reference.blend
    values, contrast = ensemble.features.of(cell), np.array([1, -1])
    weights = blend.weights / (blend.weights.sum() if blend.pooling == "mean" else 1)

    forest = on_hardware(ensemble.forest, committee.hardware)
    try:
        found = contributions(forest, values, classes=pair)
    except (TypeError, ValueError):  # a stack or the like, which has no steps to add up
        parts = {"forest": np.full(values.shape[1], np.nan)}
    else:
        steps = (found.values[pair[0]] - found.values[pair[1]]).toarray()[0]
        votes = forest.predict_proba(values)[0, pair] + blend.floors[0]
        difference = found.predicted.loc[0, pair].to_numpy() @ contrast
        slope = np.log(votes) @ contrast / difference if abs(difference) > 1e-9 else 1 / votes[0]
        parts = {"forest": weights[0] * slope * steps}
    for member, weight in zip(ensemble.linear, weights[1:], strict=True):
        from_halfway = values[0] - member.centroids[pair].mean(axis=0)
        parts[member.name] = weight * from_halfway * (member.weights[:, pair] @ contrast)
    return parts


def _lacking(reference: ReferenceModel, cell: MarkerCounts, code: int) -> list[str]:
    shown, expected = (terms[0] for terms in reference.evidence.own_terms(cell, code))
    genes = reference.evidence.own_genes[code]
    shortfall = pd.Series(
        (expected - shown) * (shown < expected / 4), reference.marker_names[genes]
    )
    is_plentiful = cell.depth[0] * reference.evidence.shares[code, genes] >= 1
    shortfall = shortfall[is_plentiful & (shortfall > 0)].groupby(level=0).sum()
    return list(shortfall.sort_values(ascending=False, kind="stable").index)


def _unexpected(reference: ReferenceModel, cell: MarkerCounts, code: int) -> list[str]:
    counts = pd.Series(cell.counts[0], reference.marker_names)
    is_high = counts > 1.5 + 5 * cell.depth[0] * reference.evidence.shares[code]
    counts = counts[is_high & reference.evidence.foreign_genes()[code]]
    return list(counts.sort_values(ascending=False, kind="stable").index)
