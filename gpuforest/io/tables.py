"""Expression tables: which way round they are, and which rows and columns are not expression."""

import re
import warnings
from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from gpuforest.io.delimited import MISSING
from gpuforest.io.fields import read_body
from gpuforest.io.layout import are_distinct, layout_of
from gpuforest.io.names import examples, plain_names

# Names that no cell has: what featureCounts, BioMart and scanpy call their numbers about genes.
# Each run of punctuation in a name is read as one underscore.
_NO_CELL = re.compile(
    r"(gene_?|transcript_?|eff(ective)?_?|exon(ic)?_?)?(length|width|start|end)(_bp|_position)?"
    r"|chr|chrom|chromosome(_name)?|seqnames|strand|gc(_content)?|(entrez|ncbi|hgnc)\D*|gene_?ids?"
    r"|id|(gene|exon|tx)_?len|n_?exons|eg_?id|tax_?id|(base_?)?mean|cell_?(id|index)"
    r"|n_?(counts|cells)(_by_counts)?|(log1p_)?(total|mean)_counts|pct_dropout_by_counts"
)
# Names that no gene has, though a cell could: PC_1, sizeFactor, total_reads.
_NO_GENE = re.compile(
    r"no_feature|ambiguous|too_low_a_?qual|not_aligned|alignment_not_unique|(orig_)?ident|sample|age"
    r"|n_(unmapped|multimapping|no_?feature|ambiguous)|n_?(count|feature)_\w+|n_?(umis?|genes?)"
    r"|(percent|pct|log1p)_[a-z]\w*|\w+_res_\d\w*|(umap|t_?sne)_?\d|(pc|harmony)_\d+"
    r"|(\w+_)?(counts?|reads|umis?|size|libsize|detected|ratio|fraction|percent|scores?|doublets?"
    r"|mito|ribo|clusters?|leiden|louvain|type|batch|patient|donor|tumou?r|malignant|(pseudo)?time"
    r"|area|volume|fov|centroid)(_\w+)?"
)
_TOTALS = "total", "totals", "grand total", "sum"
_CELL_NAMES = re.compile(r"(?i)barcode|^(cell|sample)s?[\W_]?(id|name)?s?$|^index$")
_MAX_LONG_COLUMNS = 10  # of numbers, in a table with a row for each gene and cell
_MAX_GENES_DETECTED = 10_000  # of more than these, no single cell has them all


def read_table(
    path: Path,
    genes: Collection[str] = (),
    cells: Collection[str] = (),
    annotations: Collection[str] = (),
    genes_in: str | None = None,
) -> AnnData:
    """Read a table with names along its top and one side. See `read_cells`."""
    expected = {*genes, *cells}
    lead = partial(_gene_lead, {gene.upper() for gene in genes}, set(cells))

    def annotations_in(names: Collection[str], among_genes: bool) -> set[str]:
        unknown = [name for name in names if name not in expected]
        found = _matching(_NO_GENE, unknown) if among_genes else set()
        are_features = 2 * len(found) > len(names)  # as in a table of clusters
        return {*annotations, *_matching(_NO_CELL, unknown), *(() if are_features else found)}

    def along_top(top: list[str], side: list[str]) -> set[str]:
        return annotations_in(top, genes_in == "columns" if genes_in else lead(top) > lead(side))

    layout = layout_of(path, expected, along_top)
    matrix, text = read_body(path, layout)
    side = pd.DataFrame(text, columns=layout.text).map(lambda field: field.strip(' "'))
    top = pd.DataFrame(index=np.delete(np.array(layout.header, object), layout.text))
    keys = [layout.header[i] for i in layout.text if layout.header[i] not in annotations]
    is_narrow = len(top) <= _MAX_LONG_COLUMNS and expected.isdisjoint(top.index)
    if keys and is_narrow and not any(are_distinct(own[own != ""]) for _, own in side.items()):
        raise ValueError(
            f"{path} seems to be in long form, with a row for each gene and cell: the names in "
            f"{keys} repeat. Make it wide, with a column for each cell, as pandas' pivot_table "
            "and umi_tools' --wide-format-cell-counts do."
        )
    if layout.names is None:
        side.index, genes_in = (side.index + 1).astype(str), genes_in or "columns"
    else:
        side = side.set_index(layout.names).rename_axis(None)
    if "" in side.index:
        raise ValueError(f"{path} has a row with no name.")
    side = side.mask(side.isin(MISSING)).rename(columns=dict(enumerate(layout.header)))
    if genes_in is None and side.columns.isin(annotations).any():
        genes_in = "columns"
    genes_in = genes_in or _orientation(path, side, top.index, lead)
    if genes_in == "rows":
        matrix, obs, var = matrix.T.tocsr(), top, side
    else:
        title = layout.header[layout.names or 0]
        obs, var = _named_once(side, title, cells), top
    obs, var = (frame.apply(_typed, args=(annotations,)) for frame in (obs, var))

    no_cell = obs.index.isin(annotations_in(obs.index, False)) & ~obs.index.isin(cells)
    no_gene = var.index.isin(annotations_in(var.index, True))
    no_cell |= _is_total(path, matrix[:, ~no_gene], obs.index, no_cell, expected)
    no_gene |= _is_total(path, matrix[~no_cell].T, var.index, no_gene, expected)
    if genes_in == "rows":
        no_cell |= _is_no_cell(matrix[:, ~no_gene]) & ~obs.index.isin(cells)
    if no_cell.any() or no_gene.any():
        obs[var.index[no_gene]] = matrix[:, no_gene].toarray()
        var[obs.index[no_cell]] = matrix[no_cell].T.toarray()
        matrix = matrix[~no_cell][:, ~no_gene]
    numeric = {*obs.select_dtypes("number"), *var.select_dtypes("number")}
    if aside := sorted({*numeric, *obs.index[no_cell], *var.index[no_gene]} - {*annotations}):
        warnings.warn(f"In {path}, these are neither cells nor genes: {aside}.", stacklevel=3)
    return AnnData(matrix, obs[~no_cell], var[~no_gene])


