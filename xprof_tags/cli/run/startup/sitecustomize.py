"""Python runs this as it starts, because `xprof-tags run --auto` puts its folder on PYTHONPATH.

It imports xprof_tags when the program imports a framework, and the environment does the rest. An
earlier import would slow every helper process, and would come before `multiprocessing` has told a
spawned worker what it is. The job may have any Python, so this file keeps to old syntax.
"""

import os
import sys
from importlib.util import find_spec

FOLDER = os.path.dirname(os.path.abspath(__file__))
#: A plug-in's entry point is named after its framework's module.
FRAMEWORKS = ("torch", "paddle", "mxnet", os.environ.get("XPROF_TAGS_BACKEND"))


def note(event: str) -> None:
    """Add an event to the journal of `run`, as `xprof_tags._base.run_journal` does."""
    try:
        with open(os.environ["_XPROF_TAGS_JOURNAL"], "a") as journal:
            journal.write(event + " 0\n")
    except (KeyError, OSError):
        pass


class ImportLibraryFirst:
    """An import hook that acts once, just before the first framework is imported."""

    is_done = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if self.is_done or name not in FRAMEWORKS or "xprof_tags" in sys.modules:
            return None
        self.is_done = True
        try:
            __import__("xprof_tags")
        except Exception as error:
            note("no-library")
            sys.stderr.write(
                f"xprof_tags: --auto can't tag this process, because {sys.executable} can't "
                f"import xprof_tags ({error}). Install xprof-tags for that Python.\n"
            )
            return None
        return find_spec(name)  # The search starts again, now with the library's own import hook.


def run_hidden_sitecustomize() -> None:
    """Run the `sitecustomize` that Python would have found without this one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]
    this = sys.modules.pop(__name__)
    try:
        if find_spec(__name__) is not None:
            __import__(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    note("started")
    try:
        run_hidden_sitecustomize()
    finally:
        sys.meta_path.insert(0, ImportLibraryFirst())  # type: ignore[arg-type]
        if "xprof_tags" not in sys.modules and find_spec("xprof_tags") is None:
            note("no-library")
        elif any(name in sys.modules for name in FRAMEWORKS):  # It is imported already.
            __import__("xprof_tags")
