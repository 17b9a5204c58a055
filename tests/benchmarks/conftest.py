import pytest

import dualk


@pytest.fixture(scope="session")
def results():
    """The stored results, which no test may change."""
    from asv_bench import frames

    return frames.load()


@pytest.fixture
def cpu():
    try:
        return dualk.device("opencl:cpu")
    except dualk.DeviceError:
        pytest.skip("there is no OpenCL CPU")


@pytest.fixture
def small(cpu):
    """The environment of a run on tiny cases, on the CPU."""
    return {"DUALK_BENCH_SMALL": 1, "DUALK_BENCH_DEVICES": cpu.name}
