"""A SCALE-Sim configuration as a hardware table. docs/reference/scalesim.md explains the mapping."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from tilespad._support.errors import TilespadError, located, quoted, unknown
from tilespad._support.spreadsheet import whole_number
from tilespad._support.text import read_text

SUFFIXES = (".cfg", ".ini")

_CLOCK_MHZ = 1000  # so that bytes a cycle are gigabytes a second
_BURST_BEATS = 16
_MOST_SIDE = 2**16
_MOST_SRAM_KIB = 2**30
_MOST_BYTES_PER_CYCLE = 2**20
_MOST_KEYS_LISTED = 8

_SRAMS = ("IfmapSramSzkB", "FilterSramSzkB", "OfmapSramSzkB")
_UNMODELLED = {
    "SparsitySupport": "every layer runs dense",
    "IfmapCustomLayout": "the scratchpads have no banks or conflicts",
    "FilterCustomLayout": "the scratchpads have no banks or conflicts",
    "UseRamulatorTrace": "the DRAM has one latency and one bandwidth",
}
_READ = ("ArrayHeight", "ArrayWidth", "Dataflow", "InterfaceBandwidth", "Bandwidth", *_SRAMS)
_KEYS = {key.lower(): key for key in (*_READ, *_UNMODELLED)}
_KEYS |= {key.lower().removesuffix("kb"): key for key in _SRAMS}  # as SCALE-Sim 1 spells them
# These name outputs and trace addresses, or size the parts that the notes call unmodelled.
_WITHOUT_EFFECT = re.compile(
    r"runname|topologycsvloc|(ifmap|filter|ofmap)offset|(read|write)requestbuffer"
    r"|(onchip)?memorybank(s|ports)|(ifmap|filter)srambank(bandwidth|num|port)"
    r"|sparserep|optimizedmapping|blocksize|randomnumbergeneratorseed"
)
_SETTING = re.compile(r"([^:=]+)[:=](.*)")
_QUOTES = "\"'\u201c\u201d\u2018\u2019"


class _Setting(NamedTuple):
    place: str  # its line and key, for messages
    text: str


def read_config(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The table, and sentences on what it changes or leaves out."""
    text = read_text(path)
    with located(str(path)):
        settings, notes = _settings(text)
        rows, cols = (_count(settings, key, _MOST_SIDE) for key in ("ArrayHeight", "ArrayWidth"))
        dataflow = _keyword(_required(settings, "Dataflow"), ("ws", "os", "is"))
        table = {
            "base": "axi-dma",
            "clock_mhz": _CLOCK_MHZ,
            "matrix": {"rows": rows, "cols": cols, "dataflow": dataflow},
            "scratchpad": _scratchpad(settings, notes),
            **_memory_path(settings, rows + cols, notes),
        }
        notes += [
            f"{key} is not modelled: {instead}."
            for key, instead in _UNMODELLED.items()
            if key in settings and _is_on(settings[key])
        ]
    return table, [f"{path.name}: {note}" for note in notes]


def _settings(text: str) -> tuple[dict[str, _Setting], list[str]]:
    """No key means two things in two sections, so sections are not told apart."""
    settings: dict[str, _Setting] = {}
    strangers = []
    for number, whole_line in enumerate(text.split("\n"), 1):
        line = re.split(r"[#;]", whole_line, maxsplit=1)[0].strip().strip("\u200b\ufeff")
        if not line or line.startswith(("[", "```")):
            continue
        if not (match := _SETTING.fullmatch(line)):
            raise TilespadError(
                f"line {number}: {quoted(line)} is not a setting; write it as in ArrayHeight: 32, "
                "or start it with #"
            )
        spelling = re.sub(r"[\s_-]", "", match[1]).lower()
        if key := _KEYS.get(spelling):
            setting = _Setting(f"line {number}: {key}", match[2].strip().strip(_QUOTES).strip())
            if (first := settings.setdefault(key, setting)).text != setting.text:
                raise TilespadError(
                    f"{setting.place} is given twice, as {quoted(first.text)} and "
                    f"{quoted(setting.text)}; keep one"
                )
        elif not _WITHOUT_EFFECT.fullmatch(spelling):
            strangers.append(f"{quoted(match[1].strip())} (line {number})")
    listed = ", ".join(strangers[:_MOST_KEYS_LISTED]) + ", ..." * (
        len(strangers) > _MOST_KEYS_LISTED
    )
    return settings, [f"unknown keys are ignored: {listed}."] if strangers else []


