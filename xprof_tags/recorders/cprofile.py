"""Records the window with Python's own profiler."""

from __future__ import annotations

import os
import sys
import sysconfig
from importlib.util import find_spec
from typing import TYPE_CHECKING

from xprof_tags._fallbacks import Unavailable
from xprof_tags.recorders import Place, Recorder, failed, files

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


def start(place: Place) -> Recorder:
    return _CProfileRecorder(place)


class _CProfileRecorder(Recorder):
    def __init__(self, place: Place) -> None:
        if sys.getprofile() is not None:
            raise Unavailable("another Python profiler is running")
        self._place, self._profile = place, new_profile()
        self._profile.enable()

    def close(self) -> None:
        path = None
        try:
            self._profile.disable()
            path = files.reserve(self._place.folder, files.stem(self._place.rank), ".prof")
            self._profile.dump_stats(path)
        except Exception as error:
            files.discard(path)
            failed("cprofile", self._place, error)

    def disown(self) -> None:
        self._profile.disable()