def _matching(pattern: re.Pattern[str], names: Collection[str]) -> set[str]:
    words = (re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower() for name in names)
    return {name for name, own in zip(names, words, strict=True) if pattern.fullmatch(own)}


def _gene_lead(genes: set[str], cells: set[str], names: Collection[str]) -> int:
    """How many more of the names are known as genes than as cells."""
    plain = plain_names(names)
    bare = plain.str.upper().str.replace(r"^.*[_|]", "", regex=True)  # as in GRCh38_CD3E
    return int((plain.str.upper().isin(genes) | bare.isin(genes)).sum() - plain.isin(cells).sum())


def _orientation(path: Path, side: pd.DataFrame, top: pd.Index, lead: partial[int]) -> str:
    """Whether the genes are in "rows" or "columns", by where the known names turn up."""
    of_side = max([lead(side.index), *(lead(column) for _, column in side.items())], key=abs)
    if of_side == lead(top):
        raise ValueError(
            f"Cannot tell whether the genes of {path} are its rows ({examples(side.index)}) or its "
            f"columns ({examples(top)}): neither has the expected names. Say which with --genes-in."
        )
    return "rows" if of_side > lead(top) else "columns"


def _named_once(obs: pd.DataFrame, title: str, cells: Collection[str]) -> pd.DataFrame:
    """Row numbers give way to a column of names, and names that repeat are completed by one.

    So CosMx's fov 3 and cell_ID 12 become "3_12". Without such a column, rows are numbered.
    """
    first = obs.index.to_series()
    is_numbered = any(first.tolist() == [*map(str, range(i, len(obs) + i))] for i in (0, 1))
    if are_distinct(first) and not is_numbered:
        return obs
    names = [own for name, own in obs.items() if own.isin(cells).any() or _CELL_NAMES.search(name)]
    if not is_numbered:
        obs = obs.assign(**{title or "name": first})
        names += [first + "_" + own.to_numpy(str) for own in names]
        names.append(pd.Series(range(1, len(obs) + 1)))
    unique = next((own for own in names if own.nunique() == len(obs)), first)
    return obs.set_axis(unique.to_numpy(str)).drop(columns=[unique.name], errors="ignore")


def _typed(column: pd.Series, labels: Collection[str]) -> pd.Series:
    """Numbers, unless they are labels or not all fields are, and else categories."""
    numbers = pd.to_numeric(column, errors="coerce")
    is_numeric = column.name not in labels and numbers.count() == column.count()
    return numbers if is_numeric else column.astype("category")


def _is_total(
    path: Path, rows: sp.spmatrix, names: pd.Index, is_out: np.ndarray, expected: Collection[str]
) -> np.ndarray:
    """Which of the rows is a first or last one that adds up the others. "SUM" could be a gene."""
    found, kept = np.zeros(len(names), bool), np.flatnonzero(~is_out)
    for end in {*kept[:1], *kept[-1:]}:
        if (name := names[end]).lower() in _TOTALS:
            own = rows[[end]].toarray().ravel()
            found[end] = np.allclose(2 * own, ~is_out @ rows.astype(float), rtol=0.005, atol=0.5)
            if not found[end] and name not in expected and name.lower() != "sum":
                raise ValueError(
                    f"A row or column of {path} is called {name!r}, but is not the sum of the "
                    "others. Delete it, or rename it if it is a cell or a gene."
                )
    return found


def _is_no_cell(matrix: sp.csr_matrix) -> np.ndarray:
    """Which rows hold lengths or ids: among sparse cells, no zero and hardly a low count."""
    n_genes, n_values = matrix.shape[1], matrix.getnnz(axis=1)
    is_full = (n_values == n_genes) & (n_genes >= 20) & (np.median(n_values) < 0.7 * n_genes)
    if is_full.any() and n_genes <= _MAX_GENES_DETECTED:
        low = np.quantile(matrix[is_full].toarray(), 0.1, axis=1)
        is_full[is_full] = low > 20 * np.median(matrix[~is_full].data)
    return is_full
