"""copy with a row index, against Python's indexing: eagerly, and in recordings."""

import numpy as np
import pytest

import dualk
from dualk import Op, ops
from dualk.arrays import dtypes
from dualk.testing import check
from tests.ops.elementwise.copy_samples import call


@pytest.mark.parametrize(
    "dtype",
    [
        each if each in (np.int32, np.uint64) else pytest.param(each, marks=pytest.mark.thorough)
        for each in dtypes.INTEGERS
    ],
)
def test_the_index_counts_modulo_the_length(device, dtype):
    limits, table = np.iinfo(dtype), np.arange(7, dtype=np.float32)
    for number in limits.min, limits.max, limits.min + 9, 7:
        result = ops.copy(
            table, np.zeros((), "f4"), src_index=np.array(number, dtype), device=device
        )
        assert result == table[number % 7]


def test_repeated_calls_read_the_index_on_the_device(accelerator, monkeypatch):
    log, value = dualk.zeros((3, 2), device=accelerator), dualk.zeros(2, device=accelerator)
    row = dualk.zeros((), "int32", device=accelerator)
    ops.copy(value, log, dst_index=row)
    with monkeypatch.context() as patch:
        for step in range(1, 5):
            value[...], row[...] = step, step
            patch.setattr(Op.of(ops.copy), "prepare", None)
            ops.copy(value, log, dst_index=row)
    assert log.numpy().tolist() == [[3, 3], [4, 4], [2, 2]]


@pytest.mark.parametrize("merge", [True, False])
def test_probes_follow_the_step_and_merge(device, merge, without_fusion):
    sizes = [1, 2, 3] if device.kind == "simulator" else [1, 2, 3] * 40
    state = dualk.asarray(np.arange(sum(sizes), dtype=np.float32), device=device)
    buffer, row = dualk.zeros((4, sum(sizes)), device=device), dualk.zeros((), "i4", device=device)
    with dualk.record(device, merge=merge) as step:
        for end, size in zip(np.cumsum(sizes), sizes, strict=True):
            ops.copy(state[end - size : end], buffer[:, end - size : end], dst_index=row)
        ops.reset(row, 1, inc=True)
        ops.reset(state, 1000, inc=True)
    step(times=6)
    expected = np.add.outer([4000, 5000, 2000, 3000], np.arange(sum(sizes)))
    np.testing.assert_array_equal(buffer.numpy(), expected)
    assert step.launches == (3 if merge else len(sizes) + 2)


def test_recorded_calls_wait_for_the_index_and_for_any_row(device):
    line, out = dualk.zeros(3, device=device), dualk.zeros(3, device=device)
    ten, row = dualk.asarray(np.float32(10), device=device), dualk.zeros((), "i4", device=device)
    with dualk.record(device) as step:
        ops.copy(line, out[0], src_index=row)
        ops.copy(ten, line, dst_index=row)
        ops.copy(line, out[1], src_index=row)
        ops.reset(row, 2, inc=True)
        ops.copy(5, line, dst_index=row)
        ops.copy(line[2], out[2])
    step()
    assert (line.numpy().tolist(), out.numpy().tolist()) == ([10, 0, 5], [0, 10, 5])


def test_raggeds_of_logs_and_of_indices(device):
    logs = dualk.ragged([np.zeros((2, 1), "f4"), np.zeros((3, 2), "f4")], device=device)
    rows = dualk.Ragged.from_stack(dualk.asarray(np.int32([3, 3]), device=device))
    assert ops.copy([7, 8], logs, dst_index=rows) is logs
    assert [log.tolist() for log in logs.numpy()] == [[[0], [7]], [[8, 8], [0, 0], [0, 0]]]


@pytest.mark.thorough
@pytest.mark.parametrize("inc", [False, True])
@pytest.mark.parametrize("dst", dtypes.ALL)
def test_casts(device, dst, inc):
    for src in dtypes.ALL[:2] + dtypes.ALL[4:5] + dtypes.ALL[8:]:
        if np.can_cast(src, dst, "same_kind"):

            def arguments(s, src=src):
                index = s.exactly(1, np.int32)
                return call(s.random(50, dtype=src), s.random(2, 50), dst_index=index, inc=inc)

            assert check("copy", arguments, dst, device)
