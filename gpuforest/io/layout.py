"""Where an expression table has its header, its names and its columns of text."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from gpuforest.io import delimited
from gpuforest.io.delimited import MISSING, NUMBER

_MAX_HEAD_ROWS, _MAX_HEAD_FIELDS = 200, 200_000  # whichever is less
_TITLE = re.compile(r"\S \S|^#")  # a phrase or a comment


class TableLayout(NamedTuple):
    separator: str
    header: list[str]  # a name for every field of a row
    first_line: int  # how many lines come before the first row of data
    names: int | None  # the position of the rows' names
    text: list[int]  # the positions that do not belong to the matrix, that of the names included


def layout_of(
    path: Path,
    expected: Collection[str],
    annotations_in: Callable[[list[str], list[str]], Collection[str]],
) -> TableLayout:
    """Work out a table's layout from its first rows.

    `expected` are names of genes or cells. `annotations_in(top, side)` gives those names along the
    top that are neither.
    """
    separator = delimited.separator_of(path, NUMBER.fullmatch)
    first_line, header, data = _head(path, separator)
    columns = [[row[i] for row in data if i < len(row)] for i in range(len(header))]
    words = [i for i, fields in enumerate(columns) if _are_words(fields)]
    others = annotations_in(header, [field for i in {0, *words} for field in columns[i]])
    text = {*words, *(i for i, name in enumerate(header) if name in others)}

    names: int | None = 0
    if 0 not in text and _are_values(header[0], columns[0], expected, bool(words)):
        names = next((i for i in words if are_distinct(columns[i])), None)
    text |= set() if names is None else {names}
    top = [name for i, name in enumerate(header) if i not in text]
    if not top:
        raise ValueError(f"{path} has no column of numbers.")
    could_be_data = header[names or 0] and all(map(NUMBER.fullmatch, top))
    if could_be_data and (
        header[names or 0] in expected or len(set(top)) < len(top) or not "".join(top).isdigit()
    ):
        raise ValueError(f"{path} has no header. Add a first row that names its columns.")
    if "" in header[1:]:
        raise ValueError(f"{path} has no name for column {header.index('', 1) + 1} in its header.")
    return TableLayout(separator, header, first_line, names, sorted(text))


def are_distinct(fields: Collection[str]) -> bool:
    """Whether fields can be names, of which a few may stand twice."""
    return len(set(fields)) >= 0.9 * len(fields)


def _head(path: Path, separator: str) -> tuple[int, list[str], list[list[str]]]:
    """The line that the header ends on, the header, and the first rows of data."""
    lines: list[int] = []
    table: list[list[str]] = []
    n_fields = 0
    for line, row in delimited.rows(path, separator):
        if len(table) == 1 and table[0][0].startswith("#") and row[0].startswith("#"):
            lines, table = [], []  # only the last comment could be the header
        lines.append(line)
        table.append(row)
        n_fields += min(len(row), 20_000)
        if len(table) == _MAX_HEAD_ROWS or n_fields > _MAX_HEAD_FIELDS:
            break
    width = delimited.usual_width([row for row in table if 3 * len(row) > max(map(len, table))])
    wide = [i for i, row in enumerate(table) if len(row) >= max(2, width - 1)]
    if width < 3 or len(wide) < 2:
        raise ValueError(
            f"{path} is not an expression table: that has names along its top and its left side, "
            "at least two columns of values, and commas, semicolons or tabs between fields."
        )
    while len(wide) > 2 and _is_title(table[wide[0]], table[wide[1]]):
        del wide[0]
    header = [""] * (width - len(table[wide[0]])) + table[wide[0]]  # R leaves out the first name
    return lines[wide[0]], header, table[wide[0] + 1 :]


def _is_title(row: list[str], below: list[str]) -> bool:
    """Whether a row that is as wide as the header is a title: phrases, with names below."""
    are_names = len(set(below)) == len(below) and not any(map(NUMBER.fullmatch, below[1:]))
    own, theirs = (sum(bool(_TITLE.search(field)) for field in fields) for fields in (row, below))
    return are_names and (own > theirs or row[0].startswith("#"))


def _are_words(fields: list[str]) -> bool:
    known = [field for field in fields if field not in MISSING]
    return 2 * sum(field == "0" or bool(NUMBER.fullmatch(field)) for field in known) < len(known)


def _are_values(title: str, fields: list[str], expected: Collection[str], has_text: bool) -> bool:
    """Whether a first column of numbers belongs to the matrix, as in tables for GENIE3."""
    if not title or not all(map(NUMBER.fullmatch, fields)):
        return False
    if title in expected or not are_distinct(fields) or not "".join(fields).isdigit():
        return True
    return has_text and len({int(field) - i for i, field in enumerate(fields)}) > 1
