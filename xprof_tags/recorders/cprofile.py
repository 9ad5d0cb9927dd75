"""Records the window with Python's own profiler."""

from __future__ import annotations

import os
import sys
import sysconfig
from importlib.util import find_spec
from typing import TYPE_CHECKING

from xprof_tags.backend import Unavailable
from xprof_tags.recorders import files
from xprof_tags.recorders.base import RecorderContext
from xprof_tags.recorders.profiler_thread import ProfilerRecorder

if TYPE_CHECKING:
    from cProfile import Profile


def new_profile() -> Profile:
    """Raises ImportError if a `profile.py` hides the standard one, without running that file."""
    loaded = sys.modules.get("profile")
    spec = find_spec("profile") if loaded is None else loaded.__spec__
    origin = spec and spec.origin
    standard_library = os.path.realpath(sysconfig.get_path("stdlib"))
    if origin and os.path.dirname(os.path.realpath(origin)) != standard_library:
        raise ImportError(
            f"{origin} hides the standard library's `profile`, which cProfile needs. Rename it"
        )
    import cProfile

    return cProfile.Profile()


class CProfileRecorder(ProfilerRecorder):
    def __init__(self, context: RecorderContext) -> None:
        # From Python 3.12, cProfile follows all threads.
        super().__init__("cprofile", context, thread_local=sys.version_info < (3, 12))

    def _start_profiler(self) -> None:
        if sys.getprofile() is not None:
            raise Unavailable("another Python profiler is running")
        self._profile = new_profile()
        self._profile.enable()

    def _stop_profiler(self) -> None:
        self._profile.disable()
        with files.new_file(self.context.folder, files.stem(self.context.rank), ".prof") as path:
            self._profile.dump_stats(path)
        self.context.files.add(path)

    def _stop_profiler_in_forked_child(self) -> None:
        self._profile.disable()
