"""Small files beside a matrix: labels by cell, lists of genes, and names that stand for others."""

from pathlib import Path

import pandas as pd

from gpuforest.io import delimited
from gpuforest.io.delimited import MISSING
from gpuforest.io.errors import explained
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
        return _labels_in_order(path, [row[0] for row in rows[rows[0][0] == column :]], cells)
    if not named:
        raise ValueError(
            f"{path} names none of the cells. It has {examples(row[0] for row in rows)}, "
            f"and the cells are called {examples(cells)}."
        )

    above = rows[: rows.index(named[0])]
    width = delimited.usual_width([row for row in rows[len(above) :] if len(row) > 1] or named)
    width = max([width, *map(len, above[-1:])])  # the last columns may be empty in most rows
    if too_long := [row for row in named if len(row) > width]:
        raise ValueError(f"{path} has too many fields in {too_long[0]}. Put labels in quotes.")
    table = pd.DataFrame([row + [""] * (width - len(row)) for row in named])
    key = table.isin(names).sum().idxmax()
    chosen = _label_column(path, above, table, key, column)
    pairs = table.loc[table[key].isin(names), [key, chosen]].drop_duplicates()
    if (twice := pairs[key].duplicated()).any():
        raise ValueError(f"{path} gives two labels to {pairs[key][twice].iloc[0]!r}.")
    labels = pairs.set_index(key)[chosen]
    return labels.mask(labels.isin(MISSING)).reindex(cells)


def _labels_in_order(path: Path, listed: list[str], cells: pd.Index) -> pd.Series:
    has_header = len(listed) == len(cells) + 1 and listed[0] not in listed[1:]
    if len(listed) - has_header != len(cells):
        raise ValueError(
            f"{path} has one column of {len(listed):,} lines, for {len(cells):,} cells. "
            "Give each cell's name and its label, in two columns."
        )
    return pd.Series(listed[has_header:], cells).mask(lambda labels: labels.isin(MISSING))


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
    with explained(path):
        return {field for table in tables for _, row in table for field in row}


def _small_table(path: Path) -> list[list[str]]:
    separator = delimited.separator_of(path, lambda field: False, _NOT_SPACES)
    return [row for _, row in delimited.rows(path, separator)]


def first_column(path: Path) -> list[str]:
    """The names in a list of genes. A header or a title is one more name, and matches nothing."""
    return [row[0] for row in _small_table(path) if row[0]]


def read_mapping(path: Path) -> dict[str, str]:
    """From the first of two columns to the second. A header is one more pair."""
    table = _small_table(path)
    if delimited.usual_width(table) != 2:
        raise ValueError(f"{path} must have two columns: a name, and the name that replaces it.")
    return {row[0]: row[1] for row in table if len(row) == 2}


def read_names(path: Path, genes: pd.Index) -> list[str]:
    """A file's first column. If no gene is there, as after R's row numbers, wherever genes are."""
    first, genes = plain_names(first_column(path)), plain_names(genes)
    others = plain_names(fields_in(path)).intersection(genes).difference(first)
    if others.empty:
        return list(first)
    if not first.isin(genes).any():
        return list(others)
    raise ValueError(
        f"{path} names genes outside its first column, such as {examples(others)}. "
        "Give one name a line."
    )
