"""Hardware that was resolved before: laying out a preset is a tenth of a small run or point."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.presets import Chain, hardware_with_chain

_MOST_KEPT = 256
_KEPT: dict[str, tuple[Hardware, Chain]] = {}


def cached_hardware(description: Mapping[str, Any], folder: Path) -> tuple[Hardware, Chain]:
    """`hardware_with_chain`, for callers that change neither. A user's file is always read anew."""
    key = repr(description)  # unlike equality, this tells 1 from true
    if found := _KEPT.get(key):
        return found
    hardware, chain = hardware_with_chain(description, folder)
    if not chain.files:
        if len(_KEPT) >= _MOST_KEPT:
            _KEPT.clear()
        _KEPT[key] = hardware, chain
    return hardware, chain
