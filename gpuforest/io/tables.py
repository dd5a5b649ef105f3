"""Expression tables: which way round they are, and which rows and columns are not expression."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.io.delimited import MISSING
from gpuforest.io.fields import read_body
from gpuforest.io.layout import describes_cells, is_annotation, layout_of
from gpuforest.io.names import examples, plain_names

if TYPE_CHECKING:
    from anndata import AnnData

TOTALS = ("total", "totals", "grand total", "sum")
_CELL_NAMES = re.compile(r"(?i)barcode|^(cell|sample)s?[\W_]?(id|name)?s?$|^index$")
_FEWEST_GENES = 20  # for a column with no zero to stand out
_PANEL_GENES = 2_000  # of more than these, no single cell has them all


class Table(NamedTuple):
    matrix: sp.csr_matrix
    rows: pd.DataFrame  # their names, and what describes them
    columns: pd.DataFrame

    def transposed(self) -> "Table":
        return Table(self.matrix.T, self.columns, self.rows)

    def without(self, columns: np.ndarray, describe_rows: bool = False) -> "Table":
        """Take the columns in a mask out of the matrix."""
        if not columns.any():
            return self
        rows = self.rows.copy()
        if describe_rows:
            rows[self.columns.index[columns]] = self.matrix[:, columns].toarray()
        return Table(self.matrix[:, ~columns], rows, self.columns[~columns])


def read_table(
    path: Path,
    genes: Collection[str] = (),
    cells: Collection[str] = (),
    annotations: Collection[str] = (),
    genes_in: str | None = None,
) -> "AnnData":
    """Read a table with names along its top and one side. See `read_cells`."""
    from anndata import AnnData

    expected = {*genes, *cells}
    layout = layout_of(path, expected, annotations)
    matrix, text = read_body(path, layout)
    rows = pd.DataFrame(text, columns=layout.text).map(lambda field: field.strip(' "'))
    if layout.names is None:
        rows.index, genes_in = (rows.index + 1).astype(str), genes_in or "columns"
    else:
        rows = rows.set_index(layout.names).rename_axis(None)
    if "" in rows.index:
        raise ValueError(f"{path} has a row with no name.")
    rows = rows.mask(rows.isin(MISSING)).rename(columns=dict(enumerate(layout.header)))
    top = np.delete(np.array(layout.header, object), layout.text)
    table = Table(matrix, rows.apply(_typed, args=(annotations,)), pd.DataFrame(index=top))

    table = _without_totals(path, table, expected).transposed()
    names = table.columns.index  # those of the file's rows
    is_other = [name in annotations or is_annotation(name) for name in names] & ~names.isin(
        expected
    )
    table = _without_totals(
        path, table.without(is_other, describe_rows=True), expected
    ).transposed()

    if genes_in is None and rows.columns.isin(annotations).any():
        genes_in = "columns"
    if (genes_in or _orientation(path, table, genes, cells)) == "rows":
        table = table.without(_are_not_cells(table, expected), describe_rows=True).transposed()
    names = table.columns.index
    is_other = names.map(describes_cells).to_numpy(bool) & ~names.isin(expected)
    if is_other.mean() < 0.5:  # or they are the features, as in a table of clusters
        table = table.without(is_other, describe_rows=True)
    return AnnData(table.matrix.tocsr(), _by_name(table.rows, cells), table.columns)


def _by_name(obs: pd.DataFrame, cells: Collection[str]) -> pd.DataFrame:
    """pandas and R put row numbers before a column of the cells' names."""
    numbers = pd.to_numeric(obs.index, errors="coerce")
    if not (numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()):
        return obs
    for name, column in obs.select_dtypes("category").items():
        is_named = column.isin(cells).any() or _CELL_NAMES.search(str(name))
        if is_named and column.nunique() == len(obs):
            return obs.set_axis(column.astype(str).rename(None)).drop(columns=name)
    return obs


def _typed(column: pd.Series, labels: Collection[str]) -> pd.Series:
    """Numbers, unless they are labels or not all fields are, and else categories."""
    numbers = pd.to_numeric(column, errors="coerce")
    is_numeric = column.name not in labels and numbers.count() == column.count()
    return numbers if is_numeric else column.astype("category")


def _without_totals(path: Path, table: Table, expected: Collection[str]) -> Table:
    """Drop a first or last column that adds up the others. "SUM" could also be a gene."""
    for end in -1, 0:
        name = table.columns.index[end]
        if name.lower() not in TOTALS:
            continue
        own = table.matrix[:, [end]].toarray().ravel()
        others = np.ravel(table.matrix.astype(np.float64).sum(axis=1)) - own
        if np.allclose(own, others, rtol=0.01, atol=0.5):
            places = np.arange(len(table.columns))
            return table.without(places == places[end])
        if name not in expected and name.lower() != "sum":
            raise ValueError(
                f"A row or column of {path} is called {name!r}, but is not the sum of the others. "
                "Delete it, or rename it if it is a cell or a gene."
            )
    return table


def _are_not_cells(table: Table, expected: Collection[str]) -> np.ndarray:
    """Among sparse columns of cells, one with a value for every gene is a length or an id."""
    n_genes, n_values = len(table.rows), table.matrix.getnnz(axis=0)
    is_sparse = n_genes >= _FEWEST_GENES and np.sort(n_values)[len(n_values) // 2] < 0.7 * n_genes
    is_full = (n_values == n_genes) & ~table.columns.index.isin(expected) & is_sparse
    if n_genes > _PANEL_GENES:
        return is_full
    for column in np.flatnonzero(is_full):  # a deep cell of a small panel repeats its counts
        is_full[column] = len(np.unique(table.matrix[:, [column]].data)) > 0.5 * n_genes
    return is_full


def _orientation(path: Path, table: Table, genes: Collection[str], cells: Collection[str]) -> str:
    """Whether the genes are in "rows" or "columns", by where the known names turn up."""
    known_genes, known_cells = {gene.upper() for gene in genes}, set(cells)

    def lean(names: Collection[str]) -> int:
        plain = plain_names(names)
        bare = plain.str.upper().str.replace(r"^.*[_|]", "", regex=True)  # as in GRCh38_CD3E
        is_gene = plain.str.upper().isin(known_genes) | bare.isin(known_genes)
        return int(is_gene.sum() - plain.isin(known_cells).sum())

    rows, top = table.rows.select_dtypes("category"), table.columns.index
    side = max([lean(rows.index), *(lean(column) for _, column in rows.items())], key=abs)
    if side == lean(top):
        raise ValueError(
            f"Cannot tell whether the genes of {path} are its rows ({examples(rows.index)}) or its "
            f"columns ({examples(top)}): neither has the expected names. Say which with --genes-in."
        )
    return "rows" if side > lean(top) else "columns"
