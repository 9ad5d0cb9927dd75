"""Small programs that `run` starts beside the job. They may use only the standard library."""

from __future__ import annotations

import sys
from pathlib import Path


def command(name: str) -> list[str]:
    """The command for one of them. Without site-packages, Python starts in milliseconds."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name(f"{name}.py"))]
