"""What the runs were given that differs, judged by the value in effect rather than by its spelling."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilespad.reports.common.wording import Document, counted, shape_text
from tilespad.reports.run.settings import (
    OpKey,
    flattened,
    keyed_ops,
    op_path,
    shared_settings,
    value_text,
)

_Rows = dict[str, list[str]]  # by path, a text for each run

_MOST_TENSORS, _MOST_OF_OPS = 12, 40
_WIDE_FLOATS = {"float16", "bfloat16", "float32", "float64"}
# How the versions that had no such key behaved.
BEFORE_THE_KEY = {
    "technology_nm": 45,
    "vector.sublanes": 1,
    "vector.reduce_cycles": 0,
    "matrix.weight_buffers": 1,
    "matrix.arrays": 1,
    "matrix.efficiency": 1,
    "matrix.issue_cycles": 0,
    "matrix.load_rows_per_cycle": 1,
    "matrix.least_row_elements": 1,
    "matrix.overlaps_transfers": True,
    "matrix.packs_taps": True,
    "matrix.reloads_factors": False,
    "memory.device": "flat",
    "host.pass_cycles": 0,
    "host.start_cycles": 0,
    "energy.control_pj_per_cycle": 0,
}
# Today's files have all of these, so one that lacks any is from before it was modelled.
_ALWAYS_SAVED = re.compile(r"hardware\.(area|scaling|energy|vector\.(interval|latency)_cycles)\.")
_UNORDERED = re.compile(r"hardware\.(vector\.(types|missing)|sram\..+\.holds|scaling\..+)")


class Differences(NamedTuple):
    """`caption` says what the rows leave out."""

    rows: _Rows
    caption: str


class _Settings:
    """One run's: those `stated`, and those `implied` where it states none."""

    def __init__(self, result: Document) -> None:
        self.result = result
        self.stated = shared_settings(result)
        self.ops = dict(keyed_ops(result["ops"]))
        self._tensors = {
            side: [tensor for op in result["ops"] for tensor in op[side]]
            for side in ("inputs", "outputs")
        }
        self.types = [tensor["dtype"] for some in self._tensors.values() for tensor in some]
        self.implied = {f"hardware.{key}": value for key, value in BEFORE_THE_KEY.items()}
        self.implied |= _derived(self.stated)
        if len(floats := _WIDE_FLOATS.intersection(self.types)) == 1 and not result.get(
            "precision"
        ):
            del self.stated["precision"]
            self.implied["precision"] = floats.pop()
        self.schedules = {
            key: dict(flattened("schedule", op["schedule"])) if "schedule" in op else self.stated
            for key, op in self.ops.items()
            if op["placement"] in ("accelerator", "fused")
        }

    def value(self, path: str, table: dict[str, Any]) -> Any:
        """In effect under `table`, which is the run's or an op's schedule; None if there is none."""
        if path in table:
            is_set = _UNORDERED.fullmatch(path) and isinstance(table[path], list)
            return sorted(table[path], key=str) if is_set else table[path]
        if path == "schedule.buffers":
            if table.get("schedule.tile") == "best":
                return "searched"
            count = self.stated.get("hardware.scratchpad.buffers")
            takes_turns = self.stated.get("hardware.matrix.overlaps_transfers") is False
            multiplies = self.result["counters"]["multiply_adds"]
            return f"{count}, and products take turns" if takes_turns and multiplies else count
        if (name := path.removeprefix("schedule.interface.tensors.")) != path:
            sides = [
                s for s, some in self._tensors.items() if any(t.get("name") == name for t in some)
            ]
            ways = (str(table.get(f"schedule.interface.{side}")) for side in sides)
            return " and ".join(dict.fromkeys(ways)) or None
        return {"schedule.plan": "ops", "schedule.objective": "cycles"}.get(
            path, self.implied.get(path)
        )

    def text(self, path: str, table: dict[str, Any]) -> str:
        """That value, marked if the run did not state it."""
        if (value := self.value(path, table)) is None:
            return "not recorded" if _ALWAYS_SAVED.match(path) else "unset"
        mark = " (as stored)" if path == "precision" else " (default)"
        return value_text(value) + mark * (path not in table)

    def inputs(self, *, by_name: bool, with_constants: bool) -> dict[str, str]:
        """The graph's inputs and constants; or, for want of names, those of every op."""
        if by_name:
            made = {tensor["name"] for tensor in self._tensors["outputs"]}
            found = {
                f"tensors.{t['name']}": t for t in self._tensors["inputs"] if t["name"] not in made
            }
        else:
            found = {
                f"{op_path(key)}, input {n}": tensor
                for key, op in self.ops.items()
                for n, tensor in enumerate(op["inputs"], 1)
            }
        return {
            path: f"{shape_text(t['shape'])} {t['dtype']}"
            + ", constant" * (with_constants and t.get("constant", False))
            for path, t in found.items()
        }

    @property
    def has_names(self) -> bool:
        """Early files do not name their tensors."""
        return all("name" in tensor for some in self._tensors.values() for tensor in some)


