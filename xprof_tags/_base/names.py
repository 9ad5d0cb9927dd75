"""Range names: what users may pass, and the names that the library keeps for itself."""

from __future__ import annotations

DOMAIN = "xprof_tags"
WINDOW = "window"
STEP = "step"
MACHINE = "xprof_tags machine"  # how fast and how busy it was
WORKER = "worker"  # marks a worker process
EMPTY_FETCH = "empty fetch"  # marks a step whose fetch found the iterable exhausted


def text(name: object) -> str:
    """Any object as a string that every hook accepts whole."""
    if type(name) is str and name.isascii() and "\0" not in name:
        return name
    if isinstance(name, bytes):
        name = name.decode(errors="backslashreplace")
    try:
        raw = name if isinstance(name, str) else str(name)
    except Exception:
        raw = f"<{type(name).__name__}>"
    # In the hooks a lone surrogate raises, and NUL cuts the name short.
    return str.encode(raw, errors="backslashreplace").decode().replace("\0", "\\x00")


def split_step(name: str) -> tuple[int | None, str]:
    """`Iter-12-forward` as `(12, "forward")`, and any other name as `(None, name)`."""
    if name.startswith("Iter-"):
        dash = name.find("-", 6)
        digits = name[5:dash].removeprefix("-")
        if dash > 0 and digits.isascii() and digits.isdigit() and len(digits) < 19:
            return int(name[5:dash]), name[dash + 1 :]
    return None, name
