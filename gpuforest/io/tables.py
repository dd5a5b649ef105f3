"""Expression tables and label files, as spreadsheets, R and pandas save them."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.blocks import BLOCK_ENTRIES
from gpuforest.data.genes import examples, plain_names

if TYPE_CHECKING:
    from anndata import AnnData

SEPARATORS = "\t;, "  # the rarer inside a field, the earlier
HEAD_LINES = 100
MISSING = ["", "NA", "NaN", "nan"]
TOTALS = ("total", "totals", "grand total", "sum")  # a last row or column that is not data
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,234 could be either


class Layout(NamedTuple):
    header: list[str]  # the names of the columns after the first
    data_line: int  # how many lines come before the first row of data
    text_columns: list[int]  # positions in a row, from 1
    decimal: str
    named_rows: bool  # if not, rows are read as if a column of their numbers came first


def read_table(
    path: Path,
    genes: Collection[str] = (),
    cells: Collection[str] = (),
    annotations: Collection[str] = (),
    genes_in: str | None = None,
) -> "AnnData":
    """Read a table with names along its top and its left side. See `read_cells`."""
    from anndata import AnnData

    separator = _separator(path)
    layout = _layout(path, separator, annotations)
    width = len(layout.header) + 1
    text = [0, *layout.text_columns]
    numeric = np.setdiff1d(np.arange(width), text)
    blocks, margins = [], []
    for chunk in _chunks(path, separator, layout, text):
        blocks.append(sp.csr_matrix(_numbers(path, chunk, numeric, layout)))
        margins.append(chunk[text])

    margin = pd.concat(margins).fillna("").map(str.strip)
    if margin[0].eq("").any():
        raise ValueError(f"{path} has a row with no name in its first column.")
    rows = margin.set_index(0).rename_axis(None).mask(lambda frame: frame.isin(MISSING))
    rows = rows.astype("category").set_axis([layout.header[i - 1] for i in text[1:]], axis=1)
    columns = pd.DataFrame(index=[layout.header[i - 1] for i in numeric])
    matrix = sp.vstack(blocks, format="csr")
    n_fractions = np.count_nonzero(matrix.data != np.rint(matrix.data))
    if separator != "," and 0 < n_fractions < matrix.nnz / 2:  # as counts past 1,000 would give
        _refuse_if_grouped(path, _marked_numbers(path, separator))
    if rows.index[-1].lower() in TOTALS:
        matrix, rows = matrix[:-1], rows.iloc[:-1]
    if columns.index[-1].lower() in TOTALS:
        matrix, columns = matrix[:, :-1], columns.iloc[:-1]

    if genes_in is None and (rows.columns.isin(annotations).any() or not layout.named_rows):
        genes_in = "columns"
    if (genes_in or _orientation(path, rows, columns.index, genes, cells)) == "rows":
        return AnnData(matrix.T.tocsr(), columns, rows)
    return AnnData(matrix, rows, columns)


def read_labels(path: Path, cells: pd.Index, column: str | None = None) -> pd.Series:
    """The label of each of `cells`, matched by name; missing where the file has none.

    `column` is needed when the file has more than names and labels. A file of labels alone is
    taken in order, and must have one for each cell.
    """
    rows, names = [row for _, row in _rows(path, _separator(path, "\t;,"))], set(cells)
    width = _width(rows)
    if width == 1:
        listed = [row[0] for row in rows[rows[0][0] == column :]]
        has_header = len(listed) == len(cells) + 1 and listed[0] not in listed[1:]
        if len(listed) - has_header != len(cells) or names.issuperset(listed[1:]):
            raise ValueError(
                f"{path} has one column of {len(listed):,} lines, for {len(cells):,} cells. "
                "Give each cell's name and its label, in two columns."
            )
        return pd.Series(listed[has_header:], cells).mask(lambda labels: labels.isin(MISSING))

    table = pd.DataFrame([(row + [""] * width)[:width] for row in rows])
    matches = table.isin(names).sum()
    if not matches.any():
        raise ValueError(
            f"{path} names none of the cells. It has {examples(table[0])}, "
            f"and the cells are called {examples(cells)}."
        )
    key = matches.idxmax()
    first = int(table[key].isin(names).idxmax())
    chosen = _label_column(path, rows[:first], table.iloc[first:], key, column)
    for row in rows[first:]:
        if any(row[width:]):
            raise ValueError(f"{path} has too many fields in the row {row}. Put labels in quotes.")
    pairs = (
        table.loc[table[key].isin(names), [key, chosen]].drop_duplicates().set_index(key)[chosen]
    )
    if not pairs.index.is_unique:
        raise ValueError(
            f"{path} gives two labels to {pairs.index[pairs.index.duplicated()][0]!r}."
        )
    return pairs.mask(pairs.isin(MISSING)).reindex(cells)


def _label_column(
    path: Path, above: list[list[str]], data: pd.DataFrame, key: int, name: str | None
) -> int:
    """Which column of `data` has the labels. The header, if any, is among the rows `above`."""
    width = data.shape[1]
    headers = [[""] * (width - len(row)) + row for row in above if len(row) >= width - 1]
    if name is None:
        others = [i for i in data if i != key and data[i].ne("").any()]
        if not others:
            raise ValueError(f"{path} has cell names, but no labels beside them.")
        if len(others) == 1:
            return others[0]
    for header in headers:
        for i, field in enumerate(header[:width]):
            if name and field.casefold() == name.casefold():
                return i
    problem = "several columns" if name is None else f"no column {name!r}"
    header = next((header for header in headers if all(header[1:width])), [])
    raise ValueError(f"{path} has {problem}. Name one of {header} with --label-column.")


def _open(path: Path) -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")


def _rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, after the number of its last line."""
    with _open(path) as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for row in reader:
            if any(fields := [field.strip() for field in row]):
                yield reader.line_num, fields


