"""Sphinx's settings. `sphinx-build -W docs build/manual` builds the manual, with no network."""

import re
from typing import Any

import gpuforest

project, release = "gpuforest", gpuforest.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

html_theme, html_title, html_show_copyright = "furo", "gpuforest", False
myst_heading_anchors = 3
highlight_language = "none"  # of indented blocks, which are commands
default_role = "literal"  # so that `name` in a docstring is code, as in Markdown

autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "BaseException"}
napoleon_use_ivar, napoleon_use_rtype = True, False
templates_path = exclude_patterns = ["templates"]


def add_navigation(app: Any, page: str, source: list[str]) -> None:
    """Build the side bar from the tables of index.md, which so stays plain Markdown."""
    if page != "index":
        return
    for caption, section in re.findall(r"^## (.+)\n((?:.*\n)*?)(?=^## |\Z)", source[0], re.M):
        entries = [f"{title} <{to}>" for title, to in re.findall(r"\[(.+?)\]\((.+?)\)", section)]
        source[0] += "\n".join(
            ["", "```{toctree}", ":hidden:", f":caption: {caption}", *entries, "```"]
        )


def skip_scikit_learns(app: Any, kind: str, name: str, member: Any, *_: Any) -> bool | None:
    """Methods that estimators only inherit are described in scikit-learn's own manual."""
    return (getattr(member, "__module__", None) or "").startswith("sklearn") or None


def setup(app: Any) -> None:
    app.connect("source-read", add_navigation)
    app.connect("autodoc-skip-member", skip_scikit_learns)