def _required(settings: dict[str, _Setting], key: str) -> _Setting:
    if key not in settings:
        raise TilespadError(
            f"{key} is missing; add it under [architecture_presets], or check its spelling"
        )
    return settings[key]


def _count(settings: dict[str, _Setting], key: str, most: int) -> int:
    place, text = _required(settings, key)
    with located(place):
        # SCALE-Sim 1 writes a range of sizes as 32,128; no array has a side of 32,128.
        if "," in text and key not in _SRAMS:
            raise TilespadError(f"{quoted(text)} could be one number or several; write one")
        count = whole_number(text)
        if not 0 < count <= most:
            raise TilespadError(f"should be from 1 to {most:,}, not {count:,}")
    return count


def _keyword(setting: _Setting, choices: tuple[str, ...]) -> str:
    for choice in choices:
        if choice.lower() == setting.text.lower():
            return choice
    raise TilespadError(f"{setting.place}: {unknown('value', setting.text, choices)}")


def _is_on(setting: _Setting) -> bool:
    return setting.text.lower() not in ("", "false", "no", "off", "0")


def _scratchpad(settings: dict[str, _Setting], notes: list[str]) -> dict[str, int]:
    """Any operand may lie in any of our scratchpads, so their total is what is kept."""
    sizes_kib = [_count(settings, key, _MOST_SRAM_KIB) for key in _SRAMS]
    each_bytes = sum(sizes_kib) * 1024 // len(sizes_kib)
    if len(set(sizes_kib)) > 1:
        notes.append(
            "the SRAMs of {:,}, {:,} and {:,} KiB ".format(*sizes_kib)
            + f"are read as three scratchpads of {each_bytes:,} bytes, which hold the same total."
        )
    return {"count": len(sizes_kib), "bytes": each_bytes, "buffers": 2}


def _memory_path(settings: dict[str, _Setting], edge: int, notes: list[str]) -> dict[str, Any]:
    """The DRAM, and a DMA that is wide enough to leave the limit to it."""
    mode = settings.get("InterfaceBandwidth")
    bus_bytes = _power_of_two(2 * edge)  # a float16 for each row and column, every cycle
    if mode and _keyword(mode, ("CALC", "USER")) == "USER":
        place, text = _required(settings, "Bandwidth")
        first, *others = (part.strip() for part in text.split(","))
        # In 1,024 the comma groups digits: no list holds the number 024.
        is_grouped = any(re.fullmatch(r"0\d\d", part) for part in others)
        given = {"Bandwidth": _Setting(place, text if is_grouped else first)}
        bytes_per_cycle = _count(given, "Bandwidth", _MOST_BYTES_PER_CYCLE)
        bus_bytes = max(bus_bytes, _power_of_two(bytes_per_cycle))
        notes.append(
            f"Bandwidth{', the first of its list,' * any(others)} is read as {bytes_per_cycle:,} "
            "bytes a cycle for all DRAM traffic; in SCALE-Sim 3 it limits only the output."
        )
    else:
        bytes_per_cycle = 2 * bus_bytes
        notes.append(
            "InterfaceBandwidth is not USER, so the DRAM is assumed to move "
            f"{bytes_per_cycle:,} bytes a cycle, enough to feed the array."
        )
    return {
        "dma": {
            "bus_bytes": bus_bytes,
            "burst_beats": _BURST_BEATS,
            "boundary_bytes": max(4096, _BURST_BEATS * bus_bytes),
        },
        "memory": {"gigabytes_per_second": bytes_per_cycle},
    }


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
