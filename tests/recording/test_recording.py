import copy
import gc
import signal
import threading
from unittest import mock

import numpy as np
import pytest

import dualk
from dualk import ops


@pytest.fixture
def pair(device):
    return dualk.asarray(np.arange(4.0), device=device), dualk.zeros(4, "f8", device=device)


def test_recording_runs_nothing_and_replays_on_current_contents(device, pair):
    source, target = pair
    ops.copy(source, target)
    target[...] = 0
    with dualk.record(device) as step:
        ops.copy(source, target)
    assert target.numpy().tolist() == [0, 0, 0, 0]
    source[1] = 7
    step()
    assert target.numpy().tolist() == [0, 7, 2, 3]


def test_replays_repeat_temporaries_too(device, pair):
    source, _ = pair
    with dualk.record(device) as step:
        source[1:] = source[:-1]
    step(times=0)
    step(times=2)
    assert source.numpy().tolist() == [0, 0, 0, 1]


def test_recording_inside_a_recording_is_spliced_in(device, pair):
    source, _ = pair
    with dualk.record(device) as inner:
        source[1:] = source[:-1]
    with dualk.record(device) as outer:
        inner(times=2)
    assert source.numpy().tolist() == [0, 1, 2, 3]
    outer()
    assert source.numpy().tolist() == [0, 0, 0, 1]


def test_empty_recording(device):
    with dualk.record(device) as step:
        pass
    step()
    assert step.launches == 0


def test_recording_keeps_its_operands_alive(device, pair):
    _, target = pair
    with dualk.record(device) as step:
        ops.copy(dualk.asarray(np.full(4, 5.0), device=device), target)
    gc.collect()
    others = [dualk.zeros(4, "f8", device=device) for _ in range(50)]
    step()
    assert target.numpy().tolist() == [5] * 4
    assert not any(other.numpy().any() for other in others)


def test_what_a_recording_refuses(device, pair):
    source, target = pair
    with dualk.record(device) as step:
        with pytest.raises(RuntimeError, match="inside a recording"):
            source.numpy()
        with pytest.raises(TypeError, match="src is on the host"):
            ops.copy(np.ones(4), target)
        with pytest.raises(TypeError, match="dst is on the host"):
            ops.copy(source, np.ones(4))
        with pytest.raises(RuntimeError, match="already recording"), dualk.record(device):
            pass
        with pytest.raises(RuntimeError, match="with block has ended"):
            step()
    with pytest.raises(ValueError, match="negative"):
        step(times=-1)


def test_failed_recording_cannot_run(device, pair):
    with pytest.raises(ZeroDivisionError), dualk.record(device) as step:
        ops.copy(*pair)
        raise ZeroDivisionError
    with pytest.raises(RuntimeError, match="without error"):
        step()
    assert pair[1].numpy().tolist() == [0] * 4


def test_other_threads_are_not_recorded(device, pair):
    with dualk.record(device) as step:
        worker = threading.Thread(target=ops.copy, args=pair)
        worker.start()
        worker.join()
    assert step.launches == 0
    assert pair[1].numpy().tolist() == [0, 1, 2, 3]


def test_queued_replays_outlive_their_recording_and_its_arrays(device):
    total = dualk.zeros(4, device=device)
    with dualk.record(device) as step:
        for term in 1, 2:
            ops.copy(dualk.asarray([term] * 4, np.float32, device=device), total, inc=True)
    step(times=3)
    del step
    gc.collect()
    for _ in range(20):
        dualk.zeros(4, device=device)
    assert total.numpy().tolist() == [9] * 4


def test_ctrl_c_stops_a_long_replay_and_the_recording_runs_again(device):
    count = dualk.zeros((), device=device)
    with dualk.record(device) as step:
        ops.reset(count, 1, inc=True)
    step()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        step(times=10**9)
    # A fast machine has by now reached 2^24, where a float32 stops counting.
    ops.reset(count, 0)
    step(times=10)
    assert float(count) == 10


def test_profile_times_each_launch_and_counts_as_one_replay(device):
    x, seen = dualk.zeros((3, 50), device=device), []
    with dualk.record(device) as step:
        for row in x[0], x[1], x[1]:
            ops.reset(row, 1, inc=True)
        dualk.call_on_host(seen.append, ops.reduce(x))
    rows = step.profile()
    assert [(row.op, row.calls) for row in rows] == [("reset", 3), ("reduce", 1), ("host", 1)]
    assert rows[1].gb_per_second == pytest.approx(604 / rows[1].seconds / 1e9)
    assert sum(row.launches for row in rows) == step.launches
    assert "GB/s" in str(rows) and "append" in str(step)
    assert seen == [150] and x.numpy()[:, 0].tolist() == [1, 2, 0]


def test_copies_are_made_at_the_call(device, pair):
    source, _ = pair
    items = dualk.Ragged.from_views([source])
    with dualk.record(device) as step:
        copies = [
            copy.deepcopy(source),
            dualk.asarray(source, copy=True),
            dualk.asarray(source, "f4"),
            dualk.asarray(source, device="numpy", copy=True),
            dualk.ragged([source])[0],
            copy.copy(items)[0],
        ]
    source[...] = 7
    step()
    assert [each.numpy().tolist() for each in copies] == [[0, 1, 2, 3]] * len(copies)


@pytest.mark.parametrize("merge", [True, False])
def test_calls_share_their_temporaries(device, merge):
    values = np.arange(2**18 + 100, dtype=np.float32)
    array = dualk.asarray(values, device=device)
    pool = device.pool
    with mock.patch.object(pool, "take", wraps=pool.take) as take:
        with dualk.record(device, merge=merge) as step:
            for count in range(2**18, 2**18 + 50):
                ops.copy(array[:count], array[1 : count + 1])
                values[1 : count + 1] = values[:count].copy()
        assert sum(each.args[0] for each in take.call_args_list) < 4 * array.nbytes
    step()
    np.testing.assert_array_equal(array.numpy(), values)


def test_a_long_loop_inside_a_recording_is_not_unrolled(device, without_fusion):
    count = dualk.zeros(2, "i8", device=device)
    with dualk.record(device) as once:
        ops.reset(count[0], 1, inc=True)
    with dualk.record(device) as endless:
        once(times=10**12)
    assert endless.launches == 10**12 and str(endless).count("\n") < 1100
    with dualk.record(device) as inner:
        once(times=1100)
        ops.copy(count[0], count[1], inc=True)
    with dualk.record(device) as outer:
        inner(times=2)
    outer()
    assert count.numpy().tolist() == [2200, 3300]
    assert sum(row.launches for row in inner.profile()) == inner.launches == 1101
    assert count.numpy().tolist() == [3300, 6600]


def test_levels_follow_the_dependences(device, without_fusion):
    a, b, c = (dualk.zeros(3, device=device) for _ in range(3))
    with dualk.record(device) as step:
        ops.reset(a, 1)
        ops.elementwise_inc(a, a, b)
        ops.reduce(c)
        ops.reduce(a, "max")
        dualk.call_on_host(np.sum, [a], [c])
        ops.copy(b, a)
    names = [sorted(rows[0].op for rows in level) for level in step.levels]
    assert names == [["reduce", "reset"], ["elementwise_inc", "host", "reduce"], ["copy"]]
