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


def last_words(output: bytes) -> str:
    """The end of what nsys printed, in one line and without its progress bars."""
    lines = [line.strip() for line in re.split(r"[\r\n]", output.decode(errors="replace"))]
    return " ".join([line for line in lines if line and "%" not in line][-3:])[:400]
