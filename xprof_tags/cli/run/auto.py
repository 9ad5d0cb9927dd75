"""Gets automatic tagging into a job that doesn't import this library."""

from __future__ import annotations

import os
import re
from pathlib import Path

from xprof_tags import ConfigError

#: It holds only `sitecustomize.py`, so that it hides none of the job's modules.
_STARTUP_FOLDER = str(Path(__file__).absolute().with_name("startup"))
_PYTHON = re.compile(r"python[\d.]*[a-z]?(\.exe)?")
#: One word of Python's short options, with one that turns off PYTHONPATH or `site`.
_ISOLATING_OPTIONS = re.compile(r"-[bBdiOPqsuvx]*([IES])")


def python_path() -> str:
    """The job's PYTHONPATH, which launchers hand down to their ranks."""
    if os.pathsep in _STARTUP_FOLDER:
        raise ConfigError(
            f"--auto can't put {_STARTUP_FOLDER} on PYTHONPATH, as it has a {os.pathsep!r} in it. "
            "Install xprof-tags in another folder."
        )
    return os.pathsep.join(filter(None, [_STARTUP_FOLDER, os.environ.get("PYTHONPATH")]))


def warnings_for(command: list[str]) -> list[str]:
    """Say before a long job starts that its Python will skip the start-up script."""
    if not _PYTHON.fullmatch(os.path.basename(command[0])):
        return []
    words = iter(command[1:])
    for word in words:
        if match := _ISOLATING_OPTIONS.match(word):
            return [
                f"`python -{match[1]}` skips the start-up script of --auto. Drop that option, or "
                "add `import xprof_tags` to the script."
            ]
        if word in ("-W", "-X"):
            next(words, None)
        elif not word.startswith("-") or word[1:2] in ("c", "m"):
            break
    return []
