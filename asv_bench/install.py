"""asv's install command: a commit's wheel, with the extras that DUALK_BENCH_EXTRAS names."""

import os
import subprocess
import sys

wheel, extras = sys.argv[1], os.environ.get("DUALK_BENCH_EXTRAS")
requirement = f"{wheel}[{extras}]" if extras else wheel
sys.exit(subprocess.call([sys.executable, "-m", "pip", "install", requirement]))
