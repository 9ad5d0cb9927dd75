"""The colours that the `nvtx` package takes. Several of its names mean another shade in ours."""

from __future__ import annotations

import functools
from importlib import import_module
from typing import Any

_BY_NAME = {
    "blue": 0x0000FF,
    "cyan": 0x00FFFF,
    "darkgreen": 0x006400,
    "green": 0x008000,
    "orange": 0xFFA500,
    "purple": 0x800080,
    "rapids": 0x7400FF,
    "red": 0xFF0000,
    "white": 0xFFFFFF,
    "yellow": 0xFFFF00,
}


def translate(color: Any) -> Any:
    """Return the colour as `xprof_tags.range` takes it. That also warns of an invalid one."""
    if isinstance(color, str):
        if color.lower() in _BY_NAME:
            return _BY_NAME[color.lower()]
        if color.startswith("#") and len(color) == 7:
            return color
    elif not isinstance(color, tuple):
        return color
    try:
        return _ask_matplotlib(color)
    except TypeError:  # The tuple holds something that can't be hashed.
        return color


@functools.lru_cache(maxsize=256)
def _ask_matplotlib(color: object) -> object:
    """As in the nvtx package, Matplotlib's colours work where it is installed."""
    try:
        return import_module("matplotlib.colors").to_hex(color)
    except Exception:
        return color
