"""multi_gemv with one sparse matrix."""

from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

import dualk
from dualk import ops

from .common import DEVICES, SMALL, Absent, Timed, assert_near
from .data import normal
from .libraries import Dualk, NumPy, Torch

_SHRINK = 200 if SMALL else 1
_TOLERANCE = 1e-5


class Case(NamedTuple):
    rows: int
    columns: int
    mean_length: int
    is_uneven: bool = False
    """Whether the rows' lengths follow a power law, from none to half of the columns."""
    band: int = 0
    """If set, a row's entries are within this many columns, near the diagonal."""
    share_of_x: float = 1
    """That is not zero."""
    batch: tuple[int, ...] = ()


CASES = {
    "even": Case(100_000, 100_000, 100),
    "uneven": Case(100_000, 100_000, 100, is_uneven=True),
    "spikes": Case(100_000, 100_000, 100, share_of_x=0.05),
    "banded": Case(1_000_000, 1_000_000, 9, band=9),
    "wide": Case(10_000, 10_000_000, 300),
    "short_rows": Case(1_000_000, 1_000_000, 3, is_uneven=True),
    "small": Case(5_000, 5_000, 20),
    "minibatch": Case(30_000, 30_000, 100, batch=(32,)),
}


class Operands(NamedTuple):
    shape: tuple[int, int]
    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    x: np.ndarray

    def scipy(self) -> Any:
        try:
            from scipy.sparse import csr_array
        except ImportError as error:
            raise Absent(str(error)) from None
        return csr_array((self.values, self.columns, self.starts), self.shape)

    def check(self, y: np.ndarray) -> None:
        assert_near(y, self.scipy().astype(np.float64) @ self.x.astype(np.float64), _TOLERANCE)


@lru_cache(maxsize=1)
def operands_of(case: Case) -> Operands:
    rng = np.random.default_rng(0)
    rows, columns = case.rows // _SHRINK, case.columns // _SHRINK
    weights = rng.pareto(1.2, rows) if case.is_uneven else np.ones(rows)
    lengths = np.minimum(np.round(weights / weights.mean() * case.mean_length), columns // 2)
    owners = np.repeat(np.arange(rows), lengths.astype(np.int64))
    if case.band:
        picked = (owners + np.arange(len(owners)) % case.band) % columns
    else:
        picked = rng.integers(0, columns, len(owners))
    places = np.sort(owners * columns + picked)
    owners, picked = np.divmod(places[np.diff(places, prepend=-1) > 0], columns)
    starts = np.searchsorted(owners, np.arange(rows + 1))
    x = normal(columns, *case.batch, seed=1) * (
        rng.random((columns, *case.batch)) < case.share_of_x
    )
    indices = starts.astype(np.int32), picked.astype(np.int32)
    return Operands((rows, columns), *indices, normal(len(picked)), x)


class SparseProduct(Timed):
    """multi_gemv with a sparse matrix, in float32.

    `even`, `uneven` and `spikes` have 100,000 rows of 100 entries on average. In `spikes`, 5% of x
    is not zero. The peers have compressed rows with 32-bit indices, and cuSPARSE is called through
    PyTorch.
    """

    op = "multi_gemv"
    params: ClassVar = [list(CASES), DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, device: str) -> float:
        if not hasattr(dualk, "sparse"):
            raise Absent("this commit has no sparse matrices")
        library, given = Dualk(device), operands_of(CASES[case])
        A = dualk.sparse(given.scipy(), device=library.device)
        call = partial(ops.multi_gemv, A, library.upload(given.x))
        given.check(library.download(y := call()))
        return library.seconds(partial(call, y))


class SparseProductPeers(SparseProduct):
    params: ClassVar = [list(CASES), ["cusparse", "scipy:cpu"]]
    param_names: ClassVar = ["case", "peer"]

    def measure(self, case: str, peer: str) -> float:
        library = Torch() if peer == "cusparse" else NumPy()
        given = operands_of(CASES[case])
        call = (
            _cusparse(library, given) if peer == "cusparse" else partial(given.scipy().dot, given.x)
        )
        given.check(library.download(call()))
        return library.seconds(call)


def _cusparse(library: Torch, given: Operands) -> partial:
    torch = library.torch
    *arrays, x = (torch.from_numpy(each).cuda() for each in given[1:])
    A, y = torch.sparse_csr_tensor(*arrays, given.shape), x.new_zeros(given.shape[0], *x.shape[1:])
    return partial(torch.addmv if x.ndim == 1 else torch.addmm, y, A, x, beta=0, out=y)
