"""The timing loop, against a clock that only the timed work moves."""

import timeit

import pytest

from dualk.timing import back_to_back, seconds_per_call


@pytest.fixture
def spend(monkeypatch):
    """Moves the clock on by some seconds."""
    spent = []

    def clock(run, number):
        spent.clear()
        run()
        return sum(spent)

    monkeypatch.setattr(timeit, "timeit", clock)
    monkeypatch.setattr(
        timeit, "repeat", lambda run, number, repeat: [clock(run, number) for _ in range(repeat)]
    )
    return spent.append


@pytest.mark.parametrize("seconds", [1e-6, 1e-4, 2.0])
def test_waiting_and_warming_up_do_not_count(seconds, spend):
    costs = [60.0]
    prepare = back_to_back(lambda: spend(costs.pop() if costs else seconds), lambda: spend(5e-6))
    assert seconds_per_call(prepare) == pytest.approx(seconds, rel=0.02)


@pytest.mark.parametrize(("patience", "expected"), [(0, 3), (10, 3), (20, 1)])
def test_patience_outlasts_a_stall(patience, expected, spend):
    costs = iter([1, 1, *[3] * 9, *[1] * 5])
    prepare = back_to_back(lambda: spend(next(costs)))
    assert seconds_per_call(prepare, patience=patience) == expected
