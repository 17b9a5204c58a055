"""The benchmarks' data, checks and costs, and the results that are saved and loaded."""

import math
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import dualk
from asv_bench.benchmarks import common
from dualk import Op, ops
from tests.helpers.memory import traced_memory

pytest.importorskip("asv", reason="the bench extra is not installed")
pytest.importorskip("pandas", reason="the bench extra is not installed")

from asv_bench import frames, stored, suite, workers
from asv_bench.benchmarks import conv2d, data, libraries, matmul, moves, multi_gemv, reduce
from asv_bench.benchmarks.common import Outcome, assert_near

COPY = suite.Case("moves.Copy", ("dense", "float32", "cuda"))
RESET = suite.Case("moves.Reset", ("dense", "float32", "cuda"))


@pytest.fixture
def on_numpy(monkeypatch):
    monkeypatch.delenv("DUALK_BENCH_DEVICES", raising=False)
    return libraries.Dualk("numpy")


def test_a_commit_is_measured_from_its_own_tree_and_may_die(tmp_path):
    (tmp_path / "dualk.py").write_text("import os; os._exit(1)")
    [(_, outcomes)] = workers.measure([COPY], [tmp_path])
    assert outcomes == {COPY: Outcome({}, failure="the process died")}


def test_a_cases_memory_is_given_back(cpu):
    length = 10**7
    libraries.release_memory()
    with traced_memory() as used:
        # The kernel keeps the arguments of its last launch, so a small one comes last.
        for x in (dualk.empty(n, device=cpu) for n in (length, length + 10**6, 10**5)):
            for _ in range(3):
                ops.reset(x, 1, inc=True)
        cpu.synchronize()
        libraries.release_memory()
    assert used.kept < 4 * length


def test_a_commit_without_the_op_is_skipped(monkeypatch):
    monkeypatch.setattr(common, "ops", SimpleNamespace(reset=None))
    assert moves.Copy().attempt(*COPY.params).skipped == "this commit has no copy"


def test_results_are_written_at_once_and_kept_by_a_later_run(tmp_path):
    def add(outcomes):
        stored.Run(tmp_path, "box", "ab" * 20, 86400, {}).add(outcomes)
        return frames.load(tmp_path).set_index("op")

    row = add({COPY: Outcome({"seconds": 0.5})}).loc["copy"]
    assert (row.commit, row.machine, row.device, row.case) == ("abababab", "box", "cuda", "dense")
    assert str(row.date) == "1970-01-02 00:00:00"
    assert row["GB/s"] == pytest.approx(2 * 4 * 8192**2 / 0.5 / 1e9)
    later = add({COPY: Outcome({}, skipped="no GPU"), RESET: Outcome({"seconds": 2.0})})
    assert later["seconds"].to_dict() == {"copy": 0.5, "reset": 2.0}
    assert list(add({COPY: Outcome({}, failure="wrong")}).index) == ["reset"]


def test_speedups_come_from_one_run_and_history_from_all(tmp_path):
    peers = [suite.Case("moves.CopyPeers", ("dense", "float32", x)) for x in ("torch", "numpy")]
    runs = [{COPY: 2.0, peers[0]: 6.0, peers[1]: 1.0}, {COPY: 3.0}]
    for day, run in enumerate(runs):
        outcomes = {case: Outcome({"seconds": seconds}) for case, seconds in run.items()}
        stored.Run(tmp_path, "box", f"{day}" * 40, day * 86400, {}).add(outcomes)
    results = frames.load(tmp_path)
    [row] = frames.against_peers(frames.newest(results)).itertuples()
    assert (row.commit, row.best_peer, row.speedup) == ("00000000", "torch", 3.0)
    last = frames.changes(results).iloc[-1]
    assert (last.before, last.commit, last.factor) == ("00000000", "11111111", 1.5)


@pytest.mark.parametrize("wrong", [1.001, math.nan])
def test_a_wrong_result_gets_no_time(wrong):
    with pytest.raises(ArithmeticError):
        assert_near(np.array([1, wrong]), np.ones(2), 1e-5)


@pytest.mark.parametrize("direction", conv2d.RESULT_OF)
def test_a_convolutions_error_is_that_of_rounding_to_its_mode(direction, on_numpy):
    figures = conv2d.Conv2d().measure("mnist_final", "bfloat16", direction, "numpy")
    assert 2**-12 < figures["error"] < 2**-8


def test_the_host_knows_a_devices_data(on_numpy):
    shape, part = (3, 700_001), (slice(1, None), slice(-9, None))
    on_device = on_numpy.normal(shape, "float16", seed=2)[part].numpy()
    np.testing.assert_array_equal(on_device, data.part_of_normal(shape, part, "float16", seed=2))


def test_items_lie_as_a_users_would(on_numpy):
    shapes = np.array([(1, 3), (5, 7), (1, 1), (4, 4)])
    users = dualk.ragged([np.zeros(shape, np.float32) for shape in shapes], device="numpy")
    quick = on_numpy.ragged(shapes, "float32", 0)
    for field in "shapes", "strides", "offsets":
        np.testing.assert_array_equal(getattr(quick.layout, field), getattr(users.layout, field))


def test_costs_are_those_of_the_specs(on_numpy):
    layer, many = "mnist_final", moves.operands(on_numpy, "elementwise_inc", "many")
    costs = {
        multi_gemv.call_on(on_numpy, "circconv_64"): (multi_gemv.MultiGemv, "circconv_64"),
        moves.dualk_call(many): (moves.ElementwiseInc, "many"),
        reduce.call_on(on_numpy, "small"): (reduce.Reduce, "small", "sum"),
        conv2d.call_on(on_numpy, layer): (conv2d.Conv2d, layer, "forward"),
    }
    a, b, _ = matmul.operands(on_numpy, "dense_layer_nt", "float32")
    costs[partial(ops.matmul, a, b)] = matmul.Matmul, "dense_layer_nt"
    for call, (benchmark, case, *rest) in costs.items():
        prepared = Op.named(benchmark.op).prepare_call(*call.args, **call.keywords).call
        counted = benchmark().cost(case, "float32", *rest, "opencl:cpu")
        assert counted == Op.named(benchmark.op).cost(prepared.problem)


def test_a_worker_rehearses_with_one_blas_thread_and_times_with_all(monkeypatch):
    def threads(*_):
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    monkeypatch.setattr(suite.classes()[COPY.benchmark], "attempt", threads)
    monkeypatch.setattr(workers.gc, "freeze", lambda: None)
    connection = mock.Mock()
    connection.recv.side_effect = [([COPY], True), ([COPY], False), EOFError]
    with threadpool_limits(2, "blas"), pytest.raises(EOFError):
        workers._serve(connection)
    assert [call.args[0][COPY] for call in connection.send.call_args_list] == [{1}, {2}]
