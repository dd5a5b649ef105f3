"""The arrays that pass between the engine and a backend, with their shapes and types."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

Array = Any  # a NumPy or CuPy array, or Numba's view of one

GINI, ENTROPY, SQUARED_ERROR = range(3)
LEAF = -1  # the `feature` of a leaf
MISSING = 255  # the bin of NaN; the other bins are numbered from 0, in order of value
N_BINS = 256
SPARE_ROWS = 48  # by which a reader of `SortedColumns` may look ahead

# The columns of `Trees.splits`, and the flags in the low bits of the first.
FEATURE, THRESHOLD, NEXT_SPLIT = range(3)
LEFT_IS_LEAF, RIGHT_IS_LEAF, MISSING_LEFT = 1, 2, 4
FLAG_BITS = 3


class Matrix(NamedTuple):
    """Rows as sorted CSR without duplicates. A dense matrix has no `indices`."""

    indptr: Array  # int64 (rows + 1)
    indices: Array  # int32 (stored values), or empty
    data: Array  # float32 (stored values)
    n_features: int


class Bins(NamedTuple):
    """Bin b of feature f holds the values with low[start[f] + b] <= x <= high[start[f] + b]."""

    start: Array  # int64 (features + 1)
    low: Array  # float32
    high: Array  # float32
    default: Array  # uint8 (features): the bin that is not stored, usually that of zero
    categorical: Array  # bool (features): a value is a category's number, and so is its bin


class Binned(NamedTuple):
    """A matrix of bins, feature by feature. Only those other than the default bin are stored.

    Feature f's are stored[start[f] : start[f + 1]], in order of row. Which rows they belong to
    is kept in one of two ways, and `rules.bins.stored_word` reads both.

    * If location[f] >= 0, bit r % 64 of bitmap[location[f], r // 64] is set for each such row r.
      `prefix_count` has the number of set bits before each word, so any bin is one popcount away.
    * A rare feature, whose bitmap would dwarf its values, lists them from rows[~location[f]] on.
    """

    location: Array  # int64 (features)
    bitmap: Array  # uint64 (bitmaps, words)
    prefix_count: Array  # uint32 (bitmaps, words)
    rows: Array  # uint32
    start: Array  # int64 (features + 1)
    stored: Array  # uint8
    bins: Bins


class Sampling(NamedTuple):
    """The *populations* of rows that trees draw from, such as the folds of a cross-validation.

    Population p has the strata stratum_start[p] to stratum_start[p + 1]. From stratum s, which is
    rows[row_start[s] : row_start[s + 1]], a tree draws draw_start[s + 1] - draw_start[s] times.
    Where there are more strata than runs of rows, they go round the runs again. So trees can draw
    from the same groups of rows, each in numbers of its own.
    """

    rows: Array  # int32
    row_start: Array  # int64 (runs + 1)
    draw_start: Array  # int64 (strata + 1)
    stratum_start: Array  # int64 (populations + 1)
    replace: int


class Task(NamedTuple):
    """What the trees of a batch share. Rows are those of the binned matrix.

    They may be in any order, but backends are fastest where they are sorted by class.
    """

    criterion: int
    random_thresholds: int  # try one random threshold a feature, and not all of them
    labels: Array  # int32 (label columns, rows), classes from 0; no columns for regression
    columns: Array  # int32 (classes or outputs): the column of the prediction that each fills
    targets: Array  # float64 (target columns, rows); no columns for classification
    n_outputs: int  # consecutive target columns that a tree fits; 1 for classification
    # A tree's total weight is above 0 and under 2^62. A row of weight 0 counts as not drawn.
    weights: Array  # int64 (weight columns, rows); no columns where rows are plainly counted
    sampling: Sampling
    primes: Array  # int64, each above any number of features: see `rules.random.feature_walk`
    category_words: int  # 64-bit words in a set of categories; 0 without categorical features
    min_split: int
    min_fraction: float  # of the tree's weight, in a leaf
    min_decrease: float  # of impurity, times the node's share of the tree's weight
    return_leaves: int  # whether `grow` is to fill in `Grown.leaves`


class Batch(NamedTuple):
    """What differs between the trees that are grown together, with a row for each tree."""

    seed: Array  # int64
    barred_feature: Array  # int64: one that the tree may not use, or -1
    n_usable: Array  # int64: the size of its random subset of the other features, at least 1
    max_features: Array  # int64, at most `n_usable`
    max_depth: Array  # int64
    min_leaf: Array  # int64
    population: Array  # int64: of `Task.sampling`
    target: Array  # int64: its column of `Task.labels`, or its first of `Task.targets`
    weighting: Array  # int64: its column of `Task.weights`
    weight_unit: Array  # float64: the user's weight that an integer weight of 1 stands for
    min_weight: Array  # float64: of a leaf, in integer weights
    l2: Array  # float64: added to each side's weight in a score, in integer weights

    def rows(self, first: int, stop: int) -> "Batch":
        return Batch(*(column[first:stop] for column in self))


class Trees(NamedTuple):
    """Trees one after another, with their splits, leaves and statistics apart.

    A tree's nodes are numbered in level order, so its k-th split has the children 2k + 1 and
    2k + 2. Its splits and its leaves each stand in that order too, and it has one more leaf than
    splits. So tree t starts at leaf split_start[t] + t, and at node 2 * split_start[t] + t.

            0           node   0  1  2  3  4
          /   \\         split  0  .  1  .  .     NEXT_SPLIT: the splits among the nodes before
         1     2        leaf   .  0  .  1  2     the left child. Here 1 for split 0, and 2 for
              / \\                                split 1. `rules.routing` finds children from it.
             3   4

    A split is three int32: its feature * 8 + flags, the bits of its float32 threshold, and
    NEXT_SPLIT. x <= threshold goes left, and a threshold of NaN marks a categorical split.
    """

    split_start: Array  # int64 (trees + 1)
    splits: Array  # int32 (splits, 3)
    left_categories: Array  # uint64 (splits, category words): bit k is set if category k goes left

    # A leaf of one class is ~column. Any other is its first value, counted from its tree's first.
    leaf_value: Array  # int32 (leaves)
    value_start: Array  # int64 (trees + 1)
    value_column: Array  # int16: ~column marks a leaf's last value. In order of class or output
    value: Array  # float64: a class's share of the weight, or a target's weighted mean

    n_samples: Array  # int32 (leaves): training rows, each as often as it was drawn
    weight: Array  # float64 (leaves), or empty where rows were plainly counted
    impurity: Array  # float64 (nodes), or empty for classes, where it follows from the leaves


class Grown(NamedTuple):
    """Some of a batch's trees."""

    trees: Trees
    # The leaf that each row reaches, drawn or not, as a node counted from the root.
    leaves: Array  # int32 (trees, rows), or no columns unless `Task.return_leaves`


class SortedColumns(NamedTuple):
    """A binned matrix with no missing values, as lists of rows in order of their bins.

    Feature f has two *sides*. Side 2f has its bins above the default one, from the highest down,
    and side 2f + 1 those below it, from the lowest up. So a split sets apart a side's first bins.

        row    0  1  2  3  4  5        side 2f: [4] [1 5]      side 2f + 1: [2]
        value  0  3 -1  0  7  3
    """

    rows: Array  # uint32, with `SPARE_ROWS` zeros at the end
    bin_start: Array  # int64 (bins + 1): in `rows`. No bin is empty
    side_start: Array  # int64 (2 * features + 1): in the bins


class Rounds(NamedTuple):
    """What all targets of `Backend.boost` share. See `rules.many_targets`."""

    seed: Array  # int64 (rounds)
    row_key: Array  # int64 (rows): random. With a seed, it decides if the round leaves a row out
    candidates: Array  # int32 (rounds, depths, candidates): features
    min_leaf: int
    learning_rate: float


class Residuals(NamedTuple):
    """Each target less its mean, in integers. Target t lists entries start[t] to start[t + 1]."""

    start: Array  # int64 (targets + 1)
    rows: Array  # int32 (entries)
    values: Array  # (entries): int32 if every `limit` allows it, and else int64
    unlisted: Array  # of the same type (targets): the residual of every other row
    limit: Array  # of the same type (targets): residuals are kept from ~limit to limit
    barred_feature: Array  # int32 (targets): one that the target may not use, or -1

    def some(self, first: int, stop: int) -> "Residuals":
        start = self.start[first : stop + 1]
        entries = (array[start[0] : start[-1]] for array in self[1:3])
        return Residuals(start - start[0], *entries, *(array[first:stop] for array in self[3:]))


class Boosted(NamedTuple):
    """A tree for each round and target. `rules.many_targets` says how nodes are numbered."""

    side: Array  # int64 (rounds, splits, targets): whose first bins a split sets apart, or -1
    # Of each leaf's drawn rows, and then of each leaf's rows that were left out:
    count: Array  # int64 (rounds, 2 * leaves, targets)
    total: Array  # int64, of the same shape: the sum of their residuals' values


class Backend(Protocol):
    """Arguments and results are on the host, but for what `load`, `bin` and `adopt` return.

    The cuda backend also takes a matrix, `skip` and the large arrays of a task on the device, and
    leaves what it grows there.
    """

    name: str
    xp: Any  # NumPy or CuPy

    def free_bytes(self) -> int:
        """What is free of the memory that this backend computes in."""

    def binning_bytes(self, matrix: Matrix) -> int:
        """About how much memory `load` and `bin` need for a matrix."""

    def release(self) -> None:
        """Give back the memory that was kept for reuse."""

    def load(self, matrix: Matrix) -> Any:
        """Put a matrix where this backend computes."""

    def bin(self, matrix: Any, position: Array, max_bins: Array, categorical: Array) -> Any:
        """Bin a loaded matrix. Row r becomes row position[r], or is left out if that is -1."""

    def adopt(self, binned: Binned | SortedColumns) -> Any:
        """What `bin` would have returned, from a matrix that was binned on the host."""

    def grow(self, binned: Any, task: Task, batch: Batch) -> Iterator[Grown]:
        """Yield the batch's trees in order, some at a time."""

    def boost(
        self, columns: Any, rounds: Rounds, residuals: Residuals, advance: Callable[[int], object]
    ) -> Boosted:
        """Boost targets on adopted `SortedColumns`. `advance` counts finished trees."""

    def apply(self, matrix: Any, trees: Trees) -> Array:
        """The leaf that each row reaches, as a node counted from the root: int32 (rows, trees)."""

    def vote(self, matrix: Any, trees: Trees, n_columns: int, skip: Array) -> Array:
        """Leaf values summed in tree order: float64 (rows, columns).

        Tree t is left out for row r if bit t % 8 of skip[r, t // 8] is set. `skip` is uint8, and
        has no columns if every tree votes.
        """


class Processor(Protocol):
    """Runs rules on arrays that stay in its memory. The cpu and cuda backends are processors."""

    name: str
    xp: Any  # NumPy or CuPy, which makes the arrays that rules write to

    def free_bytes(self) -> int:
        """What is free of the memory that this processor computes in."""

    def release(self) -> None:
        """Give back the memory and the threads that were kept for reuse."""

    def upload(self, table: Any) -> Any:
        """An array, or a named tuple of arrays, where rules can read it. It may be no copy."""

    def download(self, table: Any) -> Any:
        """An array, or a named tuple of arrays, on the host. It may be no copy."""

    def bootstrap_counts(self, sampling: Sampling, seeds: Array, n_rows: int) -> Iterator[Array]:
        """For each tree's seed, how often it draws each row of the first population: int32."""

    def for_each(
        self, rule: Callable[..., None], n_items: int, *arguments: Any, cost: int, together: int = 1
    ) -> None:
        """Call `rule(first, stop, *arguments)` for ranges that cover the items, in any order.

        A GPU thread gets one item, and a CPU thread gets a multiple of `together`. The rule stands
        in `rules/`. `cost` is about the nanoseconds that a CPU thread takes for an item, from which
        a CPU sizes its tasks and a GPU its launches.
        """


def n_rows_of(task: Task) -> int:
    return task.labels.shape[1]


def is_weighted(task: Task) -> bool:
    return len(task.weights) > 0
