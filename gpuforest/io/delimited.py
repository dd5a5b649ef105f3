"""Text files of fields, as spreadsheets, R and pandas save them. `csv` does the splitting."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

SEPARATORS = "\t,; "  # a tie goes to the earlier
MISSING = ["", "NA", "NaN", "nan", "#N/A"]
NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)?|\d+\.|[.,]\d+)([eE][-+]?\d+)?")
_N_TRIED_LINES, _N_TRIED_CHARACTERS = 200, 2_000  # of each line, to choose the separator


def open_text(path: Path) -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")


def is_blank(line: str) -> bool:
    return not line.strip(f'{SEPARATORS}"\r\n')


def rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, after the number of its last line, and without empty last fields.

    Spreadsheets pad a title, and sometimes every row, with empty fields.
    """
    with open_text(path) as file:
        yield from _split(file, separator)


def _split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        fields = [field.strip() for field in row]
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            yield reader.line_num, fields


def usual_width(table: list[list[str]]) -> int:
    """The commonest number of fields, and in a tie the larger."""
    counts = Counter(map(len, table))
    return max(counts, key=lambda width: (counts[width], width))


def separator_of(path: Path, is_expected: Callable[[str], object], among: str = SEPARATORS) -> str:
    """The separator that sets most expected fields apart, and then splits lines most evenly."""
    with open_text(path) as file:
        head = islice((line for line in file if not is_blank(line)), _N_TRIED_LINES)
        lines = [line[:_N_TRIED_CHARACTERS] for line in head]
    if not lines:
        raise ValueError(f"{path} is empty.")

    def merit(separator: str) -> tuple[int, int]:
        table = [row for line in lines for _, row in _split([line], separator)]
        width = usual_width(table)
        n_even = sum(len(row) == width for row in table) if width > 1 and separator != " " else 0
        return sum(bool(is_expected(field)) for row in table for field in row), n_even

    return max(among, key=merit)
