"""Find each node's best split, by sorting its samples by bin for each candidate feature.

A *pair* is a node and one candidate. An *entry* is one sample of a pair.
"""

from typing import Any, NamedTuple

from gpuforest_kernels.array.binning import BinnedEntries
from gpuforest_kernels.array.measuring import Frontier, Measured
from gpuforest_kernels.array.segments import maxima, owners, running, runs, spans, sums
from gpuforest_kernels.host import starts
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.categories import ABSENT, category_key
from gpuforest_kernels.rules.thresholds import is_drawn_split, split_threshold
from gpuforest_kernels.tables import LEAF, MISSING, N_BINS, SQUARED_ERROR, Array, Batch, Task

_MAX_ENTRIES = 1 << 20  # at a time, or one candidate of every node


class Splits(NamedTuple):
    score: Array
    candidate: Array
    feature: Array
    last_left: Array  # the highest bin on the left
    threshold: Array
    missing_left: Array
    left_categories: Array


def no_splits(xp: Any, n: int, category_words: int) -> Splits:
    return Splits(
        xp.full(n, -xp.inf),
        xp.full(n, 2**31 - 1, xp.int64),
        xp.full(n, LEAF, xp.int32),
        xp.zeros(n, xp.int64),
        xp.zeros(n, xp.float32),
        xp.zeros(n, bool),
        xp.zeros((n, category_words), xp.uint64),
    )


