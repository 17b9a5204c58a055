"""All that a kernel uses beyond arithmetic. The twins say what each one does, in plain Python."""

from typing import TYPE_CHECKING

from numba.cuda.core import config

if TYPE_CHECKING or config.ENABLE_CUDASIM:
    from kernels_cuda.primitives.matrix_twins import *  # noqa: F403
    from kernels_cuda.primitives.twins import *  # noqa: F403
else:
    from kernels_cuda.primitives.matrices import *  # noqa: F403
    from kernels_cuda.primitives.pointers import *  # noqa: F403
    from kernels_cuda.primitives.programs import *  # noqa: F403
    from kernels_cuda.primitives.threads import *  # noqa: F403
