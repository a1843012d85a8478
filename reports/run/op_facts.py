"""What the page says of the op that a reader chooses."""

import math
from collections import Counter
from collections.abc import Iterator

from tilespad._support.flags import toml_text
from tilespad.reports.common.wording import (
    PHASES,
    Document,
    counted,
    energy_text,
    micro,
    nonfinite_count,
    shape_text,
    share_text,
    size_text,
    spoken,
    utilisation_text,
)
from tilespad.reports.run.intervals import can_overlap, interval_of, running_cycles
from tilespad.reports.run.summary import is_measured

Fact = tuple[str, list[str]]  # a title, and its lines
_MOST_TENSORS = 8
_HOST_PHASES = {"tensor_prep": "host copies tiles in", "finalization": "host gathers tiles"}


def cause_of(op: Document) -> Document | None:
    """Earlier releases saved only the unit, so theirs is what the phases tell."""
    if "cause" in op or "bottleneck" not in op:
        return op.get("cause")
    cycles, unit = op["cycles"], op["bottleneck"]
    what = f"{unit} is busiest"
    if op["placement"] == "host":
        what = "runs on the host"
    elif unit == "host":
        phase = max(_HOST_PHASES, key=cycles.__getitem__)
        what = _HOST_PHASES[phase] if 4 * cycles[phase] > cycles["total"] else "launch overhead"
    return {
        "what": what,
        "why": f"Its cycles are {_phases_text(op)}.",
        "remedy": "This file does not say more; run its workload again for a remedy.",
    }


def facts_of(op: Document, members: list[Document], result: Document) -> list[Fact]:
    """Only those that it has. The tensors and the mappings are those of its whole group."""
    inputs, outputs = _outer_tensors(op, members)
    layers = [layer for layer in (op, *members) if "mapping" in layer]
    facts = [
        ("Inputs", _tensors(inputs)),
        ("Outputs", _tensors(outputs)),
        (
            "Attributes",
            [", ".join(f"{k}={toml_text(v)}" for k, v in op["attributes"].items())]
            if "attributes" in op
            else [],
        ),
        ("Tiles", _tiles(op)),
        *(fact for layer in layers for fact in _mapping(layer, is_named=len(layers) > 1)),
        ("Placement", [op["placement"], *filter(None, [op.get("reason")])]),
        *(_work(op, result) if running_cycles(op) else ()),
        ("Error", _error(op["accuracy"]) if is_measured(op) else []),
    ]
    return [fact for fact in facts if fact[1]]


def unit_shares(op: Document, result: Document) -> dict[str, float]:
    """Of the time that it ran or, if the chip also waited for its weights, that it owns."""
    whole, ahead = max(1, running_cycles(op), op["cycles"]["total"]), _ahead(op, result)
    return {unit: n / whole for unit, n in op.get("unit_cycles", {}).items() if unit not in ahead}


def _ahead(op: Document, result: Document) -> dict[str, int]:
    """The units' cycles that do not all lie in that time."""
    whole = max(running_cycles(op), op["cycles"]["total"])
    is_early = can_overlap(result) and op["placement"] != "host"
    working = op.get("unit_cycles", {}).items()
    return {unit: n for unit, n in working if n > whole or (is_early and unit == "host")}


def _outer_tensors(op: Document, members: list[Document]) -> tuple[list[Document], list[Document]]:
    """Ops that quantisation merged into another name real tensors that never exist, so only those
    count that are layers or follow from the first."""
    inputs, outputs = list(op["inputs"]), list(op["outputs"])
    for member in members:
        made = {tensor.get("name") for tensor in outputs} - {None}
        follows = any(tensor.get("name") in made for tensor in member["inputs"])
        follows &= member["op"] != "dequantize" or member is members[-1]
        if follows or "mapping" in member:
            known = made | {tensor.get("name") for tensor in inputs}
            inputs += [tensor for tensor in member["inputs"] if tensor.get("name") not in known]
            outputs += member["outputs"]
    read = {
        t.get("name")
        for member in members
        for t in member["inputs"]
        if member["op"] != "dequantize"
    }
    final = [tensor for tensor in outputs if tensor.get("name", "") not in read]
    if len(inputs) > _MOST_TENSORS:
        inputs.sort(key=lambda tensor: -math.prod(tensor["shape"]))
    return inputs, final or outputs[-1:]


