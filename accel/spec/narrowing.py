"""Hardware cut down to what some function may read, so that unlike systems can share its results."""

from functools import cache, lru_cache
from pathlib import Path

from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.presets import DEFAULT, hardware_with_chain


@lru_cache(maxsize=64)
def narrowed(hardware: Hardware, *keys: str) -> Hardware:
    """With these keys and sections as they are, and all others always the same."""
    return _stand_in().model_copy(update={key: getattr(hardware, key) for key in keys})


@cache
def _stand_in() -> Hardware:
    return hardware_with_chain({"base": DEFAULT}, Path())[0]
