"""The tables of a comparison's page."""

from collections.abc import Callable, Sequence

from tilespad.reports.common.tables import (
    BLANK,
    MOST_ROWS,
    PHASE_HEADERS,
    Cell,
    Table,
    count_cell,
    speedup_cell,
)
from tilespad.reports.common.wording import (
    PHASES,
    Document,
    area_text,
    energy_text,
    micro,
    power_mw,
    power_text,
    size_text,
    speedup_text,
    spoken,
    time_text,
    told_apart,
    utilisation_text,
)
from tilespad.reports.comparison.matching import (
    Match,
    Run,
    matched_ops,
    op_speedup,
    speedup,
)
from tilespad.reports.comparison.settings import differences
from tilespad.reports.run.intervals import can_overlap, is_hidden, running_cycles
from tilespad.reports.run.memories import dram_traffic_bytes

_NOTABLY_LONGER = 1.05


def comparison_tables(runs: Sequence[Run]) -> dict[str, Table]:
    """By the id that each has in the page."""
    differing, caption = differences([run.result for run in runs])
    settings = [[Cell(path), *map(Cell, texts)] for path, texts in differing.items()]
    return {
        "runs": _runs(runs),
        "settings": Table(["setting", *map(_name, runs)], settings, caption),
        "phases": _phases(runs),
        "ops": _ops(runs),
    }


def comparison_notes(runs: Sequence[Run]) -> list[str]:
    """What makes a speed-up mean less than it seems to, then each run's own notes."""
    matches, notes = matched_ops(runs), []
    for index, run in enumerate(runs):
        if not all(match.is_same_work(index) for match in matches):
            notes.append(
                f"{run.letter} does not do the same work as A: their ops, shapes or data types differ."
            )
    clocks = [run.result["hardware"]["clock_mhz"] for run in runs]
    if len(set(clocks)) > 1:
        notes.append("The clocks differ, so speed-ups are ratios of time and not of cycles.")
    if overlapping := [run.letter for run in runs if can_overlap(run.result)]:
        notes.append(
            f"Ops may overlap in {', '.join(overlapping)}. Each is compared by the cycles that it "
            "owns, so one that runs behind others gains more than its own speed explains."
        )
    letters: dict[str, list[str]] = {}
    for run in runs:
        for note in run.result.get("notes", ()):
            letters.setdefault(note, []).append(run.letter)
    return notes + [f"{', '.join(found)}: {note}" for note, found in letters.items()]


def _name(run: Run) -> str:
    return f"{run.letter}: {run.name}"


def _runs(runs: Sequence[Run]) -> Table:
    def column(
        value_of: Callable[[Document], float | None], text: Callable[[float, int], str]
    ) -> list[Cell]:
        values = [value_of(run.result) for run in runs]
        texts = iter(told_apart([value for value in values if value is not None], text))
        return [BLANK if value is None else Cell(micro(next(texts)), value) for value in values]

    totals = [run.result["cycles"]["total"] for run in runs]
    speedups = [speedup(runs, index, totals[0], total) for index, total in enumerate(totals)]
    ratios = iter(told_apart([ratio for ratio in speedups if ratio], _speedup_text))
    columns = {
        "run": [Cell(_name(run)) for run in runs],
        "speed-up": [Cell(next(ratios), x) if x else speedup_cell(None) for x in speedups],
        "cycles": list(map(count_cell, totals)),
        "time": column(lambda r: r["time_seconds"], time_text),
        "energy": column(lambda r: r["energy_pj"]["total"], energy_text),
        "power": column(lambda r: power_mw(r["energy_pj"]["total"], r["time_seconds"]), power_text),
        "area": column(lambda r: r.get("area_mm2", {}).get("total"), area_text),
        "moved": column(
            lambda r: r["traffic_bytes"]["read"] + r["traffic_bytes"]["written"], size_text
        ),
        "DRAM traffic": column(dram_traffic_bytes, size_text),
        "scratchpad peak": column(lambda r: r["scratchpad_peak_bytes"], size_text),
        "matrix use": column(lambda r: r.get("matrix_utilisation") or None, _use_text),
        "bottleneck": [Cell(run.result["bottleneck"]) for run in runs],
    }
    if not any(cell.value for cell in columns["matrix use"]):
        del columns["matrix use"]
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def _speedup_text(ratio: float, digits: int) -> str:
    return speedup_text(ratio) if digits == 3 else f"{ratio:,.{digits - 1}f}\u00d7"


def _use_text(share: float, digits: int) -> str:
    return utilisation_text(share) if digits == 3 else f"{100 * share:.{digits - 1}g}%"


def _phases(runs: Sequence[Run]) -> Table:
    rows = []
    for key, name in zip((*PHASES, "total"), (*PHASE_HEADERS[:-1], "total"), strict=True):
        first, *later = (run.result["cycles"][key] for run in runs)
        row = [Cell(name), count_cell(first)]
        for index, cycles in enumerate(later, 1):
            row += [count_cell(cycles), speedup_cell(speedup(runs, index, first, cycles))]
        rows.append(row)
    headers = [f"{run.letter} {what}" for run in runs[1:] for what in ("cycles", "speed-up")]
    return Table(["phase", "A cycles", *headers], rows)


def _ops(runs: Sequence[Run]) -> Table:
    matches, caption = matched_ops(runs), ""
    # A model may begin with hundreds of folded constants.
    matches.sort(key=lambda match: not any(match.cycles(n)["total"] for n in range(len(runs))))
    if len(matches) > MOST_ROWS:
        caption = f"The {MOST_ROWS:,} costliest of {len(matches):,} rows."
        matches.sort(key=lambda match: -max(match.cycles(n)["total"] for n in range(len(runs))))
    phases = [
        phase
        for phase in (PHASES if len(runs) == 2 else ())  # more runs leave no room for them
        if all(run.result["cycles"][phase] for run in runs)
    ]
    headers = ["op", "type", "A cycles"]
    for run in runs[1:]:
        headers += [f"{run.letter} cycles", f"{run.letter} speed-up"]
        headers += [f"in {spoken(phase)}" for phase in phases]
    rows = []
    for match in matches[:MOST_ROWS]:
        types = " + ".join(op["op"] for op in max(match.ops, key=len))
        row = [Cell(match.name), Cell(types), _cycles_cell(match, 0)]
        for index in range(1, len(runs)):
            note = "" if match.is_same_work(index) else "other work"
            row += [_cycles_cell(match, index), speedup_cell(op_speedup(runs, index, match), note)]
            row += [speedup_cell(op_speedup(runs, index, match, phase)) for phase in phases]
        rows.append(row)
    return Table(headers, rows, caption=caption)


def _cycles_cell(match: Match, run: int) -> Cell:
    ops = match.ops[run]
    if not ops:
        return Cell("absent")
    marks = [op["placement"] for op in ops if op["placement"] != "accelerator"]
    marks += ["estimated" for op in ops if op.get("estimated")]
    marks += ["hidden" for op in ops if is_hidden(op)]
    ran, owned = sum(map(running_cycles, ops)), match.cycles(run)["total"]
    marks += [f"ran for {ran:,}"] if ran > _NOTABLY_LONGER * owned else []
    marks += [] if match.is_whole(run) else ["some absent"]
    return count_cell(owned, ", ".join(dict.fromkeys(marks)))
