"""The descriptions of parameters that many public calls share, each written once.

A line of a docstring that holds only names in braces, such as ``{layer} {use_raw}``, is replaced
by the entries of those parameters when `shared_parameters` decorates the function or class.
`{...}` stands for every parameter of the signature that has no entry of its own. A figure,
whose last parameter is `{ax}`, also gets its section "Returns".
"""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

Documented = TypeVar("Documented")

PARAMETERS = {
    "layer": 'The layer to read in place of `X`, or "X" to read nothing else.',
    "use_raw": """Whether to read `.raw`. By default `X` is read, and `.raw` or else a layer of
        counts only if the values of `X` cannot be turned back into counts.""",
    "gene_symbols": "A column of `var` to take gene names from, in place of `var_names`.",
    "scale": """What the values are: "counts" (also for CPM and TPM), "log1p", "log2", "log10" or
        "sqrt". By default the values themselves show it.""",
    "backend": """Where trees are grown and used: "cuda", "cpu", "cupy", "numpy", or "auto" for
        the fastest. The result is the same on each.""",
    "n_jobs": """The number of CPU threads. As in scikit-learn, -1 is all cores, -2 is all but one,
        and None is 1. The result does not depend on it.""",
    "client": """A Dask client or the address of a scheduler, whose workers then share the work. The
        result is the same.""",
    "random_state": "The seed of all random choices, or None for another result each time.",
    "key": "The prefix of the annotation, which was `key_added` in `annotate`.",
    "ax": "The matplotlib axes to draw on. By default, those of a new figure of a fitting size.",
    "verbose": "Progress bars: never at 0, on a terminal or in a notebook at 1, always from 2.",
}

_RETURNS_AXES = "\nReturns\n-------\nAxes\n    The axes that were drawn on.\n"
_PLACEHOLDERS = re.compile(r"^(?:\{\w+\} ?)+$", re.MULTILINE)


def shared_parameters(**more: str) -> Callable[[Documented], Documented]:
    """A decorator that fills in a docstring, from `PARAMETERS` and the descriptions in `more`."""
    descriptions = PARAMETERS | more

    def entries(line: re.Match[str]) -> str:
        return "\n".join(
            "\n    ".join([name, *inspect.cleandoc(descriptions[name]).splitlines()])
            for name in re.findall(r"\w+", line.group())
        )

    def decorate(documented: Documented) -> Documented:
        if documented.__doc__:  # None under python -OO
            text = inspect.cleandoc(documented.__doc__)
            if "{...}" in text:
                text = text.replace("{...}", _undescribed(documented, text))
            text = text.replace("{ax}\n", "{ax}\n" + _RETURNS_AXES)
            documented.__doc__ = _PLACEHOLDERS.sub(entries, text)
        return documented

    return decorate


def _undescribed(call: Any, docstring: str) -> str:
    """A placeholder for each parameter that has no line of its own in the docstring."""
    names, lines = inspect.signature(call).parameters, docstring.splitlines()
    return " ".join(f"{{{name}}}" for name in names if name not in lines)
