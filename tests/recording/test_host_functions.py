import threading

import numpy as np
import pytest

import dualk
from dualk import call_on_host, ops


@pytest.fixture
def x(device):
    return dualk.asarray(np.arange(12).reshape(3, 4), np.float32, device=device)


def test_a_function_runs_at_its_place_in_each_replay(device, x):
    seen = []
    with dualk.record(device) as step:
        ops.reset(x[0], 1, inc=True)
        call_on_host(seen.append, x[0])
        call_on_host(np.negative, x[0], x[1])
        ops.copy(x[1], x[2], inc=True)
    assert not seen
    step(times=2)
    assert [each.tolist() for each in seen] == [[1, 2, 3, 4], [2, 3, 4, 5]]
    assert x.numpy()[2].tolist() == [5, 4, 3, 2]
    assert step.round_trips == 1


def test_outside_a_recording_it_runs_at_once(x):
    call_on_host(np.add, [x[:, 0], x[::-1, 1]], x[:, 2])
    assert x.numpy()[:, 2].tolist() == [9, 9, 9]


@pytest.mark.parametrize("ordered, trips", [(True, 4), (False, 2)])
def test_functions_share_round_trips(device, x, ordered, trips):
    with dualk.record(device) as step:
        for row in x:
            call_on_host(np.negative, row, row, ordered=ordered)
            call_on_host(lambda half: half * 2, row[:2], row[1:3], ordered=ordered)
            ops.reset(row, 1, inc=True)
            call_on_host(np.flip, row, row, ordered=ordered)
    step()
    assert step.round_trips == trips
    assert x.numpy()[1].tolist() == [-6, -9, -7, -3]


def test_raggeds_are_lists_and_dtypes_may_differ(device):
    items = dualk.ragged([np.ones((2, 3), "i1").T, np.ones(0, "i1"), np.int8(5)], device=device)
    shapes, total = [], dualk.zeros((), device=device)

    def function(items):
        shapes.extend(item.shape for item in items)
        return sum(item.sum() for item in items), [item + 1 for item in items]

    call_on_host(function, items, [total, items])
    assert shapes == [(3, 2), (0,), ()]
    assert float(total) == 11 and [item.sum() for item in items.numpy()] == [12, 0, 6]


def test_a_function_may_change_its_inputs_and_call_dualk(device, x):
    def function(values):
        values[...] = 7
        return ops.reduce(values, device=device)

    with dualk.record(device) as step:
        call_on_host(function, x[0], x[1])
        call_on_host(np.positive, x[0], x[2])
    step()
    assert x.numpy().tolist() == [[0, 1, 2, 3], [28] * 4, [0, 1, 2, 3]]


def test_after_an_exception_the_recording_runs_again(device, x):
    divisors = [1, 0]
    with dualk.record(device) as step:
        call_on_host(lambda row: row + 1 / divisors.pop(), x[0], x[0])
        ops.copy(x[0], x[1])
    with pytest.raises(ZeroDivisionError):
        step(times=5)
    assert x.numpy()[:2, 0].tolist() == [0, 4]
    step()
    assert x.numpy()[:2, 0].tolist() == [1, 1]


@pytest.mark.parametrize(
    "values, error, message",
    [
        (None, ValueError, "<lambda> must return 2 values for outputs"),
        ((1, 2, 3), ValueError, "must return 2 values"),
        ((1, np.ones(3)), ValueError, r"wrong value for outputs\[1\].*\(3,\).*\(4,\)"),
        ((1, None), TypeError, r"wrong value for outputs\[1\]"),
    ],
)
def test_wrong_values_write_nothing(x, values, error, message):
    with pytest.raises(error, match=message):
        call_on_host(lambda: values, [], [x[0], x[1]])
    assert x.numpy().ravel().tolist() == [*range(12)]


def test_what_is_refused_at_the_call(device, x):
    with dualk.record(device) as step:
        with pytest.raises(TypeError, match="function must be callable"):
            call_on_host(x, x)
        with pytest.raises(TypeError, match=r"inputs\[1\] must be an Array or a Ragged"):
            call_on_host(np.add, [x, np.ones(4)])
        with pytest.raises(ValueError, match=r"outputs\[0\] .* overlaps itself"):
            call_on_host(np.abs, x.T[::2], x[0].broadcast_to((2, 4)))
    assert step.launches == step.round_trips == 0


def test_threads_that_share_a_recording_take_turns(device, x):
    with dualk.record(device) as step:
        call_on_host(lambda row: row + 1, x[0], x[1])
        ops.copy(x[1], x[0])
    threads = [threading.Thread(target=step, args=[50]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert float(x[0, 0]) == 200


def test_borrowed_arrays_that_overlap(device):
    if not device.shares_host:
        pytest.skip("it cannot use the host's memory")
    values = np.zeros(3000, np.float32)
    views = values[:2000], values[1000:]
    head, tail = (dualk.asarray(view, device=device, copy=False) for view in views)
    with dualk.record(device) as step:
        call_on_host(lambda: 1, [], head)
        call_on_host(lambda part: part + 2, tail, tail)
    step()
    device.synchronize()
    assert values[::1000].tolist() == [1, 3, 2]


def test_outputs_must_not_overlap(device):
    matrix = dualk.zeros((3, 2), device=device)
    column, rows = matrix[:, 0], dualk.Ragged.from_views(matrix[1:])
    for outputs in [column, column], [matrix[0], matrix[:, 1]], [matrix[0], rows, matrix[2]]:
        with pytest.raises(ValueError, match=r"outputs\[\d\] overlaps outputs\[[01]\]"):
            dualk.call_on_host(pytest.fail, outputs=outputs)
    dualk.call_on_host(lambda: (1, 2), outputs=[column, matrix[:, 1]])
    assert matrix.numpy().tolist() == [[1, 2]] * 3
