"""A run's result as terminal tables."""

from collections import Counter

from rich.console import Console

from tilespad.reports.common.console import print_table, say
from tilespad.reports.common.wording import (
    PHASES,
    Document,
    area_text,
    counted,
    energy_text,
    flags_text,
    power_mw,
    power_text,
    rounded_text,
    shape_text,
    share_text,
    shortened,
    size_text,
    spoken,
    time_text,
    title_of,
    utilisation_text,
)
from tilespad.reports.run.components import OFF_CHIP, shares_text
from tilespad.reports.run.groups import with_group_names
from tilespad.reports.run.intervals import can_overlap, running_cycles
from tilespad.reports.run.memories import core_sram_bytes, memories_of
from tilespad.reports.run.summary import (
    bottleneck_text,
    by_operator,
    by_placement,
    dram_text,
    judged_ops,
    wild_ops,
)

_MOST_OPS = 24
_MOST_CORES = 2
_MOST_CAUSES = 3
_MOST_FLAGS = 4  # beside a piece of advice
_NAME_WIDTH = 44
_ODDITIES = {"new_nans": "new NaN", "new_infs": "new infinite", "lost_nonfinite": "wrongly finite"}
_OVERFLOWS = ("wrapped", "saturated")


def print_result(console: Console, result: Document) -> None:
    """The ops, the units, the memories, the totals, and last the bottleneck and what to try."""
    cycles, hardware = result["cycles"], result["hardware"]
    say(
        console,
        f"{title_of(result)}: {cycles['total']:,} cycles, "
        f"{time_text(result['time_seconds'])} at {hardware['clock_mhz']:g} MHz",
        "bold",
    )
    ungrouped, result = result, with_group_names(result)
    ops = result["ops"]
    if len(ops) > _MOST_OPS:
        _print_types(console, result)
        ops = sorted(ops, key=lambda op: -op["cycles"]["total"])[: _MOST_OPS // 2]
        say(console)
        say(console, f"The {len(ops)} costliest of {len(result['ops']):,} ops:")
    (_print_overlapping_ops if can_overlap(result) else _print_ops)(console, ops, result)
    _print_causes(console, result["ops"], cycles["total"])
    _print_accuracy(console, judged_ops(result))
    for op in [op for op in wild_ops(result) if op["placement"] == "host"][:_MOST_OPS]:
        say(console, f"{op['name']} (host) overflows: {op['accuracy']['new_infs']:,} new infinite.")
    _print_units(console, result)
    _print_memories(console, result)
    say(console)
    traffic, capacity = result["traffic_bytes"], core_sram_bytes(result)
    say(
        console,
        f"Moved {size_text(traffic['read'])} in and {size_text(traffic['written'])} out; "
        f"scratchpad peak {size_text(result['scratchpad_peak_bytes'])} of {size_text(capacity)}.",
    )
    if text := dram_text(result):
        say(console, text)
    if utilisation := result.get("matrix_utilisation"):
        peak, done = result["peaks"]["multiply_adds_per_cycle"], result["counters"]["multiply_adds"]
        useful = round(min(done, utilisation * peak * result["cycles"]["total"]))
        is_hosted = any(
            op["counters"]["multiply_adds"] for op in result["ops"] if op["placement"] == "host"
        )
        where = ", on the vector unit or on the host" if is_hosted else " or on the vector unit"
        others = f" ({done - useful:,} more are repeated{where})" * (done > useful)
        rates = set(result["peaks"].get("multiply_adds_per_cycle_by_format", {}).values())
        mix = " for this mix of formats" * (len(rates) > 1)
        say(
            console,
            f"Matrix utilisation {utilisation_text(utilisation)}: "
            f"{useful:,} multiply-adds{others}, at a peak of {peak:,.0f} a cycle{mix}.",
        )
    _print_lines(console, result["counters"])
    _print_costs(console, result)
    _print_placements(console, result)
    _print_search(console, result)
    _print_reasons(console, ungrouped["ops"])
    for note in result.get("notes", ()):
        say(console, f"Note: {note}")
    say(console, result["bottleneck_reason"], "bold")
    if "hint" in result:
        say(console, f"Hint: {result['hint']}", "bold yellow")
    if "advice" in result:
        print_advice(console, result)


def _print_costs(console: Console, result: Document) -> None:
    energy, seconds = result["energy_pj"], result["time_seconds"]
    say(console, f"Energy {energy_text(energy['total'])}{shares_text(energy)}")
    if seconds:
        own_pj = sum(pj for name, pj in energy.items() if name not in ("total", *OFF_CHIP))
        whole, own = (power_text(power_mw(pj, seconds)) for pj in (energy["total"], own_pj))
        say(
            console,
            f"Power {whole} at {rounded_text(1 / seconds)} runs a second; "
            f"{own} without the DRAM and the host.",
        )
    if (model := result.get("model")) and (rate := result.get("tokens_per_second")):
        say(
            console,
            f"{rounded_text(rate)} tokens a second, for {model['batch']:,} x {model['tokens']:,} after "
            f"{model['context']:,}; weights {size_text(model['weight_bytes'])}, "
            f"cache {size_text(model['cache_bytes'])}.",
        )
    if area := result.get("area_mm2"):
        nm = result["hardware"].get("technology_nm")
        process = f" at {nm:g} nm" if nm else ""
        say(console, f"Area {area_text(area['total'])}{process}{shares_text(area)}")


def print_advice(console: Console, document: Document) -> None:
    """The changes that were tried and help."""
    advice = document["advice"]
    say(console)
    say(
        console,
        "What would help most, each simulated alone:"
        if advice
        else "No change that was tried saves 1%.",
    )
    below: list[str] = []
    for entry in advice:
        flags = entry.get("flags") or flags_text(entry["settings"])
        if (count := len(entry["settings"])) > _MOST_FLAGS:
            below.append(f"[{len(below) + 1}] {flags}")
            flags = f"the {count:,} flags at [{len(below)}]"
        say(console, f"{entry['speedup']:6.2f}x  {entry['change']}: {flags}")
    if note := document.get("advice_note"):
        say(console, note)
    for flags in below:
        say(console)
        say(console, flags)


def _print_causes(console: Console, ops: list[Document], whole: int) -> None:
    """The costliest, each spelt out for its own costliest op."""
    by_cause: dict[str, list[Document]] = {}
    for op in sorted(ops, key=lambda op: -op["cycles"]["total"]):
        if "cause" in op and op["cycles"]["total"]:
            by_cause.setdefault(op["cause"]["what"], []).append(op)
    owned = Counter(
        {what: sum(op["cycles"]["total"] for op in its) for what, its in by_cause.items()}
    )
    if owned:
        say(console)
    for what, cycles in owned.most_common(_MOST_CAUSES):
        op, count = by_cause[what][0], counted(len(by_cause[what]), "op")
        say(console, f"{what}: {share_text(cycles, whole)} of the cycles, in {count}", "bold")
        say(console, f"  {shortened(op['name'], _NAME_WIDTH)}: {op['cause']['why']}")
        say(console, f"  {op['cause']['remedy']}")


def _phase_cells(cycles: Document) -> list[str]:
    return [f"{cycles[phase]:,}" for phase in (*PHASES, "total")]


def _print_types(console: Console, result: Document) -> None:
    whole = result["cycles"]["total"]
    rows = [
        [
            total.name,
            f"{total.ops:,}",
            *_phase_cells(total.cycles),
            share_text(total.cycles["total"], whole),
        ]
        for total in by_operator(result)
        if total.cycles["total"]
    ]
    print_table(console, ["op type", "ops", *PHASES, "total", "share"], rows)


def _print_placements(console: Console, result: Document) -> None:
    if (
        all(op["placement"] == "accelerator" for op in result["ops"])
        and len(result["ops"]) <= _MOST_OPS
    ):
        return
    whole = result["cycles"]["total"]
    parts = [
        f"{total.name} {total.ops:,} ({share_text(total.cycles['total'], whole)})"
        for total in by_placement(result)
    ]
    say(
        console,
        f"{counted(len(result['ops']), 'op')}, with their share of the cycles: {', '.join(parts)}.",
    )
    if estimated := [op["cycles"]["total"] for op in result["ops"] if op.get("estimated")]:
        share = share_text(sum(estimated), whole)
        say(
            console,
            f"The cost of {counted(len(estimated), 'op')} on the host is an estimate: {share} of the cycles.",
        )


def _op_cells(op: Document) -> list[str]:
    tiles = op["placement"] + (" (estimated)" if op.get("estimated") else "")
    if op["placement"] == "accelerator":
        buffers = f", {op['tiles']['buffers']} buffer(s)" if "search" in op else ""
        tiles = f"{op['tiles']['count']:,} of {shape_text(op['tiles']['shape'])}{buffers}"
    return [shortened(op["name"], _NAME_WIDTH), op["op"], tiles]


def _limit_text(op: Document) -> str:
    unit = bottleneck_text(op)
    return f"{unit}: {op['cause']['what']}" if "cause" in op and "bottleneck" in op else unit


def _print_ops(console: Console, ops: list[Document], result: Document) -> None:
    rows = [[*_op_cells(op), *_phase_cells(op["cycles"])] for op in ops]
    footer = ["all ops", "", "", *_phase_cells(result["cycles"])]
    print_table(
        console, ["name", "op", "tiles", *PHASES, "total"], rows, left=(0, 1, 2), footer=footer
    )


def _print_overlapping_ops(console: Console, ops: list[Document], result: Document) -> None:
    def timing(op: Document) -> list[str]:
        owned = f"{op['cycles']['total']:,}"
        if not (ran := running_cycles(op)):
            return ["", "", owned, ""]
        return [f"{op['start_cycle']:,}", f"{ran:,}", owned, _limit_text(op)]

    cycles = result["cycles"]
    headers = ["name", "op", "tiles", "start", "ran for", "owns", "bottleneck and cause"]
    rows = [[*_op_cells(op), *timing(op)] for op in ops]
    footer = ["all ops", "", "", "", "", f"{cycles['total']:,}", ""]
    print_table(console, headers, rows, left=(0, 1, 2, 6), footer=footer)
    say(console, "Where ops overlap, the earliest owns the cycle.")
    if cycles["compute"] < cycles["total"]:
        say(console, f"By phase: {', '.join(f'{phase} {cycles[phase]:,}' for phase in PHASES)}.")


def _print_accuracy(console: Console, judged: list[Document]) -> None:
    if len(judged) > _MOST_OPS:
        judged.sort(
            key=lambda op: (
                -sum(op["accuracy"].get(key, 0) for key in (*_ODDITIES, "wrapped")),
                -op["accuracy"]["max_abs"],
            )
        )
        judged = judged[: _MOST_OPS // 4]
    rows = [
        [
            shortened(op["name"], _NAME_WIDTH),
            f"{op['accuracy']['max_ulp']:,}",
            f"{op['accuracy']['max_abs']:.2g}",
            ", ".join(
                f"{op['accuracy'][k]:,} {words}"
                for k, words in (*_ODDITIES.items(), *zip(_OVERFLOWS, _OVERFLOWS, strict=True))
                if op["accuracy"].get(k)
            )
            or "none",
        ]
        for op in judged
    ]
    if rows:
        is_narrow = any("wrapped" in op["accuracy"] for op in judged)
        lost = "out of range" if is_narrow else "new NaNs or infinities"
        headers = ["worst error against float64", "ULP", "absolute", lost]
        print_table(console, headers, rows, left=(0, 3))


def _print_units(console: Console, result: Document) -> None:
    units = {name: unit for name, unit in result["units"].items() if unit["busy_cycles"]}
    shown = {f"core{n}" for n in range(_MOST_CORES)} | {result["bottleneck"].split(".")[0]}
    rows = []
    for name, unit in units.items():
        if name.startswith("core") and name.split(".")[0] not in shown:
            continue
        period = unit["busy_cycles"] + sum(unit["stall_cycles"].values())
        stalls = [
            f"{spoken(cause)} {share_text(cycles, period)}"
            for cause, cycles in Counter(unit["stall_cycles"]).most_common(2)
        ]
        rows.append(
            [
                name,
                f"{unit['busy_cycles']:,}",
                share_text(unit["busy_cycles"], period),
                ", ".join(stalls),
            ]
        )
    if rows:
        print_table(console, ["unit", "busy cycles", "busy", "main stalls"], rows, left=(0, 3))
    if len(rows) < len(units):
        say(console, f"({len(units) - len(rows)} more units of other cores are in --json.)")


def _print_memories(console: Console, result: Document) -> None:
    rows = [
        [
            shortened(memory.name, _NAME_WIDTH),
            memory.place,
            *map(size_text, (*memory.traffic_bytes, memory.peak_bytes)),
            f"of {size_text(memory.capacity_bytes)}" if memory.capacity_bytes else "",
        ]
        for memory in memories_of(result)
        if memory.traffic_bytes
    ]
    if rows:
        headers = ["memory", "where", "read", "written", "peak", ""]
        print_table(console, headers, rows, left=(0, 1, 5))


def _print_lines(console: Console, counters: Document) -> None:
    for key, name in (("cache", "Private cache"), ("l2", "L2")):
        hits, misses = counters[f"{key}_hit_lines"], counters[f"{key}_miss_lines"]
        if hits + misses:
            say(
                console,
                f"{name}: {share_text(hits, hits + misses)} of {hits + misses:,} lines hit.",
            )


def _print_search(console: Console, result: Document) -> None:
    searched = [op for op in result["ops"] if "search" in op]
    if searched:
        saved = sum(op["search"]["fit_cycles"] - op["cycles"]["total"] for op in searched)
        share = share_text(saved, result["cycles"]["total"] + saved)
        say(console, f'The "best" tiles save {saved:,} cycles ({share}) over "fit".')


def _print_reasons(console: Console, ops: list[Document]) -> None:
    names: dict[tuple[str, str], list[str]] = {}
    reasons = {op["name"]: op.get("reason") for op in ops}
    for op in ops:
        if "reason" in op and op["reason"] != reasons.get(op.get("fused_into")):
            names.setdefault((op["placement"], op["reason"]), []).append(op["name"])
    for (placement, reason), found in list(names.items())[:_MOST_OPS]:
        others = f" and {len(found) - 1:,} more" if len(found) > 1 else ""
        say(console, f"{found[0]}{others} ({placement}): {reason}.")
