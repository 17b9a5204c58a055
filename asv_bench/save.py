"""Run asv in this Python, with no network, and save the results for the checked-out commit.

    python -m asv_bench.save NVIDIA-H200 --bench multi_gemv

The first argument names the machine by its hardware; the rest go to `asv run`.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def name_by_version(file: Path) -> None:
    """asv names the series after the interpreter's path, which differs from run to run."""
    run = json.loads(file.read_text())
    run["env_name"] = f"existing-py{VERSION}"
    run["python"] = run["params"]["python"] = VERSION
    target = file.with_name(f"{run['commit_hash'][:8]}-{run['env_name']}.json")
    if target.exists():
        run["results"] = json.loads(target.read_text())["results"] | run["results"]
    target.write_text(json.dumps(run))
    file.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machine")
    arguments, for_asv = parser.parse_known_args()

    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words], cwd=ROOT, text=True).strip()

    if git("status", "--porcelain", "--", ".", ":!asv_bench/results"):
        sys.exit("commit your changes first: the results are saved under the commit's hash")
    asv, machine = [sys.executable, "-m", "asv"], ["--machine", arguments.machine]
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    subprocess.run([*asv, "machine", "--yes", *machine], cwd=ROOT, check=True)
    run = subprocess.run(
        [
            *asv,
            "run",
            "--python=same",
            *machine,
            "--set-commit-hash",
            git("rev-parse", "HEAD"),
            *for_asv,
        ],
        cwd=ROOT,
        env=os.environ | {"ASV_PYTHONPATH": paths},
    )
    for file in (ROOT / "asv_bench/results" / arguments.machine).glob("*-existing-py_*.json"):
        name_by_version(file)
    sys.exit(run.returncode)


if __name__ == "__main__":
    main()
