"""Building OpenCL programs: from source text, and from the cache."""

import numpy as np
import pyopencl as cl
import pytest

from dualk.runtime import kernel_cache
from kernels_cl.compiler import Kernel, build

SOURCE = """
    #include "{header}"  // Indented, as it would be in a Python file.
    KERNEL fill(__global T *out) {{ out[get_global_id(0)] = VALUE + HEADER; }}
"""


@pytest.fixture
def fill(opencl, tmp_path, monkeypatch):
    """Builds and runs a kernel, with an empty cache."""
    monkeypatch.setenv("DUALK_CACHE_DIR", str(tmp_path))
    queue = opencl.queue

    def run(header="#define HEADER 10"):
        path = tmp_path / f"{len(header)}.cl"
        path.write_text(header)
        out = np.zeros(1, np.int32)
        kernel = Kernel.from_source(SOURCE.format(header=path), "fill", T=out.dtype, VALUE=3)
        buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, out.nbytes)
        cl.Kernel(build(queue.context, kernel, 1), "fill")(queue, (1,), (1,), buffer)
        cl.enqueue_copy(queue, out, buffer)
        return out[0]

    return run


def test_source_text_takes_macros_and_includes(opencl, fill):
    assert fill() == 13
    assert fill("#define HEADER FORMAT_bfloat") == 5
    # NVIDIA's compiler pays no heed to #line.
    place = "" if "NVIDIA" in opencl.hardware else "<fill>:3.*"
    with pytest.raises(cl.RuntimeError, match=f"{place}HEADER"):
        fill("")


def test_options_from_the_environment_are_in_the_key(fill, monkeypatch):
    for value in 1, 2:
        monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", f"-DHEADER={value}")
        assert fill("") == 3 + value


def test_a_stored_binary_that_the_driver_refuses_is_compiled_again(fill, monkeypatch):
    write, keys = kernel_cache.write, []
    monkeypatch.setattr(
        kernel_cache, "write", lambda *entry: (keys.append(entry[0]), write(*entry))
    )
    assert fill() == 13
    write(keys[0], b"another driver's binary" * 10)
    assert fill() == fill() == 13
    assert keys == [keys[0]] * 2
