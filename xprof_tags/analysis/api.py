"""`Report`, for scripts and notebooks."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

from xprof_tags.analysis import measure, prepare, read
from xprof_tags.analysis.model import TraceError
from xprof_tags.analysis.prepare.selection import StepSelection, parse_span
from xprof_tags.analysis.render import output, output_file, report_json

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def read_report(paths: Paths, steps: str | None, step_tag: str | None) -> measure.Report:
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    selection = StepSelection(None if steps is None else parse_span(steps), step_tag)
    trace = read.read([os.fspath(path) for path in paths], may_skim=not any(selection))
    prepare.prepare(trace, selection)
    return measure.measure(trace)


class Report:
    """A report on traces. It prints as the table, and a notebook shows it as the page.

    The files are read once, here. To see the steps that have run since, make a new Report.

    Args:
        paths: A trace file, a folder of traces, or several of either, such as `Profiler.files`.
        steps: The steps to count, as `"A:B"` for steps A to B - 1. The default is all steps.
        step_tag: The name of a range that marks the steps. The default is to use the steps that
            the trace recorded.

    Raises:
        TraceError: If there is no file, if one cannot be read, or if `steps` or `step_tag` matches
            nothing.
        ValueError: If `steps` is not of the form `"A:B"`, or is an empty range.

    Example:
        >>> from xprof_tags import Profiler, analysis
        >>> with Profiler(enabled=True, backend="nvtx", record="trace") as prof:
        ...     for step, batch in prof.steps(range(5)):
        ...         with prof.range("forward"):
        ...             pass
        >>> print(analysis.Report(prof.files))  # doctest: +ELLIPSIS
        Rank 0 (nvtx): 5 steps (0 to 4), ...
    """

    def __init__(
        self,
        paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        steps: str | None = None,
        step_tag: str | None = None,
    ) -> None:
        self._report = read_report(paths, steps, step_tag)
        if not self._report.trace.files:
            raise TraceError(
                "There are no files to report on. A Profiler writes some only if it is on, as "
                "with enabled=True, and once its window has opened."
            )

    @cached_property
    def _data(self) -> dict[str, Any]:
        return report_json.build(self._report)

    @property
    def data(self) -> dict[str, Any]:
        """The data that `xprof-tags report --format json` prints.

        docs/reference/formats.md lists its keys.

        Example:
            >>> analysis.Report(prof.files).data["steps"]["mean_ns"]  # doctest: +SKIP
        """
        return self._data

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report to a file.

        Args:
            path: Its extension gives the format: `.html`, `.json`, `.csv` or `.perfetto`. Any
                other gives the table.

        Raises:
            TraceError: If the file cannot be written, or is a trace.

        Example:
            >>> analysis.Report(prof.files).save("report.html")  # doctest: +SKIP
        """
        path = os.fspath(path)
        output_format = output.format_of(path)
        render = partial(output.render, self._report, output_format)
        output_file.write(path, output_format, self._report.trace.seen_files, render)

    def __repr__(self) -> str:
        from xprof_tags.analysis.render import table

        return table.as_text(self._report)

    def _repr_html_(self) -> str:
        from xprof_tags.analysis.render import html

        return html.fragment(self._report)
