"""The variant "diagonal": on a GPU with tensor cores, and in the simulator."""

import pytest

from dualk.ops.convolution.planning.tensor_cores import diagonal, schedule
from tests.helpers.convolutions import check_variant
from tests.helpers.subprocesses import run_in_cuda_simulator
from tests.helpers.tensor_cores import Path, variants_of
from tests.ops.convolution.samples import Case, channels_last


def run_on_the_diagonal(path, device):
    op, sampler, arguments = path.call()
    # Folded pixels take no bias.
    if path.case.groups == 1:
        arguments.pop("bias", None)
    check_variant(op, sampler, arguments, device, "diagonal")


SMALL_GROUPS = {
    "fours": Case("", (24, 128, 15, 14), (128, 4, 3, 3), 1, 1, 1, 32, "relu"),
    "strided": Case("", (8, 256, 15, 14), (512, 8, 3, 3), 2, 1, 1, 32),
    "some left": Case("", (24, 104, 14, 14), (104, 8, 3, 3), 1, 1, 1, 13),
    "folded": Case("", (5, 16, 30, 28), (40, 16, 1, 1)),
    "odd": Case("", (8, 30, 20, 20), (18, 5, 2, 3), 1, 2, (2, 1), 6),
}


@pytest.mark.parametrize("layer", SMALL_GROUPS)
def test_small_groups_on_the_diagonal(accelerator, layer):
    variants_of(accelerator)
    for direction in "yxw":
        case = SMALL_GROUPS[layer]._replace(layout=channels_last)
        run_on_the_diagonal(Path("", "f16", direction, case), accelerator)


@pytest.mark.parametrize("direction", "yxw")
@pytest.mark.parametrize(
    "case",
    [
        Case("left", (4, 24, 9, 9), (24, 8, 1, 2), groups=3),
        Case("folded", (3, 8, 9, 6), (12, 8, 1, 1)),
    ],
    ids=lambda case: case.name,
)
def test_small_blocks(accelerator, case, direction, monkeypatch):
    variants_of(accelerator, monkeypatch)
    monkeypatch.setattr(diagonal, "_WIDTH", 16)
    monkeypatch.setattr(schedule, "_FEWEST_OUTPUTS", 1)
    path = Path("mma", "bf16", direction, case._replace(layout=channels_last), tile=(2, 2, 16))
    with path.forced():
        run_on_the_diagonal(path, accelerator)


def test_small_blocks_in_the_simulator():
    run_in_cuda_simulator(f"{__file__}::test_small_blocks")
