"""Small files beside a matrix: labels by cell, lists of genes, and names that stand for others."""

import csv
import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from gpuforest.io import delimited
from gpuforest.io.delimited import MISSING
from gpuforest.io.errors import naming_source
from gpuforest.io.names import examples, plain_names

_NOT_SPACES = delimited.SEPARATORS.strip(" ")


def read_labels(path: Path, cells: pd.Index, column: str | None = None) -> pd.Series:
    """The label of each of `cells`, matched by name; missing where the file has none.

    `column` is needed when the file has more than names and labels. A file of labels alone is
    taken in order, and must have one for each cell.
    """
    names = set(cells)
    separator = delimited.separator_of(path, names.__contains__)
    rows = [row for _, row in delimited.rows(path, separator)]
    named = [row for row in rows if not names.isdisjoint(row)]
    if not named and delimited.usual_width(rows) == 1:
        return _labels_in_order(path, separator, cells, column)
    if not named:
        raise ValueError(
            f"{path} names none of the cells. It has {examples(row[0] for row in rows)}, "
            f"and the cells are called {examples(cells)}."
        )

    above = rows[: rows.index(named[0])]
    width = delimited.usual_width([row for row in rows[len(above) :] if len(row) > 1] or named)
    width = max([width, *map(len, above[-1:])])  # the last columns may be empty in most rows
    for row in rows[len(above) :]:
        is_named = not names.isdisjoint(row)
        if len(row) > width and is_named:
            raise ValueError(f"{path} has too many fields in {row}. Put labels in quotes.")
        if not is_named and len(row) == 1 and re.split("[\t,;]", row[0])[0] in names:
            raise ValueError(f"{path} has another separator in the line {row[0]!r}.")
    table = pd.DataFrame([row + [""] * (width - len(row)) for row in named])
    key = table.isin(names).sum().idxmax()
    chosen = _label_column(path, above, table, key, column)
    pairs = table.loc[table[key].isin(names), [key, chosen]].drop_duplicates()
    if (twice := pairs[key].duplicated()).any():
        raise ValueError(f"{path} gives two labels to {pairs[key][twice].iloc[0]!r}.")
    labels = pairs.set_index(key)[chosen]
    return labels.mask(labels.isin(MISSING)).reindex(cells)


def _labels_in_order(path: Path, separator: str, cells: pd.Index, title: str | None) -> pd.Series:
    """Read a label a line. An empty line is a cell without one, unless all have one anyway."""
    with delimited.open_text(path) as file:
        lines = [
            separator.join(row).strip(delimited.SEPARATORS)
            for row in csv.reader(file, delimiter=separator)
        ]
    first, *rest = given = [line for line in lines if line]
    is_alone = first not in rest  # which among labels that repeat marks a header
    has_header = first == title or (
        is_alone and (2 * len(set(rest)) <= len(rest) or len(rest) == len(cells))
    )
    for listed in given[has_header:], lines[lines.index(first) + 1 if has_header else 0 :]:
        if len(listed) >= len(cells) and not any(listed[len(cells) :]):
            return pd.Series(listed[: len(cells)], cells).mask(lambda labels: labels.isin(MISSING))
    raise ValueError(
        f"{path} has one column of {len(given) - has_header:,} lines"
        f"{f' under the header {first!r}' * has_header}, for {len(cells):,} cells. "
        "Give each cell's name and its label, in two columns."
    )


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


def fields_in(path: Path) -> set[str]:
    """Every field of a file, whatever separates them. The names that it lists are among these."""
    tables = (delimited.rows(path, separator) for separator in delimited.SEPARATORS)
    with naming_source(path):
        return {field for table in tables for _, row in table for field in row}


def _small_table(path: Path) -> list[list[str]]:
    with naming_source(path):
        separator = delimited.separator_of(path, lambda field: False, _NOT_SPACES)
        return [row for _, row in delimited.rows(path, separator)]


def read_names(path: Path, genes: Collection[str]) -> list[str]:
    """A list's first column. If no gene is there, as after R's row numbers, wherever genes are.

    A header or a title is one more name, and matches nothing.
    """
    first, known = plain_names(row[0] for row in _small_table(path) if row[0]), plain_names(genes)
    others = plain_names(fields_in(path)).intersection(known).difference(first)
    if len(others) and first.isin(known).any():
        raise ValueError(
            f"{path} names genes outside its first column, such as {examples(others)}. "
            "Give one name a line."
        )
    return list(first if others.empty else others)


def read_matches(path: Path) -> pd.DataFrame | dict[str, str]:
    """The table of a model's `matches`, as `write_table` left it, or else any mapping."""
    header, *rows = _small_table(path) or [[]]
    if header[:3] != ["label", "name", "relation"]:
        return read_mapping(path)
    table = pd.DataFrame([[*row, ""][:2] for row in rows], columns=header[:2], dtype=object)
    return table.replace(r"^'(?=[=+\-@])", "", regex=True).where(table != "")


def read_mapping(path: Path) -> dict[str, str]:
    """A mapping from the first of two columns to the second. A header is one more pair."""
    mapping: dict[str, str] = {}
    for row in _small_table(path):
        if not mapping and (len(row) == 1 or row[0].startswith("#")):  # a title
            continue
        if len(row) != 2 or mapping.setdefault(*row) != row[1]:
            raise ValueError(
                f"{path} must have two columns: a name, and the one name that replaces it. It has "
                f"the line {row}. Put a name with a comma in quotes."
            )
    if not mapping:
        raise ValueError(f"{path} must have two columns: a name, and the name that replaces it.")
    return mapping
