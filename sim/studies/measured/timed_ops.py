"""Timings of whole ops. Each is a scenario, which runs as it does in `tilespad.run`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tilespad._support.errors import TilespadError, located
from tilespad._support.spreadsheet import decimal_mark_of, decimal_number
from tilespad.accel.isa.dtypes import dtype_named
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import own_memories
from tilespad.sim.inputs.workload import Request, Workload, open_workload, origin_of
from tilespad.sim.plan.mapping.sieve import NoRoomError
from tilespad.sim.run.runner import Options, run_workload
from tilespad.sim.studies.measured.cases import Bench, Case, Kind, Prediction
from tilespad.sim.studies.measured.sheet import Cells, Sheet

_MOST_GROWTH = 1024
_T = TypeVar("_T")


class Op(NamedTuple):
    """What a row says was run."""

    group: str
    scenario: dict[str, Any] | None  # None if the row does not say enough
    note: str = ""


@dataclass(frozen=True)
class OpCase(Case):
    """A row that can be run on other hardware too. Its `work` is its scenario, as JSON."""

    place: str
    scenario: dict[str, Any] | None


def scenario_of(
    op: str, shapes: Sequence[Sequence[int]], dtype: str, **attributes: Any
) -> dict[str, Any]:
    """One op, from x and further inputs x1, x2 ... to y."""
    tensors = {f"x{n or ''}": {"shape": list(s), "dtype": dtype} for n, s in enumerate(shapes)}
    return {
        "tensors": tensors,
        "ops": [{"op": op, "inputs": list(tensors), "output": "y", **attributes}],
    }


def dtype_of(cells: Cells, default: str = "float16") -> str:
    """The column is optional."""
    return cells.parsed("dtype", dtype_named) if cells.is_filled("dtype") else default


def kind_of_ops(read: Callable[[Cells], Op], *columns: str) -> Kind:
    """For tables with these columns, and either cycles or time_us."""
    return Kind(frozenset(columns), partial(_cases, read))


def in_unit(cycles: int, unit: str, hardware: Hardware) -> float:
    """As the table counts."""
    return cycles if unit == "cycles" else cycles / hardware.clock_mhz


def with_room(
    scenario: dict[str, Any], bench: Bench, use: Callable[[Workload], _T]
) -> tuple[_T, int]:
    """What `use` makes of the workload, and by how much its pinned tiles made the SRAMs grow."""
    growth = 1
    while True:
        description = enlarged(bench, growth).description
        try:
            return use(open_workload(Request(scenario, description))), growth
        except TilespadError as error:
            if not isinstance(error, NoRoomError) or growth >= _MOST_GROWTH:
                error.args = (str(error).removeprefix(f"{origin_of(scenario)}: "),)
                raise
        growth *= 2


def predicted(place: str, scenario: dict[str, Any], unit: str, bench: Bench) -> Prediction:
    """A timing-only run."""
    options = Options(values=False, accuracy=False, causes=False)
    with located(place):
        outcome, growth = with_room(scenario, bench, partial(run_workload, options=options))
    notes = []
    if growth > 1:
        notes.append("its tiles do not fit, so a core's SRAMs were enlarged until they did")
    if any(op["placement"] == "host" for op in outcome.result["ops"]):
        notes.append("it ran on the host, since the cores lack its data type")
    value = in_unit(outcome.result["cycles"]["total"], unit, bench.hardware)
    details = {"scenario": scenario} | ({"srams_enlarged_by": growth} if growth > 1 else {})
    return Prediction(value, "; ".join(notes), details)


def enlarged(bench: Bench, growth: int) -> Bench:
    """With each of a core's SRAMs so many times as large."""
    if growth == 1:
        return bench
    hardware, base = bench.hardware, {"base": bench.description}
    if hardware.scratchpad_names:
        return Bench.of(base | {"scratchpad": {"bytes": growth * hardware.scratchpad.bytes}})
    sizes = {one.name: {"bytes": growth * one.size_bytes} for one in own_memories(hardware)}
    return Bench.of(base | {"sram": sizes})


def _cases(read: Callable[[Cells], Op], sheet: Sheet, bench: Bench | None) -> list[Case]:
    if bench is None:
        raise TilespadError(
            f"{sheet.path}: has timings of whole ops, so name the chip that they were measured "
            "on, as in --hardware tpu-v4; see `tilespad list hardware`"
        )
    if {"cycles", "time_us"}.isdisjoint(sheet.header):
        raise TilespadError(
            f"{sheet.path}: line {sheet.line}: no column has the measurements; add cycles, or "
            "time_us in microseconds"
        )
    unit = "cycles" if "cycles" in sheet.header else "us"
    mark = decimal_mark_of(sheet.column("time_us")) if unit == "us" else ""
    known: dict[str, Prediction] = {}  # for repeats

    def case(cells: Cells) -> Case:
        group, scenario, note = read(cells)
        if unit == "cycles":
            measured: float = cells.number("cycles", most=2**53)
        else:
            measured = cells.parsed("time_us", partial(decimal_number, decimal_mark=mark))
        work = json.dumps(scenario)

        def predict() -> Prediction:
            if scenario and work not in known:
                known[work] = predicted(cells.place, scenario, unit, bench)
            return known[work] if scenario else Prediction(None, note)

        return OpCase(cells.id, group, work, measured, unit, predict, cells.place, scenario)

    return sheet.each(case)
