"""Records the window with Python's own profiler."""

from __future__ import annotations

import os
import sys
import sysconfig
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cProfile import Profile


def new_profile() -> Profile:
    """Raises ImportError if a `profile.py` hides the standard one, without running that file."""
    loaded = sys.modules.get("profile")
    spec = find_spec("profile") if loaded is None else loaded.__spec__
    origin = spec and spec.origin
    standard = os.path.realpath(sysconfig.get_path("stdlib"))
    if origin and os.path.dirname(os.path.realpath(origin)) != standard:
        raise ImportError(
            f"{origin} hides the standard library's `profile`, which cProfile needs. Rename it"
        )
    import cProfile

    return cProfile.Profile()
