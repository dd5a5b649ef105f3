"""The body of an expression table, parsed by `numpy.loadtxt` a block of rows at a time.

Unlike readers that build a column at a time, it is as quick on 50,000 columns as on 50,000 rows.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from gpuforest import budget
from gpuforest.io import delimited
from gpuforest.io.delimited import NUMBER
from gpuforest.io.layout import TableLayout

_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,234 could be either
_SWAP_MARKS = str.maketrans(",.", ".,")


def read_body(path: Path, layout: TableLayout) -> tuple[sp.csr_matrix, np.ndarray]:
    """The numbers, and the (rows, `layout.text`) fields of text."""
    faults = []
    for mark, convert in (".", None), (",", lambda field: float(field.translate(_SWAP_MARKS))):
        try:
            matrix, text = _parse(path, layout, convert)
        except UnicodeDecodeError:
            raise
        except ValueError as error:
            faults.append(_first_fault(path, layout, mark) or (0, str(error)))
            continue
        n_fractions = np.count_nonzero(matrix.data != np.rint(matrix.data))
        could_be_counts = layout.separator != "," and 0 < n_fractions < matrix.nnz / 2
        if could_be_counts or convert or (n_fractions and layout.separator == ";"):
            _refuse_if_grouped(path, layout)
        return matrix, text
    raise ValueError(f"{path} has {max(faults, key=lambda fault: fault[0])[1]}.")


def _parse(
    path: Path, layout: TableLayout, convert: Callable[[str], float] | None
) -> tuple[sp.csr_matrix, np.ndarray]:
    is_text = np.isin(np.arange(len(layout.header)), layout.text)
    runs = [(kind, len(list(run))) for kind, run in groupby(is_text)]
    record = np.dtype([(str(i), "O" if kind else "f4", (n,)) for i, (kind, n) in enumerate(runs)])
    lines, blocks, texts = _lines(path, layout), [], []
    while True:
        with warnings.catch_warnings(action="ignore"):  # that the last block is empty
            block = np.loadtxt(
                lines,
                record,
                comments=None,
                delimiter=layout.separator.strip(" ") or None,
                converters=convert and dict.fromkeys(np.flatnonzero(~is_text).tolist(), convert),
                ndmin=1,
                max_rows=budget.lines_within(len(is_text), 1 / 8),
                quotechar='"',
            )
        values = np.hstack([block[str(i)] for i, (kind, _) in enumerate(runs) if not kind])
        if not np.isfinite(values).all():
            raise ValueError("a value that is not finite")
        blocks.append(sparse_of(values))
        words = [block[str(i)] for i, (kind, _) in enumerate(runs) if kind]
        texts.append(np.hstack([np.empty((len(block), 0), object), *words]))
        if not len(block):
            return sp.vstack(blocks, format="csr"), np.concatenate(texts)


def sparse_of(values: np.ndarray) -> sp.csr_matrix:
    """`csr_matrix(values)`, but several times as quick, since it lists no coordinates."""
    places = np.flatnonzero(values != 0)
    indptr = np.searchsorted(places, np.arange(len(values) + 1) * values.shape[1])
    return sp.csr_matrix((values.ravel()[places], places % values.shape[1], indptr), values.shape)


def _lines(path: Path, layout: TableLayout) -> Iterator[str]:
    """The rows of data, with empty last fields only where text may be missing."""
    separator, width = layout.separator, len(layout.header)
    ends_in_text = width - 1 in layout.text
    with delimited.open_text(path) as file:
        for line in islice(file, layout.first_line, None):
            if not delimited.is_blank(line):
                line = line.rstrip(f"{separator}\r\n")
                if ends_in_text:
                    unquoted = "".join(line.split('"')[::2])
                    line += separator * (width - 1 - unquoted.count(separator))
                yield f"{line}\n"


def _numbers(path: Path, layout: TableLayout) -> Iterator[tuple[int, list[str], list[int]]]:
    """Each row of data, after its line and before the positions that must hold numbers."""
    numeric = sorted(set(range(len(layout.header))) - set(layout.text))
    for line, row in delimited.rows(path, layout.separator):
        if line > layout.first_line:
            yield line, row + [""] * (len(layout.header) - len(row)), numeric


def _first_fault(path: Path, layout: TableLayout, mark: str) -> tuple[int, str] | None:
    """The line of the first field that is no number with this decimal mark, and what is wrong."""
    other_mark = mark.translate(_SWAP_MARKS)
    for line, row, numeric in _numbers(path, layout):
        name = repr(row[layout.names]) if layout.names is not None else f"on line {line}"
        if len(row) > len(layout.header):
            return line, f"more fields in row {name} than in its header"
        for i in (i for i in numeric if row[i] != "0"):
            is_number = NUMBER.fullmatch(row[i]) and other_mark not in row[i]
            if not is_number or not math.isfinite(np.float32(row[i].replace(",", "."))):
                return line, (
                    f"{row[i]!r} in row {name}, column {layout.header[i]!r}, "
                    f"where a number such as 1{mark}5 belongs"
                )
    return None


def _refuse_if_grouped(path: Path, layout: TableLayout) -> None:
    """Refuse a table whose marks could all separate thousands. 0.123 or 1.5 rules that out."""
    fields = (row[i] for _, row, numeric in _numbers(path, layout) for i in numeric)
    marked = (field for field in fields if not field.isdigit())
    number = next(marked, "")
    if _GROUPED.fullmatch(number) and all(map(_GROUPED.fullmatch, marked)):
        raise ValueError(
            f"In {path}, {number} could have decimals or a thousands separator. "
            "Save the file with commas between fields, decimal points and no thousands separator."
        )
