"""The host's side of growing a batch: the same few launches and read-backs for each depth."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cuda import routing, splitting
from gpuforest_kernels.cuda.columns import BinMatrix, GatheredBins
from gpuforest_kernels.cuda.device import Device
from gpuforest_kernels.cuda.frontier import Case, Frontier, Measured, Samples
from gpuforest_kernels.cuda.gathering import Gatherer, SearchInputs
from gpuforest_kernels.cuda.measuring import NodeRanges, measure
from gpuforest_kernels.cuda.roots import (
    RootPairs,
    empty_frontier,
    make_roots,
    max_draws,
    root_pairs,
)
from gpuforest_kernels.cuda.scheduling import Schedule, Tuning, schedule
from gpuforest_kernels.cuda.scoring import BestSplits
from gpuforest_kernels.cuda.search import MAX_PROBES_PER_WARP, fill_histograms, search
from gpuforest_kernels.cuda.warps import WARP
from gpuforest_kernels.host import mapped, unless_out_of_memory
from gpuforest_kernels.nodes import Nodes, by_tree, pack
from gpuforest_kernels.tables import (
    SQUARED_ERROR,
    Batch,
    Binned,
    Grown,
    Task,
    is_weighted,
    n_rows_of,
)


class DeviceTask(NamedTuple):
    """What all batches of a task share, on the device."""

    case: Case
    columns: BinMatrix
    task: Task
    rows: RootPairs
    n_draws: int  # the most of any tree


def upload_task(device: Device, binned: Binned, task: Task) -> DeviceTask:
    """Put a task, whose labels are on the host, beside a matrix that is on the device."""
    case = Case(
        criterion=int(task.criterion),
        weighted=is_weighted(task),
        several_outputs=bool(task.n_outputs > 1),
        random_thresholds=bool(task.random_thresholds),
        categorical=bool(task.category_words),
        rare=len(binned.rows) > 0,
    )
    xp = device.xp
    nothing = GatheredBins(xp.empty(0, "u8"), xp.empty((0, 0), "u4"), xp.empty((0, 0), "u1"))
    columns = BinMatrix(binned, binned.bitmap.view(np.uint32), nothing)
    rows = mapped(device.upload, root_pairs(device.xp, task))
    unlabelled = task._replace(labels=task.labels[:0])  # the pairs carry the labels
    return DeviceTask(
        case, columns, mapped(device.upload, unlabelled), rows, max_draws(task.sampling)
    )


class Grower:
    def __init__(self, device: Device, tuning: Tuning, shared: DeviceTask, batch: Batch) -> None:
        self.device, self.xp, self.tuning, self.shared = device, device.xp, tuning, shared
        self.batch = mapped(device.upload, batch)
        self.max_features = int(batch.max_features.max())
        self.n_spare_features = int((batch.n_usable - batch.max_features).max())
        self.gatherer = Gatherer(device, tuning, shared.columns, self.batch, self.max_features)
        density = len(shared.columns.binned.stored) / (
            n_rows_of(shared.task) * self.gatherer.shape[1]
        )
        self.probe_cost = 2 + 64 * density  # as `Processor.for_each` counts it

        self.case = Case(*shared.case[:3])  # for the kernels that read no bins

        task, n_trees = shared.task, len(batch.seed)
        n_targets = n_trees * task.n_outputs * (task.criterion == SQUARED_ERROR)
        counts = self.xp.zeros((n_trees, n_rows_of(task)), np.int32)
        scaled = self.xp.empty((n_targets, n_rows_of(task)), np.int64)
        self.samples = Samples(counts, task.weights, self.batch.weighting, scaled, task.n_outputs)
        self.roots: NodeRanges | None = None  # what was measured at depth 0

    def grow(self) -> Grown:
        front, depths = self.make_roots(), list[Nodes]()
        while len(front.tree):
            with self.device.reusing_arguments():
                nodes, front = self.split_depth(front, len(depths))
            depths.append(nodes)
        del self.samples, self.gatherer, nodes
        return self.finish(depths)

    def make_roots(self) -> Frontier:
        task, rows, n_draws = self.shared.task, self.shared.rows, self.shared.n_draws
        return make_roots(self.device, task, self.batch, rows, self.samples, n_draws)

    def split_depth(self, front: Frontier, depth: int) -> tuple[Nodes, Frontier]:
        """The finished nodes of a frontier, and their children."""
        device, task, batch = self.device, self.shared.task, self.batch
        measured, ranges = measure(device, self.case, task, batch, self.samples, front, self.roots)
        roots = self.roots = self.roots or ranges
        inputs = task, batch, front, measured, roots.stats
        work = schedule(device, self.case, self.tuning, inputs, depth, self.max_features)
        best_splits = self._search(front, measured, work)
        nodes, splits = self._choose(front, measured, roots, work, best_splits)
        del work, best_splits
        return self._split(front, measured, ranges, nodes, splits)

    def finish(self, depths: list[Nodes]) -> Grown:
        """Pack the nodes of all depths as trees, and find each row's leaf if that is wanted."""
        task, n_trees = self.shared.task, len(self.batch.seed)
        trees = pack(self.xp, by_tree(self.xp, depths), n_trees, task.criterion)
        leaves = self.xp.empty((n_trees, n_rows_of(task) * task.return_leaves), np.int32)
        for first, stop in self.tuning.launches(n_trees, leaves.shape[1] * routing.ROUTE_COST + 1):
            tables = self.shared.columns.binned, trees, first, leaves[first:stop]
            self.device.for_each(routing.find_binned_leaves, leaves[first:stop].size, *tables)
        return Grown(trees, leaves)

    def _search(self, front: Frontier, measured: Measured, work: Schedule) -> BestSplits:
        case, tuning, n_parts = self.shared.case, self.tuning, len(work.part_node)
        best_splits = BestSplits(*(self.xp.empty(n_parts, kind) for kind in ("f8", "i8", "f4")))
        if not n_parts:
            return best_splits
        own = SearchInputs(self.shared.columns, front, measured)
        # A tree with more candidates than there are histograms has no slices.
        n_blocks = len(work.slices) * min(self.max_features, tuning.histograms)
        n_probes = len(front.pairs) * self.max_features
        self._launch(fill_histograms(case), n_blocks, n_probes, (), own, work)

        if gathered := self._gather(front, measured):
            kernel = search(case._replace(gathered=True, rare=False))
        else:
            kernel = search(case)
        settings = 0, tuning.short_pairs
        self._launch(kernel, n_parts, n_probes, settings, gathered or own, work, best_splits)

        n_pairs = len(front.pairs) * (self.n_spare_features > 0)  # that may still lack a split
        while n_pairs:
            n_further = max(int(tuning.launch_cost // (n_pairs * self.probe_cost)), WARP)
            settings = n_further, tuning.short_pairs
            self._launch(search(case), n_parts, 0, settings, own, work, best_splits)
            if self.n_spare_features <= min(n_further, MAX_PROBES_PER_WARP // n_pairs):
                break
            n_pairs = int(self.device.download(work.unfinished)[0])
            work.unfinished.fill(0)
        return best_splits

    def _gather(self, front: Frontier, measured: Measured) -> SearchInputs | None:
        with unless_out_of_memory():
            return self.gatherer.gather(front, measured, n_rows_of(self.shared.task))
        self.gatherer.give_up()
        return None

    def _launch(
        self,
        kernel: Any,
        n_blocks: int,
        n_probes: int,
        settings: tuple[int, ...],
        read: SearchInputs,
        work: Schedule,
        *results: BestSplits,
    ) -> None:
        """One of the search's kernels, in as many launches as a watchdog needs."""
        tables = read.columns, self.batch, self.samples, read.front, read.measured
        block_cost = n_probes * self.probe_cost / max(n_blocks, 1) + 1
        for first, stop in self.tuning.launches(n_blocks, block_cost):
            own = work._replace(first_block=first) if first else work
            self.device.launch(kernel, stop - first, WARP, *settings, *tables, own, *results)

    def _choose(
        self,
        front: Frontier,
        measured: Measured,
        roots: NodeRanges,
        work: Schedule,
        best_splits: BestSplits,
    ) -> tuple[Nodes, splitting.Splits]:
        xp, device, (case, columns, task, *_) = self.xp, self.device, self.shared
        n_nodes, n_pairs = len(front.tree), len(front.pairs)
        nodes = Nodes(
            tree=front.tree,
            feature=xp.empty(n_nodes, np.int32),
            threshold=xp.empty(n_nodes, np.float32),
            missing_left=xp.empty(n_nodes, bool),
            left_categories=xp.zeros((n_nodes, task.category_words), np.uint64),
            n_samples=xp.empty(n_nodes, np.int32),
            weight=xp.empty(n_nodes * case.weighted, np.float64),
            impurity=xp.empty(n_nodes * (case.criterion == SQUARED_ERROR), np.float64),
            n_values=xp.empty(n_nodes, np.int32),
            value_column=xp.empty(0, np.int16),
            value=xp.empty(0, np.float64),
        )
        splits = splitting.Splits(
            choice=xp.empty(n_nodes, np.int64),
            gap=xp.empty((n_nodes, 2), np.int32),
            left_mask=xp.empty(n_pairs, np.uint32),
            before=xp.empty(1 + n_nodes + n_pairs, np.int64),
        )
        settings = float(task.min_decrease), len(columns.binned.location), self.batch
        inputs = *settings, measured, roots.stats, best_splits, nodes, splits
        device.for_each(splitting.choose_splits(self.case), n_nodes, *inputs)
        if case.categorical:
            tables = columns, self.samples, front, measured, work.histograms, nodes, splits
            device.launch(splitting.choose_categories(case), n_nodes, WARP, *tables)
        return nodes, splits

    def _split(
        self,
        front: Frontier,
        measured: Measured,
        ranges: NodeRanges,
        nodes: Nodes,
        splits: splitting.Splits,
    ) -> tuple[Nodes, Frontier]:
        xp, device, (case, columns, task, *_) = self.xp, self.device, self.shared
        n_nodes, n_pairs = len(front.tree), len(front.pairs)
        device.for_each(splitting.split_pairs(case), n_pairs, columns, front, nodes, splits)
        splits = splits._replace(before=xp.cumsum(splits.before))
        of_nodes, of_all = device.download(splits.before[n_nodes::n_pairs]).tolist()
        n_splits, n_values = divmod(of_nodes, splitting.SECOND)
        n_halves = sum(divmod(of_all - of_nodes, splitting.SECOND))

        children = empty_frontier(device, 2 * n_splits, n_halves)
        nodes = nodes._replace(
            value_column=xp.empty(n_values, np.int16), value=xp.empty(n_values, np.float64)
        )
        inputs = task, columns.binned.bins, front, measured, ranges.origin, splits, nodes, children
        device.for_each(splitting.finish_nodes(self.case), n_nodes, *inputs)
        device.for_each(splitting.move_pairs, n_pairs * (n_splits > 0), front, splits, children)
        return nodes, children
