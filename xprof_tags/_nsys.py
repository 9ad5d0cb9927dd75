"""Finds Nsight Systems."""

from __future__ import annotations

import re
import shutil
import subprocess


def find() -> str | None:
    return shutil.which("nsys")


def version(nsys: str) -> tuple[int, int] | None:
    """The year and release, or None if it won't say."""
    try:
        said = subprocess.run([nsys, "--version"], capture_output=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"(20\d\d)\.(\d+)", said)
    return (int(found[1]), int(found[2])) if found else None
