"""Measure commits in this Python, with no network, and add them to asv's results as it goes.

python -m asv_bench.save --peers --jobs 12
python -m asv_bench.save --commits HEAD~3 HEAD --bench multi_gemv
"""

import argparse
import re
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from asv_bench import stored, suite, workers
from asv_bench.benchmarks import devices
from asv_bench.benchmarks.common import DEVICES, SMALL, Absent

_PACKAGES = r"numpy|numba-cuda|pyopencl|torch|cupy.*|nvidia-cudnn.*|nengo(.ocl)?"


def git(*words: str) -> str:
    run = subprocess.run(["git", *words], cwd=workers.ROOT, capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"git {' '.join(words)}: {run.stderr.strip()}")
    return run.stdout.strip()


def machine_name() -> str:
    """After the best device that the run may use, as in "NVIDIA-H200"."""
    for name in DEVICES:
        with suppress(Absent):
            device = devices.device_named(name)
            cores = f" {device.compute_units} cores" if device.kind == "cpu" else ""
            # An OpenCL device's hardware ends with its platform, in brackets.
            return "-".join(re.findall(r"\w+", device.hardware.rsplit(" (", 1)[0] + cores))
    sys.exit("there is no device to measure: see `python -m dualk devices`")


def _versions() -> dict[str, str]:
    installed = ((each.name.lower(), each.version) for each in metadata.distributions())
    return dict(sorted(each for each in installed if re.fullmatch(_PACKAGES, each[0])))


def _export(commit: str, folder: Path) -> Path:
    """The commit's library. The benchmarks are always the checkout's, as under asv."""
    archive, tree = folder / f"{commit}.zip", folder / commit
    git("archive", "--output", str(archive), commit, "dualk", "kernels_cuda", "kernels_cl")
    with zipfile.ZipFile(archive) as files:
        files.extractall(tree)
    return tree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machine", nargs="?", help="by default, named after its best device")
    parser.add_argument("--commits", nargs="+", default=["HEAD"], metavar="COMMIT")
    parser.add_argument("--peers", action="store_true", help="the peers and the ceilings too")
    parser.add_argument("--results", type=Path, default=stored.RESULTS, metavar="FOLDER")
    suite.add_options(parser)
    arguments = parser.parse_args()
    cases = suite.chosen(parser, arguments)
    if SMALL and arguments.results == stored.RESULTS:
        parser.error("DUALK_BENCH_SMALL is set, so give --results a folder of their own")
    if arguments.machine and not re.fullmatch(r"\w[\w.-]*", arguments.machine):
        parser.error(f"{arguments.machine!r} must be letters, digits, dots and hyphens")
    try:
        lineup = devices.listed_lineup()
    except ValueError as error:
        parser.error(str(error))
    if any(device.backend == "numpy" for device in lineup.values()):
        parser.error("the numpy device is the reference, and its times are not saved")
    commits = [git("rev-parse", "--verify", f"{name}^{{commit}}") for name in arguments.commits]
    machine, versions, ended = arguments.machine or machine_name(), _versions(), []
    stored.describe_suite(arguments.results)
    with tempfile.TemporaryDirectory() as folder:
        runs = {}
        for commit in dict.fromkeys(commits):
            date = int(git("show", "--no-patch", "--format=%ct", commit))
            run = stored.Run(arguments.results, machine, commit, date, versions)
            runs[_export(commit, Path(folder))] = run
        for tree, outcomes in workers.measure(cases, list(runs), arguments.jobs):
            runs[tree].add(outcomes)
            ended += outcomes.values()
    workers.print_skips(ended)
    if any(outcome.figures for outcome in ended):
        print(f"the results are in {arguments.results / machine}")
    sys.exit(workers.complaint(ended) or 0)


if __name__ == "__main__":
    main()
