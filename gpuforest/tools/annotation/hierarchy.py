"""A tree over cell types, learned from their profiles or given by the user."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Any, Self

import numpy as np
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.spatial.distance import pdist

from gpuforest.data.labels import UNASSIGNED
from gpuforest.model.archive import require
from gpuforest.tools.annotation.records import Record

ROOT = UNASSIGNED  # a cell that stops at a node takes that node's name as its label
MAX_WIDTH_RATIO = 0.6  # a learned group is at most this wide, as a share of its parent's width
MIN_GROUP_PROBABILITY = 0.8  # that the types of a group must have together, for it to be a label
MAX_NAME_LENGTH = 40  # of a pair of types, for it to name their group


@dataclass(frozen=True)
class Hierarchy(Record, tag="Hierarchy"):
    """`children` maps each group, parents first, to two or more groups or types."""

    children: dict[str, list[str]]

    @classmethod
    def flat(cls, types: Iterable[str]) -> Self:
        return cls({ROOT: list(types)})

    @classmethod
    def learn(cls, types: Sequence[str], centroids: np.ndarray, sizes: np.ndarray) -> Self:
        """Cluster the types by correlation, and keep the clusters that stand out as groups."""
        distances = np.nan_to_num(pdist(centroids, "correlation"), nan=1).clip(0)
        children: dict[str, list[str]] = {}

        def add(top: ClusterNode, is_root: bool = False) -> str:
            """Name a type, or a group after all that are in it."""
            if top.is_leaf():
                return types[top.id]
            below, pending = [], [top]
            while pending:
                node = pending.pop()
                if not node.is_leaf() and node.dist >= MAX_WIDTH_RATIO * top.dist:
                    pending += [node.right, node.left]
                else:
                    below.append(add(node))
            members = [types[n] for n in sorted(top.pre_order(), key=lambda n: (-sizes[n], n))]
            name = ROOT if is_root else group_name(members, {*types, *children})
            children[name] = below
            return name

        add(to_tree(linkage(distances, "average")), is_root=True)
        return cls(dict(reversed(children.items())))

    @classmethod
    def given(cls, tree: Mapping[str, Any], types: Sequence[str]) -> Self:
        """Fit a user's tree to `types`: see `parents_in` for its form.

        Types that it omits hang from the root. Groups left with under two children are dropped.
        A group can be one of the `types` if its members are not, as in a coarser reference.
        """
        parents = parents_in(tree)
        below: dict[str, list[str]] = {ROOT: [name for name in types if name not in parents]}
        for child, parent in parents.items():
            below.setdefault(parent, []).append(child)
        children: dict[str, list[str]] = {}

        def kept(node: str) -> list[str]:
            """The node itself, its only child, or nothing."""
            members = [name for child in below.get(node, []) for name in kept(child)]
            if node in types and members:
                raise ValueError(f"In the hierarchy, {node!r} names both a group and a cell type.")
            if node in types:
                return [node]
            if len(members) < 2:
                return members
            children[node] = members
            return [node]

        top = kept(ROOT)[0]
        children[ROOT] = children.pop(top)
        return cls(dict(reversed(children.items())))

    def with_group(self, name: str, members: list[str]) -> Self:
        """The tree with these types in a new group, within the smallest one that holds them all."""
        around = [g for g in self.children if set(members) <= set(self.types_under[g])][-1]
        tree = {g: [n for n in own if n not in members] for g, own in self.children.items()}
        tree[around].append(name)
        del tree[ROOT]
        return self.given(tree | {name: members}, self.types_under[ROOT])

    @cached_property
    def types_under(self) -> dict[str, list[str]]:
        """The cell types in each group. A type has itself."""
        under: dict[str, list[str]] = {}
        for group, children in reversed(self.children.items()):
            under[group] = [name for child in children for name in under.setdefault(child, [child])]
        return under

    def narrowest(self, types: Sequence[str], proba: np.ndarray, best: np.ndarray) -> np.ndarray:
        """For each cell, the smallest group that holds the type in `best` and is probable enough.

        `proba` has a column for each of `types`. A cell for which no group will do gets the root.
        """
        labels = np.full(len(proba), ROOT, object)
        for group in list(self.children)[1:]:  # parents first, after the root
            is_member = np.isin(types, self.types_under[group])
            (rows,) = np.nonzero(is_member[best])
            labels[rows[proba[rows][:, is_member].sum(axis=1) >= MIN_GROUP_PROBABILITY]] = group
        return labels

    def __str__(self) -> str:
        def lines(group: str, indent: str) -> Iterator[str]:
            for child in self.children.get(group, []):
                yield indent + child
                yield from lines(child, indent + "    ")

        return "\n".join(lines(ROOT, ""))

    def _check(self) -> None:
        seen = {ROOT}
        require(ROOT in self.children, "the hierarchy has no root")
        for group, children in self.children.items():
            require(group in seen, "the hierarchy is not a tree")
            require(isinstance(children, list) and len(children) > 1, "a group lacks children")
            for child in children:
                require(isinstance(child, str) and child not in seen, "the hierarchy is not a tree")
                seen.add(child)


def group_name(members: list[str], taken: set[str]) -> str:
    """A short name that is not `taken`, for types that are listed from the commonest down.

    Two short names make "beta | delta". Else the words that all have make "Pvalb group", or else
    the commonest type makes "CD4+ T cells group". One around that is "wider CD4+ T cells group".
    """
    pair = " | ".join(sorted(members))
    if len(members) == 2 and len(pair) <= MAX_NAME_LENGTH and pair not in taken:
        return pair
    words = [re.split(r"[\s_]+", name) for name in members]
    shared = [word for word in words[0] if all(word in others for others in words)]
    is_telling = any(word.casefold() not in ("", "cell", "cells") for word in shared)
    name = f"{' '.join(shared) if is_telling else members[0]} group"
    choices = chain([name, f"wider {name}"], (f"wider {name} {number}" for number in count(2)))
    return next(choice for choice in choices if choice not in taken)


def parents_in(tree: Mapping[str, Any]) -> dict[str, str]:
    """The parent of each name in a user's tree.

    The tree maps a group's name to its members: a list of names and further such mappings, or one
    such mapping. A member may also be a group that is defined elsewhere in the tree.
    """
    if not isinstance(tree, Mapping):
        raise ValueError("A hierarchy maps each group to its members: {'T': ['CD4 T', 'CD8 T']}.")
    parents: dict[str, str] = {}

    def add(members: Any, parent: str) -> None:
        if isinstance(members, list | tuple | set):
            for member in sorted(members) if isinstance(members, set) else members:
                add(member, parent)
            return
        named = members if isinstance(members, Mapping) else {members: None}
        for name, below in named.items():
            if parent != ROOT and parents.setdefault(str(name), parent) != parent:
                raise ValueError(f"In the hierarchy, {name!r} is in two groups.")
            if str(name) == ROOT:
                raise ValueError(f"In the hierarchy, {ROOT!r} cannot be used as a name.")
            if below is not None:
                add(below, str(name))

    add(tree, ROOT)
    parents |= {str(name): ROOT for name in tree if str(name) not in parents}
    for name in parents:
        path = {name}
        while (name := parents[name]) != ROOT:
            if name in path:
                raise ValueError(f"In the hierarchy, {name!r} is inside itself.")
            path.add(name)
    return parents
