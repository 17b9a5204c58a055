"""Caps on registers, for GPUs that are not here, checked with the assembler alone."""

import re

import numpy as np
import pytest

import dualk
from dualk.ops.gemv.planning.teams import styles
from dualk.runtime.device import Parameter
from tests.helpers.devices import Imagined

pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")

from kernels_cuda.compiler import Kernel, to_ptx


def spilled_bytes(ptx):
    from cuda.bindings import nvjitlink

    target, text = re.search(r"\.target (\w+)", ptx)[1], ptx.encode() + b"\0"
    linker = nvjitlink.create(3, [f"-arch={target}", "-Xptxas=-v", "-verbose"])
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "kernel.ptx")
    nvjitlink.complete(linker)
    log = bytearray(nvjitlink.get_info_log_size(linker))
    nvjitlink.get_info_log(linker, log)
    nvjitlink.destroy(linker)
    return int(re.search(rb"(\d+) bytes spill stores", log)[1])


@pytest.mark.thorough
@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (8, 6), (9, 0), (10, 0), (12, 0)], ids=str)
@pytest.mark.parametrize("batch", [(), (8,)], ids=["vector", "minibatch"])
def test_multi_gemv_does_not_spill(capability, batch):
    device, op = Imagined("cuda", capability), dualk.Op.named("multi_gemv")
    A, x = (dualk.empty(shape, device=device) for shape in ((8, 8), (8, *batch)))
    problem = op.prepare_call(A, x).call.problem
    op.ranked_variants(problem, device)[0].plan(problem, device).load()
    ((kernel, signature, threads),) = device.kernels
    config, is_used = kernel.constants
    every_style = tuple(number < len(styles(config)) for number in range(len(is_used)))
    for each in kernel, kernel._replace(constants=(config, every_style)):
        assert spilled_bytes(to_ptx(each, signature, threads, capability)) == 0


def clear():
    def kernel(x):
        x[0] = 0

    return kernel


@pytest.mark.parametrize(("capability", "groups"), [((7, 5), 4), ((8, 9), 6), ((9, 0), 7)], ids=str)
def test_no_more_groups_are_asked_for_than_can_be_resident(capability, groups):
    signature = (Parameter(np.dtype(np.float32), True),)
    ptx = to_ptx(Kernel(clear, resident_groups=7), signature, 256, capability)
    assert f".minnctapersm {groups}" in ptx
