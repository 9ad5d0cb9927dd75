"""Says what is missing from a capture, and why."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from xprof_tags._base import run_journal
from xprof_tags.analysis.report import Data
from xprof_tags.cli.run.plan import Run


def explain(
    run: Run, code: int, journal: run_journal.Entries, report: Data | None
) -> Iterator[str]:
    if run.failure is not None:
        yield f"nsys failed: {run.failure}"
    if code:
        yield f"The job ended with exit code {code}."
    if run.nsys and journal[run_journal.FORKED]:
        yield "nsys dropped the forked workers, so their tags come from the built-in trace."
    if report is None or not (report["tags"] or report["functions"]):
        yield "The capture has no ranges: " + _why_empty(run, code, journal)
    elif run.nsys:
        whole = {rank["rank"] for rank in report["ranks"] if not rank["cut_short"]}
        if short := sorted(journal[run_journal.OPENED] - whole):
            yield (
                f"The capture ended before the window of rank {', '.join(map(str, short))} did, so "
                "that was cut short. --until-exit records every rank whole."
            )
    if run.left_files():
        yield f"For more, run: xprof-tags report {shlex.quote(run.folder)} -o report.html"


def _why_empty(run: Run, code: int, journal: run_journal.Entries) -> str:
    if not journal[run_journal.ON]:
        return (
            "the job failed before its first annotation, or has none."
            if code
            else "the script has no annotations, or its Profiler has enabled=False. Loop over "
            "Profiler().steps(loader), and put its phases in prof.range()."
        )
    if not journal[run_journal.OPENED]:
        return (
            "the window was never reached. Lower --steps, or have the script report its steps "
            "with profile_setup() or steps()."
        )
    if run.nsys and not run.left_files():
        return "nsys never saw the window. Install nvtx in the job's Python, or use --tool builtin."
    if not run.left_files():
        return (
            "the window opened, but nothing was written here. Look above for a recorder's warning, "
            "and mind that a Profiler's keywords win over these options."
        )
    return "the window opened, but no range began in it. Ranges in compiled code give nothing."
