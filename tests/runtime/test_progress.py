"""The line that a terminal shows during a long compile."""

import io
import time

import pytest

from dualk.runtime import kernel_cache, progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch, tmp_path):
    monkeypatch.setenv("DUALK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(progress, "_wait", progress._Wait())


def compile_until(key, is_done, most_seconds=10):
    def compile_kernel():
        end = time.monotonic() + most_seconds
        while not is_done() and time.monotonic() < end:
            time.sleep(0.01)
        return b"binary"

    assert kernel_cache.compiled(key, compile_kernel) == b"binary"


def test_a_short_wait_is_silent(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Terminal())
    monkeypatch.setattr(progress, "PATIENCE", 60)
    compile_until("a", screen.getvalue, most_seconds=0.05)
    assert screen.getvalue() == ""


def test_a_file_gets_nothing(monkeypatch):
    monkeypatch.setattr("sys.stderr", file := io.StringIO())
    monkeypatch.setattr(progress, "PATIENCE", 0)
    compile_until("a", file.getvalue, most_seconds=0.05)
    assert file.getvalue() == ""


def test_compiles_in_a_row_are_one_wait_whose_line_is_wiped(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Terminal())
    monkeypatch.setattr(progress, "_LONGEST_PAUSE", 60)
    monkeypatch.setattr(progress, "PATIENCE", 60)
    compile_until("a", lambda: True)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    compile_until("b", screen.getvalue)
    *_, shown, wiped, rest = screen.getvalue().split("\r")
    assert "2 kernels" in shown
    assert (wiped, rest) == (" " * len(shown), "")


def test_a_compile_that_fails_leaves_the_line_to_the_next(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Terminal())
    monkeypatch.setattr(progress, "PATIENCE", 0)
    with pytest.raises(ZeroDivisionError):
        kernel_cache.compiled("a", lambda: 1 / 0)
    before = screen.getvalue()
    compile_until("b", lambda: screen.getvalue() != before)
    assert "compiling" in screen.getvalue().removeprefix(before)
