"""tilespad beside SCALE-Sim and ZigZag: python benchmarks/peers.py SCALESIM_FILES

SCALESIM_FILES is a checkout of SCALE-Sim, for its `configs` and `topologies`. Each peer is
installed into an environment of its own under `.peers`, or under TILESPAD_PEERS if that is set.
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from harness import Ratio, best_seconds, report

PEERS = {"scalesim": ["scalesim==3.0.0", "numpy==2.3.5"], "zigzag": ["zigzag-dse==3.10.0"]}
LAYERS = ("Conv2_1a", "Conv3_1b", "Conv4_1b")

# Each prints the seconds of the simulation alone. tilespad's include reading its two files.
SCALESIM = """
import sys, time
from scalesim.scale_sim import scalesim
config, topology, layout, is_gemm = sys.argv[1:]
simulator = scalesim(True, False, config, topology, layout, is_gemm == "True")
start = time.perf_counter()
simulator.run_scale(top_path="out")
print(time.perf_counter() - start)
"""
TILESPAD = """
import sys, time, tilespad
tilespad.run("broadcast", values=False)
start = time.perf_counter()
tilespad.run(sys.argv[2], sys.argv[1], values=False)
print(time.perf_counter() - start)
"""
ZIGZAG = """
import sys
from zigzag.api import get_hardware_performance_zigzag
get_hardware_performance_zigzag(*sys.argv[1:], opt="latency", loma_show_progress_bar=False)
"""


def peer_python(name):
    folder = Path(os.environ.get("TILESPAD_PEERS", Path(__file__).parent.parent / ".peers")) / name
    python = folder.absolute() / "bin" / "python"
    if not (folder / "ready").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[name]], check=True)
        (folder / "ready").touch()
    return python


def output_of(folder, *command):
    return subprocess.run(
        list(map(str, command)), cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def scalesim_ratio(files, folder):
    header, *rows = (files / "topologies/conv_nets/Resnet18.csv").read_text().splitlines()
    convs = [row for row in rows if row.split(",")[0] in LAYERS]
    assert len(convs) == len(LAYERS)
    topologies = {False: [header, *convs], True: ["Layer,M,N,K,", "gemm,512,512,512,"]}
    config, theirs, ours = files / "configs/scale.cfg", 0, 0
    for is_gemm, lines in topologies.items():
        (folder / "net.csv").write_text("\n".join(lines) + "\n")
        (folder / "layout.csv").write_text("unused\n")
        arguments = (config, "net.csv", "layout.csv", is_gemm)
        theirs += float(
            output_of(folder, peer_python("scalesim"), "-c", SCALESIM, *arguments).split()[-1]
        )
        ours += min(
            float(output_of(folder, sys.executable, "-c", TILESPAD, *arguments)) for _ in range(3)
        )
    return Ratio(
        f"SCALE-Sim ({theirs:.0f} s) / tilespad, 3 convolutions and a GEMM",
        theirs / ours,
        500,
        True,
    )


def zigzag_ratio(folder):
    python = peer_python("zigzag")
    inputs = next(python.parent.parent.glob("lib/*/site-packages/zigzag/inputs"))
    model, *chip = (
        inputs / name
        for name in ("workload/resnet18.onnx", "hardware/tpu_like.yaml", "mapping/tpu_like.yaml")
    )
    command = ("-m", "tilespad", "run", model, "--timing-only", "--set", "schedule.tile=best")
    (theirs,) = best_seconds(
        lambda: output_of(folder, python, "-c", ZIGZAG, model, *chip), repeats=1
    )
    (ours,) = best_seconds(lambda: output_of(folder, sys.executable, *command), repeats=3)
    return Ratio(
        f'ZigZag ({theirs:.0f} s) / tilespad, ResNet-18 with "best" tiles', theirs / ours, 10, True
    )


def ratios(scalesim_files):
    with tempfile.TemporaryDirectory() as folder:
        yield scalesim_ratio(Path(scalesim_files).absolute(), Path(folder))
        yield zigzag_ratio(Path(folder))


if __name__ == "__main__":
    raise SystemExit(report(ratios(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
