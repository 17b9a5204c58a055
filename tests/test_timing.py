"""The timing loop, against a clock that only the timed work moves."""

import timeit

import pytest

from dualk.timing import back_to_back, seconds_per_call


@pytest.mark.parametrize("seconds", [1e-6, 1e-4, 2.0])
def test_waiting_and_warming_up_do_not_count(seconds, monkeypatch):
    costs = [60.0]
    spent = []

    def clock(run, number):
        spent.clear()
        run()
        return sum(spent)

    monkeypatch.setattr(timeit, "timeit", clock)
    monkeypatch.setattr(
        timeit, "repeat", lambda run, number, repeat: [clock(run, number) for _ in range(repeat)]
    )
    prepare = back_to_back(
        lambda: spent.append(costs.pop() if costs else seconds), wait=lambda: spent.append(5e-6)
    )
    assert seconds_per_call(prepare) == pytest.approx(seconds, rel=0.02)
