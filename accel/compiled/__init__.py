"""Some of the machine's rules again, in C++. Each use of them has Python to fall back on."""

from contextlib import suppress

__all__ = ["IS_BUILT", "native"]

IS_BUILT = False  # an install without a C++ compiler goes without
with suppress(ImportError):
    from tilespad.accel.compiled import native

    IS_BUILT = True
