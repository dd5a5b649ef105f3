"""Dense copies of a `Matrix`, which may be sparse."""

import numpy as np

from gpuforest.engine.matrices import n_rows
from gpuforest_kernels.rules.matrices import copy_columns
from gpuforest_kernels.tables import Array, Matrix, Processor


def dense_columns(matrix: Matrix, features: np.ndarray, processor: Processor) -> Array:
    """float32 (features, rows) on the processor: a dense copy of some columns."""
    columns = processor.xp.empty((len(features), n_rows(matrix)), np.float32)
    inputs = processor.upload((matrix, features.astype(np.int64)))
    processor.for_each(copy_columns, n_rows(matrix), *inputs, columns, cost=20 * len(features) + 1)
    return columns
