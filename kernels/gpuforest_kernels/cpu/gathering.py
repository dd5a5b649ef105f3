"""Find the rows of a node that have a stored code, for many candidates at once.

Most of the time here is spent waiting for memory. So each step is done for all candidates before
the next begins, in loops without branches, and their cache misses overlap.
"""

from gpuforest_kernels.cpu.jit import inlined, lowest_bit, prefetch, u
from gpuforest_kernels.cpu.workspace import CANDIDATES, HITS, LOW_HALF, Hits, Node, Rows, Walk
from gpuforest_kernels.rules.bins import rare_word, stored_word
from gpuforest_kernels.rules.primitives import i64, popcount
from gpuforest_kernels.rules.random import feature_at
from gpuforest_kernels.tables import Array, Binned

_LEAD = 192  # bitmap words that are asked for before they are needed


@inlined
def gather(
    binned: Binned, walk: Walk, place: int, due: int, node: Node, rows: Rows, hits: Hits
) -> tuple[int, int]:
    """Fill `hits` for up to `due` candidates from that place of the walk on.

    Returns their number, and the place of the next one.
    """
    due, first_place = min(due, CANDIDATES), place
    for candidate in range(due):
        if walk.known[u(place)] < 0:
            walk.known[u(place)] = feature_at(walk.order, place)
        hits.feature[u(candidate)] = walk.known[u(place)]
        place += walk.stride - (walk.n_usable if place + walk.stride >= walk.n_usable else 0)

    lead, n_words = 2 + _LEAD // (node.stop - node.first), binned.bitmap.shape[1]
    for candidate in range(min(lead, due)):
        later = max(binned.location[u(hits.feature[u(candidate)])], 0) * n_words
        for pair in range(node.first, node.stop):
            prefetch(binned.bitmap, later + rows.word[u(pair)])
    n_candidates, n_hits = 0, 0
    while n_candidates < due and n_hits < HITS:
        feature = hits.feature[u(n_candidates)]
        location = binned.location[u(feature)]
        if location >= 0:
            bitmap = binned.bitmap[u(location)]
            later = binned.location[u(hits.feature[u(min(n_candidates + lead, due - 1))])]
            later = max(later, 0) * n_words
            for pair in range(node.first, node.stop):
                word = rows.word[u(pair)]
                prefetch(binned.bitmap, later + word)
                bits = bitmap[word] & rows.mask[u(pair)]
                hits.source[u(n_hits)], hits.bits[u(n_hits)] = n_candidates << 32 | word, bits
                n_hits += bits != 0
        elif binned.start[feature + 1] > binned.start[feature]:
            for pair in range(node.first, node.stop):
                word = rows.word[u(pair)]
                bits = rare_word(binned, feature, i64(word))[0] & rows.mask[u(pair)]
                hits.source[u(n_hits)], hits.bits[u(n_hits)] = n_candidates << 32 | word, bits
                n_hits += bits != 0
        hits.start[u(n_candidates + 1)] = n_hits
        n_candidates += 1
    if n_candidates < due:
        place = (first_place + n_candidates * walk.stride) % walk.n_usable

    for hit in range(n_hits):
        source = hits.source[u(hit)]
        location = max(binned.location[u(hits.feature[u(source >> 32)])], 0)
        prefetch(binned.prefix_count, location * n_words + (source & LOW_HALF))
    for hit in range(n_hits):
        source = hits.source[u(hit)]
        feature = hits.feature[u(source >> 32)]
        hits.stored[u(hit)], hits.codes[u(hit)] = stored_word(binned, feature, source & LOW_HALF)
        prefetch(binned.stored, hits.codes[u(hit)])
    return n_candidates, place


@inlined
def list_items(codes: Array, hits: Hits, first: int, stop: int, tagged: int, items: Array) -> int:
    """Spell out the hits of candidates first..stop. A tag is the candidate's number times 2^40."""
    n_items = 0
    for hit in range(hits.start[u(first)], hits.start[u(stop)]):
        source, bits, stored = hits.source[u(hit)], hits.bits[u(hit)], hits.stored[u(hit)]
        base = (source >> 32 << 40 if tagged else 0) | (source & LOW_HALF) * 64
        own_codes = hits.codes[u(hit)]
        while bits:
            code = i64(codes[u(own_codes + popcount(stored & (bits - u(1)) & ~bits))])
            items[u(n_items)] = code << 32 | base | lowest_bit(bits)
            n_items += 1
            bits &= bits - u(1)
    return n_items
