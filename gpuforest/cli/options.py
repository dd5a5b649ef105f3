"""Options that several commands share. Their names are those of the Python functions."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from gpuforest.files import check_writable

Decorator = Callable[[Any], Any]

INPUT = click.Path(exists=True, path_type=Path)
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
SCALES = click.Choice(["counts", "log1p", "log2", "log10", "sqrt"], case_sensitive=False)


def together(*options: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def output(description: str) -> Decorator:
    return together(
        click.option("-o", "--output", type=OUTPUT, required=True, help=description),
        click.option("--force", is_flag=True, help="Replace output files that exist."),
    )


naming = together(
    click.option("--gene-symbols", metavar="COLUMN", help="Take gene names from this var column."),
    click.option(
        "--genes-in",
        type=click.Choice(["rows", "columns"]),
        help="For tables, where the names cannot show it.",
    ),
    click.option("--genome", help="For a 10x .h5 file with several genomes."),
)

source = together(
    click.option("--layer", help="Use this layer.  [default: X, if it is usable]"),
    click.option("--use-raw/--no-use-raw", default=None, help="Use raw, or never use it."),
)

matrix = together(
    source,
    click.option("--scale", type=SCALES, help="The scale, where the values cannot show it."),
    naming,
)

computing = together(
    click.option(
        "--backend",
        type=click.Choice(["auto", "cuda", "cpu", "cupy", "numpy"]),
        default="auto",
        show_default=True,
        help="Where to compute.",
    ),
    click.option(
        "--jobs", "n_jobs", default=-1, help="Threads, or -1 for all cores.  [default: all cores]"
    ),
    click.option(
        "--seed",
        "random_state",
        type=click.IntRange(0, 2**32 - 1),
        default=0,
        metavar="INTEGER",
        help="The same seed gives the same result.  [default: 0]",
    ),
)

# For the commands that may run for hours, whose progress belongs in a log too.
quiet = click.option(
    "--quiet",
    "verbose",
    is_flag=True,
    callback=lambda context, option, is_quiet: 0 if is_quiet else 2,
    help="Show no progress.",
)


def _use_cluster(context: click.Context, _: click.Parameter, address: str | None) -> None:
    if address is not None and not context.resilient_parsing:
        from gpuforest.distributed import growing_on

        context.with_resource(growing_on(address))


scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    callback=_use_cluster,
    expose_value=False,
    help="Grow the trees on the workers of this Dask scheduler.",
)


def take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove some options, to be passed on as keywords."""
    return {name: options.pop(name) for name in names}


def check_outputs(
    paths: Iterable[Path | None], force: bool, inputs: Iterable[Path | str | None] = ()
) -> None:
    """Refuse whatever would stop a result from being written, before any time is spent on it."""
    chosen = [path for path in paths if path is not None]
    if len({path.resolve() for path in chosen}) < len(chosen):
        raise click.ClickException("Each output needs a file of its own.")
    read = {Path(path).resolve() for path in inputs if path is not None}
    for path in chosen:
        check_writable(path)
        if path.exists() and path.resolve() in read:
            raise click.ClickException(f"{path} is an input, and would be lost. Write elsewhere.")
        if path.exists() and not force:
            raise click.ClickException(f"{path} exists. Pass --force to replace it.")


def check_suffix(path: Path, *suffixes: str) -> None:
    """Refuse a path that ends in none of `suffixes`, unless it names a table, gzipped or not."""
    name = path.name.lower()
    if not name.endswith((*suffixes, ".csv", ".tsv", ".csv.gz", ".tsv.gz")):
        raise click.ClickException(f"{path} must end in {', '.join([*suffixes, '.csv'])} or .tsv.")
