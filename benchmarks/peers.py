"""tilespad beside SCALE-Sim, ZigZag and AccelForge: python benchmarks/peers.py SCALESIM_FILES

SCALESIM_FILES is a checkout of SCALE-Sim, for its `configs` and `topologies`. Each peer is
installed into an environment of its own under `.peers`, or under TILESPAD_PEERS if that is set.
AccelForge needs `python3.12` on the PATH.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Ratio, best_seconds, report
from mappings import chain_dram_bytes, chains

PEERS = {  # the interpreter, then the packages
    "scalesim": [sys.executable, "scalesim==3.0.0", "numpy==2.3.5"],
    "zigzag": [sys.executable, "zigzag-dse==3.10.0"],
    "accelforge": ["python3.12", "accelforge==1.0.467"],
}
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
# For each chain, prints the seconds of the search alone and the DRAM's bytes. Only the DRAM takes
# energy, one unit for a bit, so the mapping with the least energy has the least traffic.
ACCELFORGE = """
import sys, time
from accelforge import Spec
from accelforge.frontend.arch import Arch, Compute, Memory
from accelforge.frontend.workload import Workload
from accelforge.mapper.FFM.main import map_workload_to_arch
from accelforge.util.parallel import set_n_parallel_jobs

def part(kind, name, actions, energy=0, **more):
    actions = [dict(name=action, energy=energy, throughput=1) for action in actions]
    return kind(name=name, actions=actions, area=0, leak_power=0, **more)

def memory(name, bits, energy, keep):
    tensors = dict(keep=keep, may_keep="All")
    return part(Memory, name, ("read", "write"), energy, size=bits, tensors=tensors)

def product(n):
    tensors = {f"T{n}": ["m", f"n{n}"], f"W{n}": [f"n{n}", f"n{n + 1}"], f"T{n + 1}": ["m", f"n{n + 1}"]}
    accesses = [dict(name=name, projection=on, output=name == f"T{n + 1}") for name, on in tensors.items()]
    return dict(name=f"Product{n}", tensor_accesses=accesses)

def search(rows, widths, buffer_kib):
    sizes = {"m": rows} | {f"n{n}": width for n, width in enumerate(widths.split("x"))}
    workload = Workload(
        einsums=[product(n) for n in range(widths.count("x"))],
        iteration_space_shape={loop: f"0 <= {loop} < {size}" for loop, size in sizes.items()},
        bits_per_value={"All": 16},
    )
    dram = memory("Dram", "inf", 1, "~Intermediates")
    buffer = memory("Buffer", 8192 * int(buffer_kib), 0, "All")
    spec = Spec(arch=Arch(nodes=[dram, buffer, part(Compute, "Mac", ["compute"])]), workload=workload)
    start = time.perf_counter()
    found = map_workload_to_arch(spec, print_progress=False, eval_in_detail=False)
    bits = found.data["Total<SEP>energy"].min()
    return time.perf_counter() - start, round(bits / 8)

set_n_parallel_jobs(1)
search(8, "8x8x8", 1)  # compiles its kernels
for chain in sys.argv[1:]:
    print("\\nchain", *search(*chain.split(",")))
"""


def peer_python(name):
    folder = Path(os.environ.get("TILESPAD_PEERS", Path(__file__).parent.parent / ".peers")) / name
    python = folder.absolute() / "bin" / "python"
    if not (folder / "ready").exists():
        interpreter, *packages = PEERS[name]
        if not shutil.which(interpreter) or subprocess.call([interpreter, "-m", "venv", folder]):
            raise SystemExit(f"{name} needs a working {interpreter} on the PATH")
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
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
    command = ("-m", "tilespad", "run", model, "--timing-only", "--set", "schedule.plan=graph")
    (theirs,) = best_seconds(
        lambda: output_of(folder, python, "-c", ZIGZAG, model, *chip), repeats=1
    )
    (ours,) = best_seconds(lambda: output_of(folder, sys.executable, *command), repeats=3)
    return Ratio(
        f"ZigZag ({theirs:.0f} s) / tilespad, ResNet-18 planned as a graph", theirs / ours, 30, True
    )


def accelforge_ratios(folder):
    rows, shares = chains(), []
    names = [",".join(row[key] for key in ("rows", "widths", "buffer_kib")) for row in rows]
    lines = output_of(folder, peer_python("accelforge"), "-c", ACCELFORGE, *names).splitlines()
    found = [line.split()[1:] for line in lines if line.startswith("chain ")]
    theirs = ours = 0
    print("tilespad gets twice the buffer, since it double-buffers and keeps sums in 32 bits.")
    print(f"{'rows,widths,buffer_kib':<26}{'AccelForge':>21}{'tilespad':>23}")
    for name, row, (their_seconds, their_bytes) in zip(names, rows, found, strict=True):
        start = time.perf_counter()
        our_bytes = chain_dram_bytes(row)
        our_seconds = time.perf_counter() - start
        pairs = (float(their_seconds), int(their_bytes)), (our_seconds, our_bytes)
        print(f"{name:<24}", *(f"{seconds:>7.2f} s{size:>11,} B" for seconds, size in pairs))
        theirs, ours = theirs + float(their_seconds), ours + our_seconds
        shares.append(our_bytes / int(their_bytes))
    yield Ratio(
        f"AccelForge ({theirs:.0f} s) / tilespad, {len(rows)} chains", theirs / ours, 1, True
    )
    mean = statistics.geometric_mean(shares)
    yield Ratio("Their DRAM traffic: tilespad / AccelForge, geometric mean", mean, 1)
    yield Ratio("Their DRAM traffic: tilespad / AccelForge, worst", max(shares), 1.3)


def ratios(scalesim_files):
    with tempfile.TemporaryDirectory() as folder:
        yield scalesim_ratio(Path(scalesim_files).absolute(), Path(folder))
        yield zigzag_ratio(Path(folder))
        yield from accelforge_ratios(Path(folder))


if __name__ == "__main__":
    raise SystemExit(report(ratios(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
