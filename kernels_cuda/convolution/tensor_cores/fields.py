"""The types of the kernels' values, and the sizes of the records in their tables."""

import numpy as np

from dualk.ops.convolution.planning.product import Column, Entry, Row
from dualk.ops.convolution.planning.tensor_cores.tables import PackTask, Task

INDEX, WORD, REAL = map(np.dtype, (np.int32, np.uint32, np.float32))
TASK_SIZE, PACK_TASK_SIZE = len(Task._fields), len(PackTask._fields)
ROW_SIZE, COLUMN_SIZE, ENTRY_SIZE = len(Row._fields), len(Column._fields), len(Entry._fields)
