"""The values of one varied key, from text such as `1,2,8:64:x2` or from a list."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from fractions import Fraction
from typing import Any

import numpy as np

from tilespad._support import limits
from tilespad._support.errors import TilespadError, quoted
from tilespad._support.flags import SHAPE, parsed_value
from tilespad._support.schema import lowered, plain, size_bytes

_NUMBER = r"[-+]?(?:\d[\d_]{0,25}\.?\d{0,20}|\.\d{1,20})(?:e[-+]?\d{1,2})?"
_QUANTITY = re.compile(rf"\s*({_NUMBER})\s*([kmg]i?b?|b)?\s*", re.IGNORECASE)
_RANGE_FORMS = "write A:B:STEP or A:B:x2, as in 256:4096:x2"


def values_of(key: str, given: Any) -> list[Any]:
    """Each value once, in the order given. Sizes become bytes and shapes become lists."""
    if isinstance(given, str):
        items: Iterable[Any] = map(parsed_value, _split(given))
    elif isinstance(given, np.ndarray):
        items = np.atleast_1d(given)
    elif isinstance(given, Set):
        raise TilespadError("a set has no order; pass a list")
    else:
        is_many = isinstance(given, Iterable) and not isinstance(given, Mapping | bytes)
        items = given if is_many else [given]
    expanded = (value for item in items for value in _expanded(key, item))
    values = list(itertools.islice(expanded, limits.SWEEP_POINTS + 1))
    if not values:
        raise TilespadError("has no values; give at least one")
    if len(values) > limits.SWEEP_POINTS:
        raise _too_many()
    return list({identity(value): value for value in values}.values())


def identity(value: Any) -> str:
    """Text that is equal for equal values, which need not be hashable."""
    try:
        return json.dumps(value, sort_keys=True, allow_nan=False)
    except (TypeError, ValueError):
        raise TilespadError(
            f"{quoted(value)} cannot be saved as JSON; use finite numbers, text, lists or tables"
        ) from None


def quantity(key: str, text: str) -> Fraction:
    """An exact number. Units are for keys that count bytes: a tile counts elements."""
    match = _QUANTITY.fullmatch(text)
    if match and match[2] and not _counts_bytes(key):
        raise TilespadError(f"does not count bytes; write {quoted(text.strip())} as a plain number")
    try:
        if match:
            return Fraction(size_bytes(text) if match[2] else match[1])
    except ValueError as error:
        raise TilespadError(str(error)) from None
    raise TilespadError(f"{quoted(text)} is not a number; write one such as 4096 or 0.5")


def number(exact: Fraction) -> int | float:
    """Whole numbers stay integers."""
    return int(exact) if exact.denominator == 1 else float(exact)


def _counts_bytes(key: str) -> bool:
    return "bytes" in lowered(key).rpartition(".")[2] or lowered(key).endswith("host.block")


def _split(text: str) -> list[str]:
    """Cut at the commas outside brackets and quotes."""
    items, depth, quote = [""], 0, ""
    for char in text:
        if quote:
            quote = "" if char == quote else quote
        elif char in "\"'" and (depth or not items[-1].strip()):
            quote = char
        elif char == "," and not depth:
            items.append("")
            continue
        else:
            depth += (char in "[{") - (char in "]}")
        items[-1] += char
    if depth or quote:
        raise TilespadError(f"{quoted(text)} has a bracket or a quote without its partner; add it")
    return [item.strip() for item in items if item.strip()]


def _expanded(key: str, item: Any) -> Iterator[Any]:
    if not isinstance(item, str):
        yield plain(item.tolist() if isinstance(item, np.ndarray) else item)
    elif ":" in item and _QUANTITY.fullmatch(item.partition(":")[0]):
        yield from _range(key, item)
    elif _QUANTITY.fullmatch(item) and _counts_bytes(key):
        yield number(quantity(key, item))
    else:
        yield parsed_value(item) if SHAPE.fullmatch(item) else str(item)


def _range(key: str, text: str) -> Iterator[int | float]:
    parts = [part.strip() for part in text.split(":")]
    if len(parts) != 3 or not all(parts):
        raise TilespadError(f"{quoted(text)} is not a range; {_RANGE_FORMS}")
    multiplies = parts[2][0] in "xX"
    first, last = quantity(key, parts[0]), quantity(key, parts[1])
    step = quantity("the factor", parts[2][1:]) if multiplies else quantity(key, parts[2])
    if (step <= 1 or first <= 0) if multiplies else step == 0:
        mend = "start above 0 and use a factor above 1" if multiplies else "use a step other than 0"
        raise TilespadError(f"the range {quoted(text)} never reaches its end; {mend}")
    if (last - first) * step < 0:
        raise TilespadError(f"the range {quoted(text)} is empty; swap its ends")
    steps = math.log(last / first) / math.log1p(step - 1) if multiplies else (last - first) / step
    if steps >= limits.SWEEP_POINTS:
        raise _too_many()
    value = first
    while min(first, last) <= value <= max(first, last):
        yield number(value)
        # A factor such as 1.001 would otherwise grow the fraction without bound.
        value = (value * step).limit_denominator(10**40) if multiplies else value + step


def _too_many() -> TilespadError:
    return TilespadError(
        f"has more values than the limit of {limits.SWEEP_POINTS:,} points; "
        "use a longer step or a doubling range"
    )
