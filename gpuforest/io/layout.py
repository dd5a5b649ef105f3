"""Where an expression table has its header, its names and its columns of text."""

import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gpuforest.io import delimited
from gpuforest.io.delimited import MISSING, NUMBER

# What featureCounts, BioMart, HTSeq, STAR, Seurat and scanpy call the numbers that describe genes
# and cells. Each run of punctuation in a name is read as one underscore.
_ANNOTATION = re.compile(
    r"(gene_?|transcript_?|eff(ective)?_?|exon(ic)?_?)?(length|width|start|end)(_bp|_position)?"
    r"|chr|chrom|chromosome(_name)?|seqnames|strand|gc_content|(entrez|ncbi|hgnc)\D*|gene_?ids?|id"
    r"|(gene|exon|tx)_?len|n_?exons|eg_?id|tax_?id|(base_?)?mean|cell_?(id|index)"
    r"|no_feature|ambiguous|too_low_aqual|not_aligned|alignment_not_unique"
    r"|n_(unmapped|multimapping|nofeature|ambiguous)"
    r"|n(count|feature)_\w+|n_?(umis?|genes?|counts|cells)(_by_counts)?|(percent|pct|log1p)_[a-z]\w*"
    r"|(total|mean)_counts\w*|\w+_score|\w+_res_\d\w*|(umap|tsne)_?\d"
    r"|(seurat_|assigned_)?clusters?|(leiden|louvain)(_\D\w*)?|(orig_)?ident|batch|donor|sample|age"
)
# These could be part of a cell's name, but not of a gene's: PC_1, sizeFactor, total_reads.
_ABOUT_CELLS = re.compile(
    r"(^|_)(counts?|reads|umis?|size|libsize|detected|ratio|fraction|percent|scores?|doublets?|mito"
    r"|ribo|clusters?|leiden|louvain|type|batch|patient|donor|tumou?r|malignant|(pseudo)?time|area"
    r"|volume|fov|centroid)(_|$)|^(pc|harmony)_\d+$"
)
_HEAD_ROWS, _HEAD_FIELDS = 100, 100_000  # whichever is less, and at least a few rows


class Layout(NamedTuple):
    separator: str
    header: list[str]  # a name for every field of a row
    first_line: int  # how many lines come before the first row of data
    names: int | None  # the position of the rows' names
    text: list[int]  # the positions that do not belong to the matrix, that of the names included


def is_annotation(name: str) -> bool:
    return bool(_ANNOTATION.fullmatch(re.sub(r"[\W_]+", "_", name.lower()).strip("_")))


def describes_cells(name: str) -> bool:
    """Of a name that stands among those of genes."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(_ABOUT_CELLS.search(words.lower()))


def layout_of(path: Path, expected: Collection[str], annotations: Collection[str]) -> Layout:
    """`expected` are names of genes or cells, and `annotations` those of columns that are not."""
    separator = delimited.separator_of(path, NUMBER.fullmatch)
    first_line, header, data = _head(path, separator)
    columns = [[row[i] for row in data if i < len(row)] for i in range(len(header))]
    words = [i for i, fields in enumerate(columns) if _are_words(fields)]
    text = {*words, *(i for i, name in enumerate(header) if name in annotations)}
    text |= {i for i, name in enumerate(header) if name not in expected and is_annotation(name)}

    names: int | None = 0
    if 0 not in text and _are_values(header[0], columns[0], expected, bool(words)):
        names = next((i for i in words if len(set(columns[i])) > 0.9 * len(data)), None)
    if names is not None:
        text.add(names)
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
    return Layout(separator, header, first_line, names, sorted(text))


def _head(path: Path, separator: str) -> tuple[int, list[str], list[list[str]]]:
    """The line that the header ends on, the header, and the first rows of data."""
    rows = delimited.rows(path, separator)
    head = list(islice(rows, 10))
    most = min(_HEAD_ROWS, _HEAD_FIELDS // max(len(row) for _, row in head))
    lines, table = zip(*head, *islice(rows, max(most - len(head), 0)), strict=True)
    width = delimited.usual_width(list(table))
    wide = [i for i, row in enumerate(table) if len(row) >= max(2, width - 1)]
    if width < 3 or len(wide) < 2:
        raise ValueError(
            f"{path} is not an expression table: that has names along its top and its left side, "
            "at least two columns of values, and commas, semicolons or tabs between fields."
        )
    top = wide[0]
    while top + 2 < len(table) and _is_title(table[top], table[top + 1]):
        top += 1
    header = [""] * (width - len(table[top])) + table[top]  # R leaves out the first name
    return lines[top], header, list(table[top + 1 :])


def _is_title(row: list[str], below: list[str]) -> bool:
    """A title can have as many fields as the header. They are phrases, and names come below."""
    are_names = len(set(below)) == len(below) and not any(map(NUMBER.fullmatch, below[1:]))
    return are_names and sum(" " in field for field in row) > sum(" " in field for field in below)


def _are_words(fields: list[str]) -> bool:
    known = [field for field in fields if field not in MISSING]
    return 2 * sum(field == "0" or bool(NUMBER.fullmatch(field)) for field in known) < len(known)


def _are_values(title: str, fields: list[str], expected: Collection[str], has_text: bool) -> bool:
    """Whether a first column of numbers belongs to the matrix, as in tables for GENIE3."""
    if not title or not all(map(NUMBER.fullmatch, fields)):
        return False
    if title in expected or fields.count("0") > 1 or not "".join(fields).isdigit():
        return True
    return has_text and len({int(field) - i for i, field in enumerate(fields)}) > 1
