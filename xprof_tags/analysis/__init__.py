"""Reads trace files and reports where the time goes. It needs no running job or framework.

A trace goes through `read`, `prepare` and `measure`, and becomes one report. `findings`, `diff` and
`render` use that report. docs/internals/architecture.md describes these stages.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from xprof_tags.analysis.api import Report, read_report
from xprof_tags.analysis.model import TraceError
from xprof_tags.analysis.render import report_json

__all__ = ["Report", "TraceError", "load"]


def load(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    steps: str | None = None,
    step_tag: str | None = None,
) -> dict[str, Any]:
    """Read traces and return their report as plain data.

    Args:
        paths: A trace file, a folder of traces, or several of either. Folders are searched
            recursively, and files in them that are not traces are skipped.
        steps: The steps to count, as `"A:B"` for steps A to B - 1. Either bound may be left out.
            The default is all steps.
        step_tag: The name of a range that marks the steps. The default is to use the steps that
            the trace recorded.

    Returns:
        The data that `xprof-tags report --format json` prints, with keys such as `steps`, `tags`,
        `findings` and `warnings`. Times are in nanoseconds. docs/reference/formats.md lists every
        key.

    Raises:
        TraceError: If a file cannot be read, or if `steps` or `step_tag` matches nothing.
        ValueError: If `steps` is not of the form `"A:B"`, or is an empty range.

    Example:
        >>> import tempfile
        >>> from xprof_tags import Profiler, analysis
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     prof = Profiler(enabled=True, backend="nvtx", record="trace", output_dir=folder)
        ...     for step, batch in prof.steps(range(5)):
        ...         with prof.range("forward"):
        ...             pass
        ...     prof.close()
        ...     report = analysis.load(folder, steps="1:4")
        >>> {tag["name"]: tag["count"] for tag in report["tags"]}
        {'data': 3, 'forward': 3}
    """
    return report_json.build(read_report(paths, steps, step_tag))
