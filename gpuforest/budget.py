"""The one limit on how much of a matrix is held at a time."""

from collections.abc import Iterator

BLOCK_ENTRIES = 2**24  # of a block, if it were dense


def slices(length: int, width: int, blocks: float = 1, first: int = 0) -> Iterator[slice]:
    """Cut lines `first` to `length`, of `width` entries each, into runs of that many blocks."""
    step = lines_within(width, blocks)
    return (slice(start, min(start + step, length)) for start in range(first, length, step))


def lines_within(width: int, blocks: float = 1) -> int:
    """How many lines of `width` entries make up that many blocks, and at least one."""
    return max(1, int(blocks * BLOCK_ENTRIES) // max(width, 1))
