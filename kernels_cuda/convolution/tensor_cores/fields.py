"""The types and the fields of the tables."""

import numpy as np

from dualk.ops.convolution.planning.tensor_cores.design import TASK_FIELDS

INDEX, WORD, REAL = map(np.dtype, (np.int32, np.uint32, np.float32))
ROW, COLUMN, STEP, STEPS, GUARD, LEFT, RIGHT, OUT, BIAS = range(FIELDS := len(TASK_FIELDS))
OFFSET, CODE, PLACE = range(3)
"""Of a row or a column, and the first two of an entry. A column has its bias for a code."""
