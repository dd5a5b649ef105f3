"""The trained cell-type model, as users hold it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.data.choice import require_anndata
from gpuforest.data.genes import GeneList, shared_genes
from gpuforest.data.labels import obs_column
from gpuforest.inspection.names import position
from gpuforest.model.archive import require
from gpuforest.tools.annotation.explanation import Explanation, explain_cell
from gpuforest.tools.annotation.hardware import processor_for
from gpuforest.tools.annotation.hierarchy import ROOT, Hierarchy
from gpuforest.tools.annotation.holding_out import each_batch, hold_out
from gpuforest.tools.annotation.inputs.labelled import has_var_column, one_reference
from gpuforest.tools.annotation.inputs.options import MatrixOptions
from gpuforest.tools.annotation.inputs.query import prepare_query, read_query
from gpuforest.tools.annotation.markers import marker_table
from gpuforest.tools.annotation.parameters import TrainingOptions, documented
from gpuforest.tools.annotation.prediction import (
    STRICTNESS,
    Thresholds,
    classes_of,
    predict,
    read_blocks,
    union,
)
from gpuforest.tools.annotation.records import Record, check_kind, check_names
from gpuforest.tools.annotation.reference import Reference

if TYPE_CHECKING:
    from anndata import AnnData


@dataclass(frozen=True, repr=False, eq=False)
class CellTypeModel(Record, tag="CellTypeModel"):
    """What `gpuforest.train` returns and `gpuforest.annotate` applies.

    It holds trees, linear models and the means of the types, and no cell of the reference. Keep it
    with `model.save(path)`, and open it with `gpuforest.load(path)`.

    Parameters
    ----------
    references
        What `train` learned from each reference.
    params
        The options that `train` was given.
    mapping, reading
        The new names for the reference's labels, and what was said about its matrix, such as its
        `layer`. With these, `held_out_proba` reads the reference again as `train` did.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> model = gpuforest.train(cells[::2], "bulk_labels")
    >>> query = cells[1::2].copy()
    >>> model.predict_proba(query).shape
    (350, 10)
    >>> model.explain(query, 0).best
    'CD14+ Monocyte'
    >>> markers = model.markers(3)
    >>> "CD79A" in set(markers.loc[markers["type"] == "CD19+ B", "gene"])
    True
    """

    references: list[Reference]
    params: dict[str, str | int | bool]
    mapping: dict[str, str] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def classes(self) -> pd.Index:
        """The cell types, in the order of the columns of obsm["gpuforest_proba"]."""
        return classes_of(self.references)

    @cached_property
    def genes(self) -> pd.Index:
        """The genes over which a cell's depth is counted. The markers are a part of them."""
        return union(reference.genes for reference in self.references)

    @property
    def hierarchies(self) -> list[Hierarchy]:
        """The tree of cell types of each reference. Print one to see it."""
        return [reference.hierarchy for reference in self.references]

    @property
    def matches(self) -> pd.DataFrame:
        """What became of the references' labels. Edit it, and pass it to `train` as `mapping`.

        A `label` has a row with its `name` in the model. A coarse one has a row for each of its
        fine types. The `relation` is "unchanged", "same" or "parent", and is only for reading.
        """
        parents = {name: fine for each in self.references for name, fine in each.subtypes.items()}
        rows = [(old, new, "same") for old, new in self.mapping.items() if old != new]
        rows += [(coarse, name, "parent") for coarse, fine in parents.items() for name in fine]
        rows += [(n, n, "unchanged") for n in self.classes if self.mapping.get(n, n) == n]
        return pd.DataFrame(rows, columns=["label", "name", "relation"], dtype=object)

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The labels that are groups, and the cell types that each stands for."""
        members: dict[str, set[str]] = {}
        for each in self.references:
            for group in each.hierarchy.children.keys() - {ROOT}:
                for name in each.hierarchy.types_under[group]:
                    members.setdefault(group, set()).update(each.subtypes.get(name, [name]))
        return {group: sorted(members[group]) for group in sorted(members)}

    def markers(self, n_genes: int | None = 10) -> pd.DataFrame:
        """The genes that mark each type: first those that are up in it, then those that are down.

        Parameters
        ----------
        n_genes
            How many to list for each type, or None for all of the model's markers.

        Returns
        -------
        DataFrame
            A row for each `type` and `gene`, the strongest first. `direction` is "up" or "down",
            `effect` says by how many standard deviations, and `log2_fold_change` by what factor.
            Genes rank by the product of the two. `mean` is the gene's log-normalised value in the
            type, and `importance` its share of the forest's decrease in impurity. A type that is in
            several references gets the mean over those that chose the gene. In a large reference,
            a type is compared with the others of its family.
        """
        if n_genes is not None and not (isinstance(n_genes, Integral) and n_genes > 0):
            raise ValueError(f"n_genes must be a positive integer or None, not {n_genes!r}.")
        return marker_table(self.references, n_genes, with_importance=True)

    @documented
    def explain(
        self,
        query: "AnnData",
        cell: str | int,
        *,
        versus: str | None = None,
        strictness: float | None = None,
        key: str = "gpuforest",
        layer: str | None = None,
        use_raw: bool | None = None,
        gene_symbols: str | None = None,
        scale: str | None = None,
    ) -> Explanation:
        """The genes that speak for and against one cell's likeliest type, in all members.

        If the query has been annotated, it is read and judged as it was then, unless an option here
        says otherwise. With another `strictness`, the cell is judged without its population.

        Parameters
        ----------
        query
            The AnnData that has the cell. It need not have been annotated.
        cell
            The cell's barcode, or its position.
        versus
            The type to weigh the likeliest one against. By default, the second likeliest.
        {strictness} {key} {layer} {use_raw} {gene_symbols} {scale}

        Returns
        -------
        Explanation
            It prints as a summary, and its `genes` is the whole table.
        """
        require_anndata(query, "query")
        chosen = np.zeros(query.n_obs, bool)
        chosen[row := position(cell, query.obs_names)] = True
        is_as_annotated = strictness is None and f"{key}_population" in query.obs
        if strictness is None:
            strictness = query.uns.get(key, {}).get("params", {}).get("strictness", STRICTNESS)
        thresholds, references = Thresholds.at(strictness), self.references
        reading = MatrixOptions(layer, use_raw, gene_symbols, scale).or_as_annotated(query, key)
        with processor_for(1, "cpu", 1) as processor:
            settled = prepare_query(references, processor, read_query(references, query, reading))
            ((_, cells),) = read_blocks(references, processor, *settled, chosen)
            found = explain_cell(references, cells, thresholds, query.obs_names[row], versus)
        if is_as_annotated and obs_column(query, f"{key}_best").iloc[row] == found.best:
            label, reason = (obs_column(query, f"{key}_{p}").iloc[row] for p in ("label", "reason"))
            return replace(found, label=label, reason=reason)
        return found

    @documented
    def predict_proba(
        self,
        query: "AnnData",
        *,
        key: str = "gpuforest",
        layer: str | None = None,
        use_raw: bool | None = None,
        gene_symbols: str | None = None,
        scale: str | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        verbose: int = 1,
    ) -> pd.DataFrame:
        """The probability of each type, as from `annotate`, with nothing written to the query.

        If the query has been annotated, it is read as it was then, unless an option here says
        otherwise.

        Parameters
        ----------
        {query} {key} {layer} {use_raw} {gene_symbols} {scale} {backend} {n_jobs} {verbose}

        Returns
        -------
        DataFrame
            Cells by types.
        """
        require_anndata(query, "query")
        reading = MatrixOptions(layer, use_raw, gene_symbols, scale).or_as_annotated(query, key)
        with processor_for(query.n_obs, backend, n_jobs) as processor:
            expression = read_query(self.references, query, reading, n_jobs)
            expression, batches = prepare_query(self.references, processor, expression)
            prediction = predict(self.references, processor, expression, 0, batches, None, verbose)
        return pd.DataFrame(prediction.proba, query.obs_names, self.classes)

    @documented
    def held_out_proba(
        self,
        reference: "AnnData",
        labels: str,
        *,
        batch_key: str | None = None,
        layer: str | None = None,
        use_raw: bool | None = None,
        gene_symbols: str | None = None,
        scale: str | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        verbose: int = 1,
    ) -> pd.DataFrame:
        """As `predict_proba` for cells that the model was trained on, whose labels it has learned.

        It is trained again with the same options, once without each of five folds of the cells.
        The reference is read and renamed as it was for training, unless an option says otherwise.

        Parameters
        ----------
        reference
            The AnnData that the model was trained on, or one of them.
        labels
            The column of obs with the cell types.
        batch_key
            A column of obs with donors or batches, each of which is held out in place of a fold.
        {layer} {use_raw} {gene_symbols} {scale} {backend} {n_jobs} {verbose}

        Returns
        -------
        DataFrame
            Cells by types. A row is NaN if the cell has no label, or its type has only two cells.
        """
        require_anndata(reference, "reference")
        stated = self.reading
        if not has_var_column(reference, stated.get("gene_symbols")):  # another reference had it
            stated = stated | {"gene_symbols": None}
        reading = MatrixOptions(layer, use_raw, gene_symbols, scale).or_as_before(stated, reference)
        labelled = one_reference(reference, labels, reading, batch_key, self.mapping)
        known = union(each.types for each in self.references)
        if len(unknown := labelled.types.categories.difference(known)):
            raise ValueError(f"The model was not trained on the types {list(unknown)}.")
        genes = shared_genes(labelled.expression.gene_list, GeneList("the model", self.genes))
        trained, n_markers = self.references[0].classifiers[0], self.params["n_markers"]
        options = TrainingOptions(
            classifier=None if self.params["classifier"] == "default" else trained.forest,
            linear=bool(trained.linear),
            n_markers=None if n_markers == "all" else int(n_markers),
            hierarchy=False,
            random_state=int(self.params["random_state"]),
            backend=backend,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        proba = np.full((reference.n_obs, len(self.classes)), np.nan, np.float32)
        coarse = labelled.types.categories.difference(self.classes)
        labelled = labelled._replace(types=labelled.types.remove_categories(coarse))
        splits = each_batch(labelled, options.random_state)
        for split, classes, _, prediction in hold_out(labelled, genes, splits, options):
            proba[split.test] = 0
            proba[np.ix_(split.test, self.classes.get_indexer(classes))] = prediction.proba
        return pd.DataFrame(proba, reference.obs_names, self.classes)

    def __repr__(self) -> str:
        markers = union(reference.marker_names for reference in self.references)
        return (
            f"CellTypeModel({len(self.classes)} types, {len(markers):,} markers of "
            f"{len(self.genes):,} genes, {len(self.references)} reference(s))"
        )

    def _check(self) -> None:
        check_kind(self.references, Reference)
        require(self.references, "it holds no reference")
        fine = [name for each in self.references for own in each.subtypes.values() for name in own]
        require(set(fine) <= set(self.classes), "a subtype is unknown")
        check_names([*self.params, *self.mapping, *self.mapping.values()])
        require(all(key.isidentifier() for key in self.params), "a name is invalid")
        require(all(isinstance(v, str | int) for v in self.params.values()), "a value is invalid")
        require(all(isinstance(v, str | bool) for v in self.reading.values()), "a value is invalid")
