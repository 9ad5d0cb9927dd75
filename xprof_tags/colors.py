"""The palette that all backends share. It is MXNet's, as 0xRRGGBB ints.

Wherever a colour is taken, it may be one of these, its name in any case, any other int, or a
string such as `"#2AA198"`.

The names are RED, GREEN, BLUE, YELLOW, ORANGE, RED1, MAGENTA, VIOLET, BLUE1, CYAN and GREEN1.
"""

from __future__ import annotations

import operator as _operator
import zlib as _zlib
from typing import Any as _Any

from xprof_tags._base import log as _log
from xprof_tags._base import names as _names

RED = 0xFF0000
GREEN = 0x00FF00
BLUE = 0x0000FF
YELLOW = 0xB58900
ORANGE = 0xCB4B16
RED1 = 0xDC322F
MAGENTA = 0xD33682
VIOLET = 0x6C71C4
BLUE1 = 0x268BD2
CYAN = 0x2AA198
GREEN1 = 0x859900

_PALETTE: dict[str, int] = {name: value for name, value in globals().items() if name.isupper()}
_VALUES = tuple(_PALETTE.values())


def for_name(name: object) -> int:
    """Pick a palette colour for a name. It is the same in every process and at every step.

    Args:
        name: A range's name. A leading `Iter-N-`, and anything from a `{` on, is ignored.

    Returns:
        The colour as 0xRRGGBB.

    Example:
        >>> from xprof_tags import colors
        >>> colors.for_name("Iter-3-forward") == colors.for_name("forward")
        True
    """
    stem = _names.split_step(_names.text(name))[1].partition("{")[0]
    return _VALUES[_zlib.crc32(stem.encode()) % len(_VALUES)]


def _parse(color: _Any) -> int | None:
    """A user's colour as 0xRRGGBB. An invalid one gives None, and one warning."""
    if color is None:
        return None
    try:
        if isinstance(color, str):
            word = color.strip().upper()
            if word in _PALETTE:
                return _PALETTE[word]
            if len(word) == 7 and word[0] == "#" and set(word[1:]) <= set("0123456789ABCDEF"):
                return int(word[1:], 16)
        elif not isinstance(color, bool) and 0 <= (value := _operator.index(color)) <= 0xFFFFFFFF:
            return value & 0xFFFFFF
    except Exception:
        pass
    _log.warn_once(
        "color",
        f"{_names.text(color)!r} is not a colour, so its range has none. Use an int such as "
        f"0x2AA198, '#RRGGBB' or one of {', '.join(_PALETTE)}.",
    )
    return None
