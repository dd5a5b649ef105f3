"""What the 32 lanes of a warp do together. All of them must make each call that passes values."""

from typing import Any

from gpuforest_kernels.cuda.integers import add, add32, bits_below, i32, top_bit, u32
from gpuforest_kernels.cuda.jit import cuda, device_function
from gpuforest_kernels.rules.primitives import i64
from gpuforest_kernels.tables import Array

WARP = 32
EVERY_LANE = 0xFFFFFFFF
LOWEST = -(2**63) + 1


@device_function
def thread_number() -> int:
    return i64(u32(cuda.blockIdx.x)) * u32(cuda.blockDim.x) + u32(cuda.threadIdx.x)


@device_function
def lane_number() -> int:
    return u32(cuda.threadIdx.x & (WARP - 1))


@device_function
def ballot(condition: bool) -> int:
    """A bit for each lane in which the condition holds."""
    return u32(cuda.ballot_sync(EVERY_LANE, condition))


@device_function
def match_any(value: int) -> int:
    """A bit for each lane that has the same 32-bit value as this one."""
    return u32(cuda.match_any_sync(EVERY_LANE, i32(value)))


@device_function
def shuffle(value: int, lane: int) -> int:
    """Another lane's 32-bit value."""
    return u32(cuda.shfl_sync(EVERY_LANE, i32(value), i32(lane)))


@device_function
def wide_shuffle(value: int, lane: int, wide: bool) -> int:
    if wide:
        return cuda.shfl_sync(EVERY_LANE, i64(value), i32(lane))
    return i64(shuffle(value, lane))


@device_function
def running_sum(value: int, reach: int, wide: bool) -> int:
    """The sum of this lane's value and those of the `reach` lanes before it."""
    total = i64(value)
    for step in range(5):
        if wide:
            before = cuda.shfl_up_sync(EVERY_LANE, total, 1 << step)
        else:
            before = i64(u32(cuda.shfl_up_sync(EVERY_LANE, i32(total), 1 << step)))
        total = add(total, before if reach >= 1 << step else 0, wide)
    return total


@device_function
def running_sum_among(value: int, lanes: int) -> int:
    """As a 32-bit `running_sum`, over those of `lanes` that come before this one.

    Each lane points to the one before it, and doubles the reach of that pointer at every step.
    """
    earlier = u32(lanes & bits_below(lane_number()))
    total, source = u32(value), top_bit(earlier)  # it is past the warp if there is none
    for _ in range(5):
        other, further = shuffle(total, source), shuffle(source, source)
        if source < WARP:
            total, source = add32(total, other), further
    return total


@device_function
def warp_sum(value: int) -> int:
    total = i64(value)
    for step in range(5):
        total += cuda.shfl_xor_sync(EVERY_LANE, total, 1 << step)
    return total


@device_function
def warp_max(value: Any) -> Any:
    """The largest of the lanes' values, which may be int32, int64 or float32."""
    for step in range(5):
        value = max(value, cuda.shfl_xor_sync(EVERY_LANE, value, 1 << step))
    return value


@device_function
def _all_agree(index: int) -> bool:
    return cuda.all_sync(EVERY_LANE, u32(index) == shuffle(index, 0))


@device_function
def atomic_sum(totals: Array, index: int, value: int) -> None:
    """Add to totals[index]. A warp that lies within one large node makes one addition, not 32."""
    if _all_agree(index):
        value = warp_sum(value)
        if lane_number():
            return
    cuda.atomic.add(totals, u32(index), value)


@device_function
def atomic_maxima(maxima: Array, row: int, first: int, second: int) -> None:
    """As `atomic_sum`, for the two maxima in a row."""
    if _all_agree(row):
        first, second = warp_max(first), warp_max(second)
        if lane_number():
            return
    cuda.atomic.max(maxima[u32(row)], 0, first)
    cuda.atomic.max(maxima[u32(row)], 1, second)
