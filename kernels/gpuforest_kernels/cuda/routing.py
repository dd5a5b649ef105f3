"""Send rows down trees on the device."""

import numpy as np

from gpuforest_kernels.cuda.device import BLOCK, Device
from gpuforest_kernels.cuda.integers import bits_below, count_bits, u32, u64
from gpuforest_kernels.cuda.jit import cuda, device_function, kernel
from gpuforest_kernels.cuda.warps import thread_number
from gpuforest_kernels.rules.matrices import is_dense, value_at
from gpuforest_kernels.rules.primitives import as_float32, i64, quotient
from gpuforest_kernels.rules.routing import (
    child_is_leaf,
    feature_of,
    goes_left,
    route_binned,
    splits_before_child,
)
from gpuforest_kernels.tables import Array, Binned, Matrix, Trees

ROUTE_COST = 1000  # of a row in a very deep tree, as `Processor.for_each` counts it
_MAX_WORDS = 2048  # of the bitmaps in a block's shared memory
_MIN_TREES = 4  # that repay a row's bitmap
_N_ROUTES_PER_BLOCK = 4 * BLOCK  # a route is one row through one tree


def route(device: Device, matrix: Matrix, trees: Trees, leaves: Array) -> None:
    """Fill in what `Backend.apply` returns, with all of it on the device."""
    (n_rows, n_trees), n_words = leaves.shape, -(-matrix.n_features // 32)
    if not is_dense(matrix) and n_words <= _MAX_WORDS and n_trees >= _MIN_TREES:
        step = min(_MAX_WORDS // n_words, -(-_N_ROUTES_PER_BLOCK // n_trees))
        device.launch(find_leaves_by_bitmap, -(-n_rows // step), BLOCK, matrix, trees, step, leaves)
    else:
        device.for_each(find_leaves, leaves.size, matrix, trees, leaves)


@device_function
def _step(trees: Trees, root: int, split: int, value: float) -> tuple[int, bool]:
    """The split that comes next and False, or else the leaf, counted from the root, and True."""
    right = i64(not goes_left(trees, split, value))
    if child_is_leaf(trees, split, right):
        return u64(2 * i64(split - root) + 1 + right), True
    return u64(root + u32(splits_before_child(trees, split, right))), False


@device_function
def _root_of(trees: Trees, tree: int) -> tuple[int, int, bool]:
    """A tree's first split, and what `_step` would return on the way to its root."""
    root = u64(trees.split_start[u32(tree)])
    is_leaf = u64(trees.split_start[u32(tree + 1)]) == root
    return root, u64(0) if is_leaf else root, is_leaf


@kernel
def find_leaves(matrix: Matrix, trees: Trees, leaves: Array) -> None:
    """A thread owns one row in one tree. Neighbours share the row, which so stays in cache."""
    row = quotient(thread_number(), leaves.shape[1])
    tree = thread_number() - row * leaves.shape[1]
    if row >= len(leaves):
        return
    root, at, arrived = _root_of(trees, tree)
    while not arrived:
        value = value_at(matrix, row, i64(feature_of(trees, at)))
        at, arrived = _step(trees, root, at, value)
    leaves[row, tree] = at


@kernel
def find_leaves_by_bitmap(matrix: Matrix, trees: Trees, step: int, leaves: Array) -> None:
    """A block owns `step` sparse rows, and marks their features so that no tree has to search."""
    marks = cuda.shared.array(_MAX_WORDS, np.uint32)
    starts = cuda.shared.array(_MAX_WORDS, np.uint16)
    first_row, thread = i64(cuda.blockIdx.x) * step, u32(cuda.threadIdx.x)
    n_rows, n_trees = min(step, len(leaves) - first_row), leaves.shape[1]
    n_words = (matrix.n_features + 31) >> 5
    for word in range(thread, n_rows * n_words, BLOCK):
        marks[u32(word)] = 0
    cuda.syncthreads()  # threads mark words that others have cleared
    for row in range(n_rows):
        features = matrix.indices[
            matrix.indptr[first_row + row] : matrix.indptr[first_row + row + 1]
        ]
        entry = thread
        while entry < len(features):
            feature = u32(features[entry])
            word = u32(row * n_words + (feature >> 5))
            cuda.atomic.or_(marks, word, u32(1 << (feature & 31)))
            if entry == 0 or u32(features[u32(entry - 1)]) >> 5 != feature >> 5:
                starts[word] = entry  # the first of the row's entries in this word
            entry = u32(entry + BLOCK)
    cuda.syncthreads()  # and read words that others have marked

    for route in range(thread, n_rows * n_trees, BLOCK):
        row = quotient(route, n_trees)
        tree, first = route - row * n_trees, u64(matrix.indptr[first_row + row])
        root, at, arrived = _root_of(trees, tree)
        while not arrived:
            feature = u32(feature_of(trees, at))
            word, value = u32(row * n_words + (feature >> 5)), as_float32(0.0)
            if marks[word] & u32(1 << (feature & 31)):
                earlier = count_bits(marks[word] & bits_below(feature & 31))
                value = matrix.data[first + u32(starts[word] + earlier)]
            at, arrived = _step(trees, root, at, value)
        leaves[first_row + row, tree] = at


@kernel
def find_binned_leaves(binned: Binned, trees: Trees, first: int, leaves: Array) -> None:
    """A thread owns one row of the binned matrix in one tree. `leaves` starts at tree `first`."""
    tree = quotient(thread_number(), leaves.shape[1])
    if tree < len(leaves):
        row = thread_number() - tree * leaves.shape[1]
        leaves[tree, row] = route_binned(binned, trees, first + tree, row)