def _width(rows: list[list[str]]) -> int:
    """The commonest number of fields, and in a tie the larger."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _separator(path: Path, candidates: str = SEPARATORS) -> str:
    """The first candidate that splits most of the first lines."""
    with _open(path) as file:
        lines = list(islice((line for line in file if line.strip(f"{SEPARATORS}\r\n")), HEAD_LINES))
    if not lines:
        raise ValueError(f"{path} is empty.")
    for separator in candidates:
        if any(separator in line for line in lines):
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
            if _width(rows) > 1:
                return separator
    return "\t"


def _layout(path: Path, separator: str, annotations: Collection[str]) -> Layout:
    head = list(islice(_rows(path, separator), HEAD_LINES))
    # Spreadsheets pad a title, and sometimes every row, with empty fields.
    rows = [row[: max(i for i, field in enumerate(row) if field) + 1] for _, row in head]
    width = _width(rows)
    top = next(i for i, row in enumerate(rows) if len(row) >= max(2, width - 1) or width < 3)
    header, data = rows[top][len(rows[top]) >= width :], rows[top + 1 :]
    if width < 3 or not data:
        raise ValueError(
            f"{path} is not an expression table: that has names along its top and its left side, "
            "at least two columns of values, and commas, semicolons or tabs between fields."
        )
    # No names have decimals or say 0 twice. GENIE3 and arboreto take tables without row names.
    side = [row[0] for row in data]
    are_values = all(map(NUMBER.fullmatch, side)) and (
        side.count("0") > 1 or not all(map(str.isdigit, side))
    )
    if unnamed := bool(are_values and len(rows[top]) >= width and rows[top][0]):
        header, data = rows[top], [["", *row] for row in data]
    if "" in header:
        raise ValueError(f"{path} has no name for column {header.index('') + 2} in its header.")

    text, marked = [], []
    for i, name in enumerate(header, 1):
        fields = [row[i] for row in data if i < len(row) and row[i] not in MISSING]
        numbers = [field for field in fields if NUMBER.fullmatch(field)]
        if name in annotations or 2 * len(numbers) < len(fields):
            text.append(i)
        else:
            marked += [number for number in numbers if "," in number or "." in number]
    if len(text) == len(header):
        raise ValueError(f"{path} has no column of numbers.")

    commas = any("," in number for number in marked)
    if commas or separator == ";":
        _refuse_if_grouped(path, marked)
    decimal = "," if commas or (separator == ";" and not marked) else "."
    return Layout(header, head[top][0], text, decimal, not unnamed)


def _marked_numbers(path: Path, separator: str) -> Iterator[str]:
    """Each number with a point or a comma, from the second column on."""
    for _, row in _rows(path, separator):
        yield from (f for f in row[1:] if not f.isdigit() and NUMBER.fullmatch(f))


def _refuse_if_grouped(path: Path, marked: Iterable[str]) -> None:
    """One number such as 0.123 or 1.5 shows that the marks are decimal ones."""
    numbers = iter(marked)
    number = next(numbers, "")
    if GROUPED.fullmatch(number) and all(map(GROUPED.fullmatch, numbers)):
        raise ValueError(
            f"In {path}, {number} could have decimals or a thousands separator. "
            "Save the file with commas between fields, decimal points and no thousands separator."
        )


def _chunks(path: Path, separator: str, layout: Layout, text: list[int]) -> Iterator[pd.DataFrame]:
    """The rows of data, with columns numbered from 0."""
    width = len(layout.header) + 1
    with _open(path) as file:
        lines = (line for line in islice(file, layout.data_line, None) if line.strip("\t;, \r\n"))
        if not layout.named_rows:
            lines = (f"{i}{separator}{line}" for i, line in enumerate(lines, 1))
        while batch := list(islice(lines, max(1, BLOCK_ENTRIES // 8 // width))):
            trimmed = "\n".join(line.rstrip(f"{separator}\r\n") for line in batch)
            chunk = pd.read_csv(
                io.StringIO(trimmed),
                sep=separator,
                decimal=layout.decimal,
                names=range(width),
                dtype=dict.fromkeys(text, str),
                keep_default_na=False,
                skipinitialspace=True,
                low_memory=False,
            )
            if not isinstance(chunk.index, pd.RangeIndex):
                raise ValueError(f"{path} has a row with more fields than its header.")
            yield chunk


def _numbers(path: Path, chunk: pd.DataFrame, numeric: np.ndarray, layout: Layout) -> np.ndarray:
    values = chunk[numeric]
    for i in values.select_dtypes(exclude="number"):
        fields = values[i].astype(str).str.strip()
        other_mark = "." if layout.decimal == "," else ","
        bad = ~fields.str.fullmatch(NUMBER.pattern) | fields.str.contains(other_mark, regex=False)
        raise ValueError(
            f"{path} has {fields[bad.idxmax()]!r} in row {chunk[0][bad.idxmax()]!r}, column "
            f"{layout.header[i - 1]!r}, where a number such as 1{layout.decimal}5 belongs."
        )
    return values.to_numpy(np.float32)


def _orientation(
    path: Path, rows: pd.DataFrame, top: pd.Index, genes: Collection[str], cells: Collection[str]
) -> str:
    """Whether the genes are in "rows" or "columns", by where the known names turn up."""
    known_genes, known_cells = {gene.upper() for gene in genes}, set(cells)

    def lean(names: Collection[str]) -> int:
        plain = plain_names(names)
        return int(plain.str.upper().isin(known_genes).sum() - plain.isin(known_cells).sum())

    side = max([lean(rows.index), *(lean(rows[name]) for name in rows)], key=abs)
    if side == lean(top):
        raise ValueError(
            f"Cannot tell whether the genes of {path} are its rows ({examples(rows.index)}) or its "
            f"columns ({examples(top)}): neither has the expected names. Say which with --genes-in."
        )
    return "rows" if side > lean(top) else "columns"


def fields_in(path: Path) -> set[str]:
    """Every field of a label file. The cells' names are among them."""
    return {field for _, row in _rows(path, _separator(path, "\t;,")) for field in row}


def first_column(path: Path) -> list[str]:
    """The names in a list of genes. A header or a title is one more name, and matches nothing."""
    return [row[0] for _, row in _rows(path, _separator(path, "\t;,")) if row[0]]
