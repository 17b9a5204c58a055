"""dualk's CUDA back end: Python kernels, compiled by Numba and launched through the driver."""

import numpy as np

# numba-cuda 0.30 reads this name at its first compile, and NumPy 2.5 no longer has it.
vars(np).setdefault("row_stack", np.vstack)