def differences(results: Sequence[Document]) -> Differences:
    """The keys of the whole run, then tensors, then what single ops have of their own."""
    runs = [_Settings(result) for result in results]
    rows: _Rows = {}
    remarks = []
    for found, most, noun in (
        (dict(_shared(runs)), None, ""),
        (_of_tensors(runs), _MOST_TENSORS, "tensor"),
        (dict(_of_graphs(runs)) | dict(_of_ops(runs)), _MOST_OF_OPS, "ops' own setting"),
    ):
        rows |= list(found.items())[:most]
        if most and len(found) > most:
            remarks.append(
                f"Only {most} of the {counted(len(found), noun)} that differ are listed."
            )
    if len({frozenset(filter(_ALWAYS_SAVED.match, run.stated)) for run in runs}) > 1:
        remarks.append(
            "An older file lacks some keys of the hardware, which are not compared with it."
        )
    if not _have_whole_graphs(runs):
        remarks.append(
            "An older file does not hold its ops' attributes, its constants or its outputs."
        )
    return Differences(rows, " ".join(remarks))


def _differ(values: Sequence[Any]) -> bool:
    def is_same(a: Any, b: Any) -> bool:
        are_numbers = isinstance(a, int | float) and isinstance(b, int | float)
        return bool(a == b or (are_numbers and float in (type(a), type(b)) and math.isclose(a, b)))

    return not all(is_same(values[0], value) for value in values[1:])


def _shared(runs: Sequence[_Settings]) -> Iterator[tuple[str, list[str]]]:
    paths = dict.fromkeys(path for run in runs for path in run.stated)
    tables = list(dict.fromkeys(map(_table, paths)))

    def place(path: str) -> tuple[bool, bool, int]:
        return path.startswith("hardware."), "." in path, tables.index(_table(path))

    for path in sorted(paths, key=place):
        knowing = [run for run in runs if path in run.stated or not _ALWAYS_SAVED.match(path)]
        if _differ([run.value(path, run.stated) for run in knowing]) and not _is_moot(path, runs):
            yield path, [run.text(path, run.stated) for run in runs]


def _table(path: str) -> str:
    return path.rpartition(".")[0]


def _is_moot(path: str, runs: Sequence[_Settings]) -> bool:
    """Whether the ops end up with the same, whatever the runs ask for."""
    if path in ("precision", "weights"):
        quantises = path == "weights" or any(run.stated.get(path) == "int8" for run in runs)
        is_felt = quantises and _differ([run.result["cycles"] for run in runs])
        return not is_felt and not _differ([run.types for run in runs])
    if not path.startswith("schedule.") or _differ([set(run.schedules) for run in runs]):
        return False
    each = ([run.value(path, run.schedules[key]) for run in runs] for key in runs[0].schedules)
    return bool(runs[0].schedules) and not any(map(_differ, each))


