"""The report's tags, for a spreadsheet."""

from __future__ import annotations

import csv
from typing import TextIO

from xprof_tags.analysis.renderers.shared import TIMES
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import visible

_NUMBERS = (
    *("rank", "worker", "count"),
    *(f"{time}_ns" for time in TIMES),
    *("step_share", "gpu_ns", "gpu_other_thread_ns"),
)


def render(report: Data, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["name", "path", *_NUMBERS])
    for tag in report["tags"]:
        names = _as_text(tag["name"]), _as_text("/".join(tag["path"]))
        writer.writerow([*names, *(tag[key] for key in _NUMBERS)])


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    name = visible(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
