"""The tables of docs/model/area.md: python benchmarks/area.py [CACTI.csv]

Area, power and frames a second beside NVIDIA's estimates for NVDLA (nvdla/doc, doc/primer.rst) and
Gemmini's breakdown (Genc et al., DAC 2021, figure 6, second hand); with a table, beside CACTI too.
"""

import csv
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tilespad

ONE_OP = {"tensors": {"x": {"shape": [64]}}, "ops": [{"op": "neg", "inputs": ["x"], "output": "y"}]}


class Nvdla(NamedTuple):
    """A published row, after the shape of its array, which is assumed."""

    in_channels: int
    out_channels: int
    buffer_kib: int
    gigabytes_per_second: float
    mm2_at_28_nm: float
    mm2_at_16_nm: float
    frames_per_second: float
    mean_mw: float

    @property
    def macs(self):
        return self.in_channels * self.out_channels

    def hardware(self, technology_nm):
        """Each cell is one fp16 or two int8 multiply-adds, as on edge-npu."""
        return {
            "base": "edge-npu",
            "technology_nm": technology_nm,
            "scratchpad": {"bytes": 1024 * self.buffer_kib},
            "vector": {"lanes": max(1, self.macs // 128)},
            "matrix": {
                "dataflow": "mac",
                "rows": self.out_channels,
                "cols": self.in_channels // 2,
                "weight_buffers": 1,
                "rates": {"int4": False, "float8_e4m3fn": False, "float8_e5m2": False},
            },
            "dma": {"bus_bytes": 32 if self.macs > 256 else 8},
            "cache": {"bytes": 1},
            "memory": {"device": "flat", "gigabytes_per_second": self.gigabytes_per_second},
        }


NVDLA = (
    Nvdla(64, 32, 512, 20, 5.5, 3.3, 269, 291),
    Nvdla(64, 16, 256, 15, 3.0, 1.8, 153, 143),
    Nvdla(32, 16, 256, 10, 2.3, 1.4, 93, 80),
    Nvdla(32, 8, 256, 5, 1.7, 1.0, 46, 48),
    Nvdla(16, 8, 256, 2, 1.4, 0.84, 20, 31),
    Nvdla(8, 8, 128, 1, 0.91, 0.55, 7.3, 21),
    Nvdla(8, 4, 128, 0.5, 0.85, 0.51, 3.6, 17),
)
GEMMINI_MM2 = {"16 x 16 array": 0.116, "256 KiB scratchpad": 0.544, "64 KiB accumulator": 0.146}


def run(workload, hardware, **settings):
    return tilespad.run(workload, hardware, settings=settings, values=False).to_dict()


def area_mm2(hardware):
    return run(ONE_OP, hardware, schedule={"plan": "ops"})["area_mm2"]


def resnet50():
    """In int8, as first published: a block strides in its first convolution.

    NVDLA adds the bias and rectifies on the way out of the array, so neither is an op here.
    """
    tensors, ops = {"image": {"shape": [1, 3, 224, 224], "dtype": "int8"}}, []

    def op(name, *inputs, **attributes):
        ops.append({"op": name, "inputs": list(inputs), "output": f"t{len(ops)}", **attributes})
        return ops[-1]["output"]

    def conv(x, channels, kernels, size, stride=1):
        shape = [kernels, channels, size, size]
        tensors[name := f"w{len(ops)}"] = {"shape": shape, "dtype": "int8", "constant": True}
        return op("conv", x, name, stride=stride, padding="same")

    x, channels = op("max_pool", conv("image", 3, 64, 7, 2), kernel=3, stride=2, padding="same"), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if width > 64 and not block else 1
            y = conv(
                conv(conv(x, channels, width, 1, stride), width, width, 3), width, 4 * width, 1
            )
            x = op("add", x if block else conv(x, channels, 4 * width, 1, stride), y)
            channels = 4 * width
    conv(
        op("max_pool", x, kernel=7, stride=1), channels, 1000, 1
    )  # a maximum costs what the mean would
    return {"tensors": tensors, "ops": ops}


def print_table(headers, rows):
    """Each row is a name, then pairs of ours and theirs."""

    def cell(ours, theirs):
        return f"{ours:.3g} / {theirs:.3g} ({ours / theirs - 1:+.0%})"

    lines = [headers, *([name, *(cell(*pair) for pair in pairs)] for name, *pairs in rows)]
    errors = [[abs(ours / theirs - 1) for ours, theirs in pairs] for _, *pairs in rows]
    lines.append(["Mean error", *(f"{mean:.0%}" for mean in np.mean(errors, axis=0))])
    print_markdown(lines)


def print_markdown(lines):
    first, *others = (f"| {' | '.join(line)} |" for line in lines)
    print(first, "|---" * len(lines[0]) + "|", *others, "", sep="\n", flush=True)


def nvdla_tables():
    """Then the fitted constants as they would be fitted now, by least squares of relative errors."""
    workload, areas, speeds, area_terms, power_terms = resnet50(), [], [], [], []
    for chip in NVDLA:
        name = f"{chip.macs:,}, {chip.buffer_kib}, {chip.gigabytes_per_second:g}"
        found = [(area_mm2(chip.hardware(28)), chip.mm2_at_28_nm)]
        found.append((area_mm2(chip.hardware(16)), chip.mm2_at_16_nm))
        areas.append((name, *((ours["total"], theirs) for ours, theirs in found)))
        for ours, theirs in found:
            logic = ours["vector"] + ours["matrix"] + ours["dma"]
            area_terms.append(np.divide([logic, ours["control"], ours["total"]], theirs))
        in_turn = run(workload, chip.hardware(16), schedule={"plan": "ops", "staging": "in-place"})
        result = run(workload, chip.hardware(16))
        pj, mw_per_pj = result["energy_pj"], result["power_mw"] / result["energy_pj"]["total"]
        own_mw = (pj["total"] - pj["dram"] - pj["host"]) * mw_per_pj
        frames = ((1 / one["time_seconds"], chip.frames_per_second) for one in (result, in_turn))
        speeds.append((name, *frames, (own_mw, chip.mean_mw)))
        power_terms.append(np.divide([pj["control"] * mw_per_pj, own_mw], chip.mean_mw))
    print_table(["MACs, KiB, GB/s", "mm² at 28 nm", "mm² at 16 nm"], areas)
    plans = (f'Frames a second, `"{plan}"`' for plan in ("graph", "ops"))
    print_table(["MACs, KiB, GB/s", *plans, 'mW at 16 nm, `"graph"`'], speeds)
    keys = [("area", "logic_factor"), ("area", "control_mm2"), ("energy", "control_pj_per_cycle")]
    changes = [*best_changes(area_terms), *best_changes(power_terms)]
    for (table, key), change in zip(keys, changes, strict=True):
        used = result["hardware"][table][key]
        print(f"{table}.{key} is {used:g}, and fits best at {used * (1 + change):.3g}")
    print()


def best_changes(terms):
    """Rows are the parts to scale and then the total, each over the published total."""
    terms = np.array(terms)
    return np.linalg.lstsq(terms[:, :-1], 1 - terms[:, -1], rcond=None)[0]


def gemmini_rows():
    """At both processes in which it was made, since the figure's is not known."""

    def parts_mm2(technology_nm):
        matrix = {"rows": 16, "cols": 16, "format": "int8", "weight_buffers": 2}
        matrix["rates"] = {"float16": 1 / 1024}  # next to none
        chip = {"base": "axi-dma", "technology_nm": technology_nm, "matrix": matrix}
        large, small = (
            area_mm2(chip | {"scratchpad": {"count": 1, "bytes": 1024 * kib}}) for kib in (256, 64)
        )
        return large["matrix"], large["scratchpad"], small["scratchpad"]

    for (name, theirs), *ours in zip(GEMMINI_MM2.items(), *map(parts_mm2, (22, 16)), strict=True):
        yield name, *((mm2, theirs) for mm2 in ours)


def cacti_errors(path):
    """For each of its rows, of edge-npu with a scratchpad of that size in that process."""
    errors = {"Area": [], "Energy, a read and a write": [], "A read alone": [], "A write alone": []}
    for row in csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()):
        chip = {"base": "edge-npu", "technology_nm": int(row["node_nm"])}
        chip["scratchpad"] = {"bytes": f"{row['kib']} KiB"}
        result = run(ONE_OP, chip, schedule={"plan": "ops"})
        moved = result["memories"]["scratchpad"]
        pj = result["energy_pj"]["scratchpad"] / (moved["read_bytes"] + moved["written_bytes"])
        read_pj, write_pj = float(row["read_pj_per_byte"]), float(row["write_pj_per_byte"])
        area_ratio = result["area_mm2"]["scratchpad"] / float(row["area_mm2"])
        ratios = area_ratio, 2 * pj / (read_pj + write_pj), pj / read_pj, pj / write_pj
        for found, ratio in zip(errors.values(), ratios, strict=True):
            found.append(abs(ratio - 1))
    return errors


def main(cacti=None):
    if cacti:
        errors = cacti_errors(cacti).items()
        rows = ([name, f"{np.mean(found):.1%}", f"{max(found):.0%}"] for name, found in errors)
        print_markdown([["Against CACTI", "Mean error", "Worst"], *rows])
    nvdla_tables()
    print_table(["Part", "mm² at 22 nm", "mm² at 16 nm"], list(gemmini_rows()))


if __name__ == "__main__":
    main(*sys.argv[1:2])
