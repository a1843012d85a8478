"""The commands and their flags. This imports nothing heavy, so that --help is quick."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import NoReturn

from tilespad._cli.messages import tell
from tilespad._support.version import VERSION


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse would echo some arguments as they were typed."""
        self.print_usage(sys.stderr)
        tell(f"{self.prog}: error: {message}")
        self.exit(2)


def build_parser() -> ArgumentParser:
    """The whole command line."""
    parser = _Parser(
        prog="tilespad",
        description="Simulate tiled operators on a scratchpad accelerator.",
        epilog="Start with: tilespad run activations",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tilespad {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    run = command("run", "simulate a workload: values, cycles by phase, and the bottleneck")
    _add_workload(run)
    _add_run(run)
    run.add_argument(
        "--save-outputs", type=Path, metavar="FILE.npz", help="save the output tensors"
    )

    llm = command("llm", "time a language model: the first token, and tokens a second after it")
    _add_workload(llm)
    for flag, default, summary in (
        ("--prompt", 512, "tokens in each prompt"),
        ("--generate", 128, "tokens to generate after each"),
        ("--batch", 1, "sequences at once"),
    ):
        llm.add_argument(
            flag, type=int, default=default, metavar="N", help=f"{summary} (default: {default})"
        )
    _add_run(llm)

    _add_sweep(command("sweep", "run a grid of settings: the best point and the Pareto front"))

    report = command(
        "report", "write a page and figures from saved JSON; several runs are compared"
    )
    report.add_argument("results", type=Path, nargs="+", metavar="RESULT.json")
    report.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write")

    _add_workload(command("explain", "show tile plans, scratchpad maps, programs and commands"))

    _add_accuracy(command("accuracy", "run one-input kernels on all 65,536 values: cycles, error"))

    validate = command("validate", "compare the model with tables of measured times")
    validate.add_argument("tables", type=Path, nargs="+", metavar="MEASURED.csv")
    validate.add_argument(
        "--hardware",
        metavar="NAME|FILE",
        help="the model to check (default for tables of transfers: axi-dma)",
    )
    summary = "run only a fifth of the rows: for whole ops, those that calibrate does not fit to"
    validate.add_argument("--held-out", action="store_true", help=summary)
    _add_json(validate)
    validate.add_argument(
        "--report", type=Path, metavar="DIR", help="plot predicted against measured"
    )

    calibrate = command("calibrate", "fit hardware keys to tables of measured times")
    calibrate.add_argument("tables", type=Path, nargs="+", metavar="MEASURED.csv")
    summary = "the keys to fit to timings of whole ops, such as matrix.efficiency"
    calibrate.add_argument(
        "--fit", nargs="+", action="extend", default=[], metavar="KEY", help=summary
    )
    calibrate.add_argument(
        "--out", type=Path, required=True, metavar="HARDWARE.toml", help="the file to write"
    )
    calibrate.add_argument(
        "--hardware",
        metavar="NAME|FILE",
        help="the base to start from (default for tables of transfers: axi-dma)",
    )
    _add_json(calibrate)

    listing = command("list", "list operators, presets, examples, language models or plugins")
    kinds = ["ops", "hardware", "examples", "models", "plugins"]
    listing.add_argument("what", type=str.lower, choices=kinds)
    listing.add_argument("name", nargs="?", help="print this one in full")
    _add_plugin(listing)
    return parser


def _add_accuracy(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("ops", nargs="+", metavar="OP", help="an operator, as in exp or gelu:approximate=tanh")
    add("--hardware", metavar="NAME|FILE", help="whose lanes run it (default: smv)")
    summary = "set a key, as in hardware.vector.format=bfloat16"
    add("--set", action="append", default=[], metavar="PATH=VALUE", help=summary)
    add("--dtype", default="float16", metavar="TYPE", help="float16 (default) or bfloat16")
    add("--within", type=float, nargs=2, metavar=("LOW", "HIGH"), help="judge these inputs only")
    _add_plugin(parser)
    _add_json(parser)
    add("--report", type=Path, metavar="DIR", help="plot the error against the input")


def _add_sweep(parser: ArgumentParser) -> None:
    _add_workload(parser)
    add = parser.add_argument
    add(
        "--vary",
        action="append",
        default=[],
        metavar="PATH=V1,V2,...",
        help="values, or ranges A:B:STEP and A:B:x2; PATH+PATH varies two together "
        "(default: the [sweep] table, or tiles and buffers)",
    )
    add(
        "--objective",
        metavar="NAME",
        help="cycles, time, energy, energy-delay, area or power "
        "(default: cycles, or time where clocks differ)",
    )
    add(
        "--limit",
        action="append",
        default=[],
        metavar="NAME=MOST",
        help="what the best point may not exceed, as in area_mm2=4 or power_mw=500",
    )
    add("--values", action="store_true", help="compute the values too, and their error")
    add("--no-accuracy", action="store_true", help="skip the float64 comparison")
    add("--jobs", type=int, metavar="N", help="how many processes (default: every core)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--resume", type=Path, metavar="DIR", help="keep finished points in DIR, and reuse them")
    _add_json(parser)
    add("--csv", type=Path, metavar="FILE", help="save one row for each point")
    add("--report", type=Path, metavar="DIR", help="write a page and figures into DIR")


def _add_run(run: ArgumentParser) -> None:
    run.add_argument("--timing-only", action="store_true", help="skip the values; same cycles")
    run.add_argument("--no-accuracy", action="store_true", help="skip the float64 comparison")
    _add_json(run)
    run.add_argument("--report", type=Path, metavar="DIR", help="write a page and figures into DIR")
    run.add_argument("--trace", type=Path, metavar="FILE", help="write a trace for Perfetto")
    run.add_argument("--advise", action="store_true", help="simulate changes, and list the best")


def _add_workload(parser: ArgumentParser) -> None:
    summary = "a scenario, an ONNX model, a .pt2 file, a SCALE-Sim topology or an example's name"
    parser.add_argument("workload", metavar="WORKLOAD", help=summary)
    parser.add_argument("--hardware", metavar="NAME|FILE", help="replace the workload's hardware")
    for flag, metavar, summary in (
        ("--set", "PATH=VALUE", "set a scenario key, as in schedule.tile=4096"),
        ("--input", "NAME=FILE.npy", "define or replace an input tensor"),
        ("--shape", "NAME=1x128", "give an input's shape without its data"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)
    summary = "convert float tensors to float16, bfloat16 or float32, or time them as int8"
    parser.add_argument("--precision", metavar="TYPE", help=summary)
    summary = "round the weights of products to int4 or int8, in blocks"
    parser.add_argument("--weights", metavar="TYPE", help=summary)
    _add_plugin(parser)


def _add_plugin(parser: ArgumentParser) -> None:
    summary = "run this Python file first, for the operators that it defines"
    parser.add_argument(
        "--plugin", type=Path, action="append", default=[], metavar="FILE.py", help=summary
    )


def _add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE|-", help="save as JSON; - is standard output")
