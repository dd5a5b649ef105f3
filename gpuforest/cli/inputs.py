"""From the paths on a command line to AnnData objects and arguments for training."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuforest.io.errors import naming_source
from gpuforest.io.lists import fields_in, read_labels, read_mapping, read_names
from gpuforest.io.reading import read_cells

if TYPE_CHECKING:
    from anndata import AnnData


def read_references(
    paths: Sequence[Path],
    labels: Sequence[str],
    label_column: str | None,
    batch_key: str | None = None,
    **reading: Any,
) -> tuple[list["AnnData"], list[str]]:
    """Each reference, and its column of labels. `labels` are columns or files: one, or one each."""
    if len(labels) not in (1, len(paths)):
        raise click.UsageError(f"Give --labels once, or once for each of {len(paths)} references.")
    reading["annotations"] = [*labels, batch_key] if batch_key else labels
    pairs = [
        _read_reference(path, labels[number % len(labels)], label_column, reading)
        for number, path in enumerate(paths)
    ]
    return [adata for adata, _ in pairs], [column for _, column in pairs]


def _read_reference(
    path: Path, labels: str, label_column: str | None, reading: dict[str, Any]
) -> tuple["AnnData", str]:
    file = Path(labels)
    if not file.is_file():
        if file.suffix.lower() in (".csv", ".tsv", ".txt", ".gz"):
            raise click.ClickException(f"The label file {file} does not exist.")
        return read_cells(path, **reading), labels
    with naming_source(file):
        adata = read_cells(path, cells=fields_in(file), **reading)
        adata.obs[file.name] = read_labels(file, adata.obs_names, label_column).to_numpy()
    return adata, file.name


def read_hierarchy(choice: str) -> Any:
    """The `hierarchy` argument of `train` for a value of --hierarchy."""
    if choice in ("learn", "none"):
        return choice == "learn"
    if not Path(choice).is_file():
        raise click.ClickException(f"--hierarchy takes learn, none or a file, not {choice!r}.")
    try:
        tree = json.loads(Path(choice).read_bytes(), object_pairs_hook=_each_once)
    except ValueError as error:
        raise click.ClickException(f"The hierarchy {choice} is not valid JSON: {error}") from error
    if not isinstance(tree, dict):
        raise click.ClickException(f'The hierarchy {choice} must be like {{"T": ["CD4", "CD8"]}}.')
    return tree


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a group that stands twice, of which `json` would silently keep the last."""
    if twice := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
        raise ValueError(f"it has the group {twice[0]!r} twice.")
    return dict(pairs)


def read_renaming(path: Path) -> dict[str, str]:
    with naming_source(path):
        return read_mapping(path)


def read_genes(path: Path, references: Sequence["AnnData"], gene_symbols: str | None) -> list[str]:
    """The names in a list of some of the references' genes."""
    known = [name for adata in references for name in adata.var.get(gene_symbols, adata.var_names)]
    return read_names(path, known)
