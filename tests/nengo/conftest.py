import pytest

nengo = pytest.importorskip("nengo")


@pytest.fixture(autouse=True)
def quiet_nengo(monkeypatch):
    monkeypatch.setitem(nengo.rc["decoder_cache"], "enabled", "False")
    monkeypatch.setitem(nengo.rc["progress"], "progress_bar", "none")
