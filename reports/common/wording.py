"""How numbers and users' text are written, in every kind of report."""

import shlex
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from tilespad._support import structure
from tilespad._support.flags import set_flags

Document = dict[str, Any]  # a saved result, or a part of one

PHASES = structure.PHASES
SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
ENERGY_UNITS = ("pJ", "nJ", "uJ", "mJ", "J")
_UNPRINTABLE = ("Cc", "Cs", "Cf", "Zl", "Zp")
_NOT_IN_XML = "\ufffe\uffff"


def printable(text: object) -> str:
    """Text as typed, with control characters spelt out so that they cannot act."""
    if (typed := str(text)).isprintable():
        return typed
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in _UNPRINTABLE or char in _NOT_IN_XML
        else char
        for char in typed
    )


def shortened(text: str, most: int) -> str:
    """Long names keep their end, which is where layers differ."""
    return text if len(text) <= most else "\u2026" + text[-(most - 1) :]


def spoken(key: str) -> str:
    """A key such as `waiting_for_load` as words."""
    return printable(key).replace("_", " ")


def scaled(value: float, units: Sequence[str], step: int = 1000, digits: int = 3) -> str:
    """In the largest of `units` that keeps the number at 1 or more."""
    index = 0
    while abs(value) >= step - 0.5 / 10 ** (digits - 3) and index < len(units) - 1:
        value /= step
        index += 1
    return f"{rounded_text(value, digits)} {units[index]}"


def size_text(size_bytes: float, digits: int = 3) -> str:
    """Bytes in binary units."""
    return scaled(size_bytes, SIZE_UNITS, 1024, digits)


def time_text(seconds: float, digits: int = 3) -> str:
    """A simulated duration."""
    return scaled(seconds * 1e9, ("ns", "us", "ms", "s"), digits=digits)


def energy_text(picojoules: float, digits: int = 3) -> str:
    """An energy."""
    return scaled(picojoules, ENERGY_UNITS, digits=digits)


def power_text(milliwatts: float, digits: int = 3) -> str:
    """A power."""
    return scaled(milliwatts * 1000, ("uW", "mW", "W", "kW"), digits=digits)


def power_mw(picojoules: float, seconds: float) -> float:
    """Also for a component, and for a result that was saved without `power_mw`."""
    return picojoules / seconds * 1e-9 if seconds else 0


def area_text(mm2: float, digits: int = 3) -> str:
    """An area."""
    return f"{rounded_text(mm2, digits)} mm2"


def rounded_text(value: float, digits: int = 3) -> str:
    """So many significant digits, or all those before the point."""
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:,.{digits}g}"


def micro(quantity: str) -> str:
    """A quantity with its proper symbols, for pages and figures; terminals keep to ASCII."""
    return quantity.replace(" u", " \u00b5").replace(" mm2", " mm\u00b2")


def counted(count: int, noun: str) -> str:
    """As in "1 op" and "2 ops"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def speedup_text(speedup: float) -> str:
    """Never rounded to zero."""
    return (f"{speedup:,.2f}" if speedup >= 0.1 else f"{speedup:.2g}") + "\u00d7"


def nonfinite_count(accuracy: Document) -> int:
    """The elements that are NaN or infinite and should not be, or the other way round."""
    return sum(accuracy[key] for key in ("new_nans", "new_infs", "lost_nonfinite"))


def share_text(part: float, whole: float) -> str:
    """A percentage that never rounds something to nothing, or a part to the whole."""
    share = part / whole if whole else 0
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def utilisation_text(share: float) -> str:
    """A percentage, with two digits even where a large chip is hardly used."""
    return f"{100 * share:.2g}%" if 0.0001 <= share < 0.095 else share_text(share, 1)


def shape_text(shape: Sequence[int]) -> str:
    """A shape, as on the command line."""
    return "x".join(map(str, shape)) or "scalar"


def flags_text(settings: Document) -> str:
    """Settings as they are typed on the command line."""
    return shlex.join(set_flags(settings))


def told_apart(values: Sequence[float], text: Callable[[float, int], str]) -> list[str]:
    """With the fewest digits, from three to seven, at which different values read differently."""
    distinct = set(values)
    for digits in range(3, 8):
        if len(set((texts := {value: text(value, digits) for value in distinct}).values())) == len(
            texts
        ):
            break
    return [texts[value] for value in values]


def title_of(result: Document) -> str:
    """What ran on what."""
    return printable(f"{result['workload']} on {result['hardware_name']}")
