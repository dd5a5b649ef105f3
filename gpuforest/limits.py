"""The largest input that is accepted. Integer sums and indices are proven safe within these."""

MAX_ROWS = 1_000_000_000  # also the most draws for one tree; under 2^30
MAX_FEATURES = 10_000_000
MAX_COLUMNS = 20_000  # classes, or outputs of a regression
MAX_TREE_VALUES = 2**31 - 1  # training rows times outputs
MAX_TREES = 10_000_000
MAX_TARGET = 1e100  # in magnitude, so that weighted variances stay finite


def check_limit(limit: float, value: float, what: str) -> None:
    if value > limit:
        raise ValueError(f"{value:,} {what} are more than gpuforest's limit of {limit:,}.")