def _tensors(tensors: list[Document]) -> list[str]:
    lines = [
        f"{shape_text(tensor['shape'])} {tensor['dtype']}  {tensor.get('name', '')}".rstrip()
        for tensor in tensors[:_MOST_TENSORS]
    ]
    return lines + [f"and {len(tensors) - len(lines):,} more"] * (len(tensors) > len(lines))


def _tiles(op: Document) -> list[str]:
    tiles = op["tiles"]
    made = f"{counted(tiles['count'], 'output tile')} of {shape_text(tiles['shape'])}"
    made += f", in {counted(tiles['steps'], 'step')}" if "steps" in tiles else ""
    if "buffers" in tiles and "mapping" not in op:
        made += f", with {counted(tiles['buffers'], 'buffer')} for each operand"
    return [made] * bool(tiles["count"])


def _mapping(layer: Document, *, is_named: bool) -> Iterator[Fact]:
    mapping = layer["mapping"]
    where = f"{layer['own_name']}: " * is_named
    where += f"{mapping['unit']} unit, {counted(mapping['cores'], 'core')}"
    where += f", split by {', '.join(mapping['split'])}" * bool(mapping["split"])
    where += ", computed inside its reader" * mapping.get("depth_first", False)
    yield "Mapping", [where]
    yield "Tile", [", ".join(f"{loop}={extent}" for loop, extent in mapping["tile"].items())]
    yield "Loop order", [" \u203a ".join(mapping["order"])] * bool(mapping["order"])
    yield "Loaded once", [", ".join(mapping["keep"])] * bool(mapping["keep"])
    yield "Buffers", _buffers(mapping["buffers"])


def _buffers(counts: dict[str, int]) -> list[str]:
    """A fused op has many operands, most of them alike."""
    usual = [count for count, _ in Counter(counts.values()).most_common(1)]
    others = [f"{n} for {name}" for name, n in counts.items() if n not in usual]
    return [", ".join([*others, f"{n} for each{' other' * bool(others)} operand"]) for n in usual]


def _work(op: Document, result: Document) -> Iterator[Fact]:
    total_cycles, peaks = result["cycles"]["total"], result["peaks"]
    (start, end), owned, moved = interval_of(op), op["cycles"]["total"], op["traffic_bytes"]
    first = op.get("span", [start])[0]
    span = f"{start:,} to {end:,}: {counted(end - start, 'cycle')}"
    yield "Span", [span, *[f"prepared for since {first:,}"] * (first < start)]
    share = f"{owned:,}, {share_text(owned, total_cycles)} of the run"
    share += " (estimated)" * op.get("estimated", False)
    yield "Owned cycles", [share, *[_phases_text(op)] * bool(owned)]
    if utilisation := op.get("matrix_utilisation"):
        work = f"{op['counters']['multiply_adds']:,} multiply-adds"
        peak, roofs = (
            peaks["multiply_adds_per_cycle"],
            peaks.get("multiply_adds_per_cycle_by_format", {}),
        )
        is_wide = max(roofs.values(), default=peak) < peak
        of = f" of {peak:,.0f} a cycle, which its format cannot reach" * is_wide
        yield "Matrix utilisation", [f"{utilisation_text(utilisation)}{of}, with {work}"]
    if op["placement"] == "accelerator":
        yield (
            "Traffic",
            [
                f"{size_text(moved['read'])} in, {size_text(moved['written'])} out; "
                f"{size_text(op['counters']['dram_bytes'])} to or from the DRAM"
            ],
        )
    yield (
        "Work ahead",
        [f"{unit}: {counted(n, 'cycle')}" for unit, n in _ahead(op, result).items()],
    )
    yield "Energy", [micro(energy_text(op["energy_pj"]["total"]))]


def _phases_text(op: Document) -> str:
    cycles = op["cycles"]
    parts = (f"{share_text(cycles[p], cycles['total'])} {spoken(p)}" for p in PHASES if cycles[p])
    return ", ".join(parts)


def _error(accuracy: Document) -> list[str]:
    wild = nonfinite_count(accuracy)
    sizes = f"at most {accuracy['max_ulp']:,} ULP and {accuracy['max_abs']:.2g}"
    return [sizes, *[f"{wild:,} wrong NaN or inf"] * bool(wild)]
