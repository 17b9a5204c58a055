"""The GPU variants on Mesa's rusticl, a GPU compiler that runs with no GPU, on llvmpipe.

It lists a device only when asked to, so the other tests do not see it.
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.helpers.subprocesses import ROOT, run_python, run_tests

DRIVER = Path("/etc/OpenCL/vendors/rusticl.icd")
ALONE = {
    "OCL_ICD_VENDORS": DRIVER.name,
    "OCL_ICD_FILENAMES": "libRusticlOpenCL.so.1",
    "RUSTICL_ENABLE": "llvmpipe",
}
SAMPLES = "tests/ops/test_equivalence.py::test_sample"
QUICK = (
    "((0-reset- or 0-copy- or 0-elementwise_inc-) and not large)"
    " or (0-reduce- and (int64 or argmax))"
    " or small_items-float32 or conv2d-padded-float32 or backward-depthwise-float32"
    " or conv2d-tiled_spectra-float32"
)

pytestmark = pytest.mark.skipif(
    not DRIVER.exists() and not os.environ.get("DUALK_REQUIRE_RUSTICL"),
    reason="Debian's mesa-opencl-icd is not installed",
)


@pytest.mark.parametrize(
    "keywords", [QUICK, pytest.param("", marks=pytest.mark.thorough)], ids=["quick", "all"]
)
def test_samples(keywords):
    run_tests(SAMPLES, "-k", keywords, device="opencl:gpu", RUSTICL_DEVICE_TYPE="gpu", **ALONE)


def test_fused_recordings():
    tests = "tests/recording/test_fusion.py", "-k", "same_rows or populations or long_row"
    run_tests(*tests, device="opencl:gpu", RUSTICL_DEVICE_TYPE="gpu", **ALONE)


def verdict(folder, kind, **environment):
    """Of the trial, with the back end that is in `folder`."""
    program = (
        f"import sys; sys.path.insert(0, {str(folder)!r}); from dualk.runtime import discovery; "
        "print(*[d.fault() for d in discovery.survey('opencl').devices if 'rusticl' in repr(d)])"
    )
    return run_python("-c", program, RUSTICL_DEVICE_TYPE=kind, **ALONE, **environment)


@pytest.mark.thorough
def test_the_trial_catches_the_faults_of_mesa_22(tmp_path):
    """It loses data in a struct that it pads itself, and cuts the CPU variants' loops short."""
    version = "import pyopencl as cl; print(cl.get_platforms()[0].get_devices()[0].driver_version)"
    if not run_python("-c", version, **ALONE).startswith("22."):
        pytest.skip("another release has other faults")
    states = shutil.copytree(ROOT / "kernels_cl", tmp_path / "kernels_cl") / "reduction/states.cl"
    states.write_text(states.read_text().replace("#if PADDED", "#if 0"))
    cache = {"DUALK_CACHE_DIR": tmp_path}
    assert "its reductions are wrong" in verdict(tmp_path, "gpu", **cache)
    assert "its results are wrong" in verdict(ROOT, "cpu", **cache)
