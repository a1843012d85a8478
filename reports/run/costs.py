"""What a run costs besides time, as bars: energy and area by component, and traffic by way."""

from collections import Counter

from tilespad.reports.common.bars import MOST_BARS, Bars, plain_bar
from tilespad.reports.common.wording import (
    ENERGY_UNITS,
    SIZE_UNITS,
    Document,
    area_text,
    energy_text,
    micro,
    power_mw,
    power_text,
    share_text,
    size_text,
    spoken,
)
from tilespad.reports.run.components import NAMES


def energy_bars(result: Document) -> Bars:
    """Power is energy over one time, so the same bars show it."""
    total, parts = _ranked(result["energy_pj"])
    power = sum(max(parts.values(), default=0) >= 1000**n for n in range(1, len(ENERGY_UNITS)))

    def text(picojoules: float) -> str:
        milliwatts = power_mw(picojoules, result["time_seconds"])
        return micro(f"{energy_text(picojoules)}, {power_text(milliwatts)}")

    rows = [
        plain_bar(name, pj / 1000**power, f"{text(pj)} ({share_text(pj, total)})")
        for name, pj in parts.items()
    ]
    return Bars(
        f"Energy and power ({text(total)})",
        rows,
        f"energy ({micro(' ' + ENERGY_UNITS[power]).strip()})",
    )


def area_bars(result: Document) -> Bars:
    """Results of earlier releases have none."""
    total, parts = _ranked(result.get("area_mm2", {"total": 0}))
    rows = [
        plain_bar(name, mm2, f"{micro(area_text(mm2))} ({share_text(mm2, total)})")
        for name, mm2 in parts.items()
    ]
    return Bars(f"Area ({micro(area_text(total))})", rows, "area (mm\u00b2)")


def traffic_bars(result: Document) -> Bars:
    """Nor have they these."""
    ways = sorted(result.get("transfers", ()), key=lambda way: -way["bytes"])
    power = sum(way["bytes"] >= 1024**n for way in ways[:1] for n in range(1, len(SIZE_UNITS)))
    rows = [
        plain_bar(
            " \u2192 ".join(NAMES.get(way[end], way[end]) for end in ("source", "destination")),
            way["bytes"] / 1024**power,
            size_text(way["bytes"]),
        )
        for way in ways[:MOST_BARS]
    ]
    caption = f"The {MOST_BARS} busiest of {len(ways):,} ways. " * (len(ways) > MOST_BARS)
    sent: Counter[str] = Counter()
    for way in ways:
        sent[way["source"]] += way["bytes"]
    for name, memory in result.get("memories", {}).items():
        if memory.get("shared") and sent[name] > (read_bytes := memory["read_bytes"]):
            caption += (
                f"As delivered: by multicast, {name} is read for only {size_text(read_bytes)}. "
            )
    return Bars(
        "Traffic between memories", rows, f"moved ({SIZE_UNITS[power]})", caption=caption.strip()
    )


def _ranked(components: Document) -> tuple[float, dict[str, float]]:
    parts = dict(components)
    total = parts.pop("total")
    names = sorted(filter(parts.get, parts), key=lambda name: -parts[name])[:MOST_BARS]
    return total, {NAMES.get(name) or spoken(name): parts[name] for name in names}
