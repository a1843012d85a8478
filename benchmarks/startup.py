"""Whole commands beside importing NumPy: python benchmarks/startup.py"""

import subprocess
import sys
from functools import partial

from harness import Ratio, best_seconds, report


def ratios():
    commands = (
        ["-c", "import numpy"],
        ["-m", "tilespad", "--help"],
        ["-m", "tilespad", "run", "activations"],
    )
    runs = (
        partial(subprocess.run, [sys.executable, *c], check=True, capture_output=True)
        for c in commands
    )
    numpy, usage, example = best_seconds(*runs, repeats=7)
    yield Ratio("tilespad --help / import numpy", usage / numpy, 3)
    yield Ratio("tilespad run activations / import numpy", example / numpy, 8)


if __name__ == "__main__":
    raise SystemExit(report(ratios()))