def _of_ops(runs: Sequence[_Settings]) -> Iterator[tuple[str, list[str]]]:
    owning: dict[OpKey, None] = {
        key: None for run in runs for key, own in run.schedules.items() if own is not run.stated
    }
    for key in owning:
        having = [(run, run.schedules[key]) for run in runs if key in run.schedules]
        paths = (path for _, own in having for path in own if path.startswith("schedule."))
        for path in dict.fromkeys(paths):
            values = [run.value(path, own) for run, own in having]
            if _differ(values) and values != [run.value(path, run.stated) for run, _ in having]:
                texts = {run: run.text(path, own) for run, own in having}
                yield f"{op_path(key)}.{path}", [texts.get(run, "absent") for run in runs]


def _have_whole_graphs(runs: Sequence[_Settings]) -> bool:
    return all("outputs" in run.result for run in runs)


def _of_graphs(runs: Sequence[_Settings]) -> Iterator[tuple[str, list[str]]]:
    """The outputs, and the attributes of the ops that all runs have."""
    if not _have_whole_graphs(runs):
        return
    if _differ(outputs := [sorted(run.result["outputs"]) for run in runs]):
        yield "outputs", list(map(value_text, outputs))
    for key in (key for key in runs[0].ops if all(key in run.ops for run in runs)):
        tables = [run.ops[key].get("attributes", {}) for run in runs]
        for name in dict.fromkeys(name for table in tables for name in table if all(tables)):
            if _differ([table.get(name) for table in tables]):
                texts = [value_text(t[name]) if name in t else "unset" for t in tables]
                yield f"{op_path(key)}.{name}", texts


def _of_tensors(runs: Sequence[_Settings]) -> _Rows:
    """Those that more of the runs have come first."""
    by_name = all(run.has_names for run in runs)
    tables = [run.inputs(by_name=by_name, with_constants=_have_whole_graphs(runs)) for run in runs]
    paths = dict.fromkeys(path for table in tables for path in table)
    rows = {path: [table.get(path, "absent") for table in tables] for path in paths}
    differing = (row for row in rows.items() if _differ(row[1]))
    return dict(sorted(differing, key=lambda row: row[1].count("absent")))


def _derived(stated: dict[str, Any]) -> dict[str, Any]:
    """The hardware's keys that follow from others unless they are set."""

    def number(key: str) -> float:
        value = stated.get(f"hardware.{key}")
        return value if isinstance(value, int | float) and value >= 0 else math.nan

    found: dict[str, Any] = {"memory.write_latency_cycles": number("memory.latency_cycles")}
    curve = stated.get("hardware.scaling.sram_energy", [[45, 1]])
    nm = stated.get("hardware.technology_nm", 45)
    pairs = (
        [p for p in curve if isinstance(p, list) and len(p) == 2] if isinstance(curve, list) else []
    )
    factor = next((y for x, y in pairs if x == nm and isinstance(y, int | float)), math.nan)
    for sram in {
        m[1] for path in stated if (m := re.fullmatch(r"hardware\.(sram\..+)\.bytes", path))
    }:
        size_bytes = number(f"{sram}.bytes")
        bank_bytes = min(size_bytes, number(f"{sram}.bank_bytes"))
        growth = (bank_bytes / 2**15) ** min(number("energy.sram_size_exponent"), 2)
        keys = {
            "bank_bytes": size_bytes,
            "pj_per_byte": number("energy.sram_pj_per_byte") * growth * factor,
            "leakage_mw": number("energy.sram_leakage_mw_per_mib") * size_bytes / 2**20 * factor,
        }
        if stated.get(f"hardware.{sram}.shared"):
            keys["bytes_per_cycle"] = number("cores") * number("dma.bus_bytes")
            keys |= {"latency_cycles": number("l2.hit_cycles"), "multicast": True}
        found |= {f"{sram}.{key}": value for key, value in keys.items()}
    return {f"hardware.{key}": value for key, value in found.items() if not math.isnan(value)}
