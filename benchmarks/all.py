"""Every benchmark in turn: python benchmarks/all.py [SCALESIM_FILES]

With a checkout of SCALE-Sim, the peers are installed and measured too, which takes minutes.
"""

import subprocess
import sys
from pathlib import Path

NAMES = ("kernels", "startup", "scaling", "networks", "reports", "sweeps", "graphs", "mappings")
NAMES += ("quantised", "language", "decoders", "layers", "dram", "forward", "search", "planning")

if __name__ == "__main__":
    commands = [[name] for name in NAMES] + [["peers", files] for files in sys.argv[1:2]]
    # A process each, so that none inherits another's caches or garbage.
    codes = [
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *rest]).returncode
        for name, *rest in commands
    ]
    raise SystemExit(max(codes))
