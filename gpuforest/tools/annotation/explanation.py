"""Why one cell got its label."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpuforest.inspection.contributions import contributions
from gpuforest.io.names import examples
from gpuforest.tools.annotation.cells import CellBlock
from gpuforest.tools.annotation.classifier import Classifier, classifier_on, classifier_proba
from gpuforest.tools.annotation.prediction import (
    REASONS,
    Thresholds,
    classes_of,
    labels_of,
    predict_block,
)
from gpuforest.tools.annotation.reference import Reference

N_SHOWN = 8  # genes of each kind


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
        lacking, other = (", ".join(g[:N_SHOWN]) or "none" for g in (self.lacking, self.unexpected))
        parts = [
            f"{self.cell} is labelled {self.label!r}: it {self.reason}. Its likeliest type is "
            f"{self.best!r}, with a score of {self.score:.2f} and a similarity of "
            f"{self.similarity:.2f}.",
            *(f"For {name!r}:\n{own.head(N_SHOWN).to_string()}" for name, own in sides if len(own)),
            f"Markers of {self.best!r} that it lacks: {lacking}\n"
            f"Markers of other types that it has: {other}",
        ]
        return "\n\n".join(parts)


def explain_cell(
    references: list[Reference],
    views: list[CellBlock],
    thresholds: Thresholds,
    name: str,
    versus: str | None,
) -> Explanation:
    """Explain one cell by the classifier that decided it. `views` has it for each reference."""
    prediction, row = predict_block(references, views, thresholds), np.arange(1)
    reference, cell = references[prediction.reference[0]], views[prediction.reference[0]]
    proba = pd.Series(prediction.proba[0], classes_of(references))
    best = proba.idxmax()
    classifier = reference.classifiers[reference.family[reference.types.index(best)]]
    types = pd.Index(reference.types)[classifier.types]
    others = proba.reindex(types.drop(best), fill_value=0)
    if versus is not None and versus not in others:
        raise ValueError(
            f"versus must be a type to weigh {best!r} against, such as {examples(others.index)}, "
            f"and not {versus!r}."
        )
    versus = others.idxmax() if versus is None else versus
    pair = types.get_indexer([best, versus])
    evidence = classifier.evidence
    genes = classifier.markers.genes

    counts, expected = cell.counts(row, genes).toarray()[0], cell.depth[0] * evidence.shares[pair]
    parts = _log_odds_by_gene(classifier, cell, list(pair))
    columns = {"counts": counts.astype(float), "in_best": expected[0], "in_versus": expected[1]}
    table = pd.DataFrame(columns | {"total": 0.0} | parts, reference.abundance.index[genes])
    table["total"] = table[list(parts)].sum(axis=1, min_count=1)
    is_measured = np.isin(genes, cell.genes)
    is_own = np.isin(range(len(genes)), evidence.own_genes[pair[0]])
    lacking = table[is_measured & is_own & (expected[0] >= 1) & (counts < expected[0] / 4)]
    unexpected = table[evidence.foreign_genes()[pair[0]] & (counts > 1.5 + 5 * expected[0])]
    return Explanation(
        cell=name,
        label=labels_of(references)[prediction.label[0]],
        best=best,
        score=float(proba[best]),
        similarity=float(prediction.similarity[0]),
        reason=REASONS[prediction.reason[0]],
        versus=versus,
        genes=table[is_measured]
        .rename_axis("gene")
        .sort_values("total", ascending=False, kind="stable"),
        lacking=list((lacking["counts"] - lacking["in_best"]).sort_values(kind="stable").index),
        unexpected=list(unexpected["counts"].sort_values(ascending=False, kind="stable").index),
    )


def _log_odds_by_gene(
    classifier: Classifier, cell: CellBlock, pair: list[int]
) -> dict[str, np.ndarray]:
    """For each member, what each marker adds to the log odds of the first type of the `pair`.

    A linear member measures from halfway between the two types. The forest's steps from node to
    node add up to a difference of votes, and are scaled so as to add up to its log odds.
    """
    markers, blend, row = classifier.markers, classifier.blend, np.arange(1)
    values, contrast = markers.dense_features(cell, row), np.array([1, -1])
    try:
        found = contributions(
            classifier_on(classifier.forest, cell.processor), values, classes=pair
        )
    except (TypeError, ValueError):  # a stack or the like, which has no steps to add up
        parts = {"forest": np.full(values.shape[1], np.nan)}
    else:
        steps = (found.values[pair[0]] - found.values[pair[1]]).toarray()[0]
        votes = classifier_proba(classifier.forest, markers, cell, row)[0, pair] + blend.floors[0]
        difference = found.predicted.loc[0, pair].to_numpy() @ contrast
        slope = np.log(votes) @ contrast / difference if abs(difference) > 1e-9 else 1 / votes[0]
        parts = {"forest": blend.weights[0] * slope * steps}
    for member, weight in zip(classifier.linear, blend.weights[1:], strict=True):
        from_halfway = values[0] - member.centroids[pair].mean(axis=0)
        parts[member.name] = weight * from_halfway * (member.weights[:, pair] @ contrast)
    return parts