class SplitSearch(NamedTuple):
    xp: Any
    binned: BinnedEntries
    task: Task
    batch: Batch
    front: Frontier
    measured: Measured

    def best_splits(self, nodes: Array) -> Splits:
        """Try candidates for these nodes until each has seen enough and found a split."""
        xp, front = self.xp, self.front
        best = no_splits(xp, len(front.tree), self.task.category_words)
        wanted, sizes = self.batch.max_features[front.tree], xp.diff(front.start)
        tried, n_usable = 0, self.batch.n_usable[front.tree]
        while len(nodes):
            due = max(int(wanted[nodes].max()) - tried, 0) or tried
            due = min(due, int(n_usable[nodes].min()) - tried)
            width = max(min(due, _MAX_ENTRIES // int(sizes[nodes].sum())), 1)
            pairs = xp.arange(len(nodes) * width)
            node, candidate = nodes[pairs // width], tried + pairs % width
            splits = self.pair_splits(node, candidate)

            # The order of `scores.beats`: drawn candidates by score, then the others in order.
            valid, drawn = splits.feature != LEAF, candidate < wanted[node]
            precedence = xp.where(valid & ~drawn, -1e300, splits.score).reshape(-1, width)
            top = xp.arange(len(nodes)) * width + precedence.argmax(axis=1)
            wins = valid[top] & scores.beats(
                splits.score[top],
                candidate[top],
                best.score[nodes],
                best.candidate[nodes],
                wanted[nodes],
            )
            for old, new in zip(best, splits, strict=True):
                old[nodes[wins]] = new[top[wins]]
            tried += width
            nodes = nodes[(tried < wanted[nodes]) | (best.feature[nodes] == LEAF)]
            nodes = nodes[tried < n_usable[nodes]]
        return best

    def features(self, node: Array, candidate: Array) -> Array:
        batch, tree = self.batch, self.front.tree[node]
        n_features, n_usable = len(self.binned.bins.default), batch.n_usable[tree]
        order = random.feature_order(batch.seed[tree], n_features, batch.barred_feature[tree])
        offset, stride = random.feature_walk(self.front.key[node], n_usable, self.task.primes)
        return random.feature_at(order, (offset + candidate * stride) % n_usable).astype(
            self.xp.int32
        )

    def pair_splits(self, node: Array, candidate: Array) -> Splits:
        """The best split of each pair."""
        xp, front, bins = self.xp, self.front, self.binned.bins
        feature = self.features(node, candidate)
        sample, pair = spans(xp, front.start[node], xp.diff(front.start)[node])
        category = number = self.binned.bin_at(xp, feature[pair], front.row[sample])
        if self.task.category_words:
            place = self.category_places(node, candidate, sample, pair, category)
            number = xp.where(
                bins.categorical[feature[pair]] & (category != MISSING), place, category
            )

        best = no_splits(xp, len(node), self.task.category_words)._replace(candidate=candidate)
        has_missing = xp.zeros(len(node), bool)
        has_missing[pair[number == MISSING]] = True
        self.sweep(best, node, feature, sample, pair, number, has_missing)
        if (again := has_missing[pair]).any():
            first = xp.where(number == MISSING, -1, number)
            self.sweep(best, node, feature, sample[again], pair[again], first[again], has_missing)

        if self.task.category_words:
            categorical = bins.categorical[feature]
            sides = xp.zeros((len(node), N_BINS), bool) | best.missing_left[:, None]
            sides[pair, category] = number <= best.last_left[pair]
            sides[:, MISSING] = best.missing_left
            bits = sides.reshape(-1, 4, 64).astype(xp.uint64) << xp.arange(64, dtype=xp.uint64)
            best.left_categories[categorical] = bits.sum(axis=2)[
                categorical, : self.task.category_words
            ]
        return best

    def category_places(
        self, node: Array, candidate: Array, sample: Array, pair: Array, category: Array
    ) -> Any:
        """Number each pair's categories in the order of `rules.categories`."""
        xp, measured = self.xp, self.measured
        order = xp.argsort(pair * N_BINS + category)
        start = runs(xp, (pair * N_BINS + category)[order])
        pair, category, sample = pair[order][start[:-1]], category[order][start[:-1]], sample[order]
        pivot, weight = (sums(xp, per[sample], start) for per in (measured.pivot, measured.weight))
        at_random, node_key = bool(self.task.random_thresholds), self.front.key[node][pair]
        key = category_key(at_random, node_key, candidate[pair], category, pivot, weight)
        by_key = xp.argsort(xp.where(category == MISSING, ABSENT, key), kind="stable")
        position = xp.argsort(by_key[xp.argsort(pair[by_key], kind="stable")])
        place = xp.empty_like(order)
        place[order] = (position - xp.searchsorted(pair, pair))[owners(xp, start)]
        return place

    def sweep(
        self,
        best: Splits,
        node: Array,
        feature: Array,
        sample: Array,
        pair: Array,
        number: Array,
        has_missing: Array,
    ) -> None:
        """Improve `best` by the splits between adjacent bins. Missing is MISSING, or else -1."""
        xp, measured, bins = self.xp, self.measured, self.binned.bins
        order = xp.argsort(pair * 2 * N_BINS + number, kind="stable")
        sample, pair, number = sample[order], pair[order], number[order]
        first = starts(xp, xp.bincount(pair, minlength=len(node)))[pair]
        after = xp.flatnonzero(
            (pair[:-1] == pair[1:]) & (number[:-1] != number[1:]) & (number[:-1] >= 0)
        )
        of, below, above = pair[after], number[after], number[after + 1]
        limits = scores.Limits(*(column[node[of]] for column in measured.limits))
        weight = running(xp, measured.weight[sample], first)[after]
        valid = scores.allowed(
            limits, running(xp, self.front.bootstrap_count[sample], first)[after], weight
        )
        score = self.split_scores(sample, pair, first, after, weight, limits)

        drawn = xp.full(len(after), xp.nan, xp.float32)
        if self.task.random_thresholds:
            base, upper = bins.start[feature[of]], xp.where(above == MISSING, below, above)
            tops = (bins.high[base + each].astype(xp.float64) for each in (below, upper))
            lowest = (-maxima(xp, -next(tops), of, len(node)))[of].astype(xp.float32)
            highest = maxima(xp, next(tops), of, len(node))[of].astype(xp.float32)
            key = self.front.key[node[of]]
            drawn = random.random_threshold(key, best.candidate[of], lowest, highest)
            valid &= is_drawn_split(bins, feature[of], below, above, drawn)

        score = xp.where(valid, score, -xp.inf)
        tied = xp.flatnonzero((score == maxima(xp, score, of, len(node))[of]) & valid)
        wins = tied[runs(xp, of[tied])[1:] - 1]  # the highest threshold of each pair
        wins = wins[score[wins] > best.score[of[wins]]]
        heavier_left = weight > limits.weight - weight
        winner = of[wins]
        best.score[winner], best.feature[winner] = score[wins], feature[winner]
        best.last_left[winner] = below[wins]
        best.threshold[winner] = split_threshold(
            bins, feature[winner], below[wins], above[wins], drawn[wins]
        )
        missing_left = xp.where(has_missing[of], number[first[after]] < 0, heavier_left)
        best.missing_left[winner] = missing_left[wins]

    def split_scores(
        self, sample: Array, pair: Array, first: Array, after: Array, weight: Array, limits: Any
    ) -> Array:
        """The score of splitting after each entry in `after`. `first` is where its pair starts."""
        xp, criterion = self.xp, self.task.criterion
        last = xp.searchsorted(pair, pair[after], side="right") - 1
        rest = limits.weight - weight
        if criterion == SQUARED_ERROR:
            totals = [running(xp, output[sample], first) for output in self.measured.targets]
            left = sum(scores.target_term(total[after]) for total in totals)
            right = sum(scores.target_term(total[last] - total[after]) for total in totals)
            return scores.target_score(left, weight, right, rest, limits.l2)

        # An entry that moves left changes only its own class's term, on each side.
        group = (pair << 32) + self.measured.label[sample]
        order = xp.argsort(group, kind="stable")
        start = runs(xp, group[order])
        owner, own = owners(xp, start), self.measured.weight[sample][order]
        moved = running(xp, own, start[owner])
        staying = sums(xp, own, start)[owner] - moved
        added, removed = xp.empty_like(own), xp.empty_like(own)
        term = scores.class_term
        added[order] = term(criterion, moved) - term(criterion, moved - own)
        removed[order] = term(criterion, staying + own) - term(criterion, staying)
        left, gone = running(xp, added, first), running(xp, removed, first)
        return scores.class_score(criterion, left[after], weight, gone[last] - gone[after], rest)
