"""Says what is missing from a capture, and why."""

from __future__ import annotations

import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from xprof_tags._base import run_journal
from xprof_tags.analysis.measure import Report
from xprof_tags.analysis.model import Process
from xprof_tags.cli.run.job import Outcome
from xprof_tags.cli.run.nsys_command import NsysCommand
from xprof_tags.cli.run.plan import Plan

_NSYS_SUFFIXES = (".sqlite", ".nsys-rep", ".qdstrm")
#: Only the job knows whether its Python lacks the nvtx package or has one that is too old.
_SEE_WARNING = "If the job printed a warning about NVTX, that gives the cause and the fix."


def explain(plan: Plan, outcome: Outcome, report: Report | None) -> Iterator[str]:
    """The messages to print after the report. `report` is None if there was no report."""
    files = plan.files()
    if outcome.nsys_error is not None:
        yield f"nsys failed: {outcome.nsys_error}"
    if outcome.exit_code:
        yield f"The job ended with exit code {outcome.exit_code}."
    processes = report.trace.processes if report else []
    if plan.nsys and outcome.journal.opened and not plan.nsys.too_old:
        yield from _explain_nsys(plan.nsys, outcome, files, processes)
    if plan.nsys and outcome.journal.forked:
        yield "nsys dropped the forked workers, so their tags come from the built-in trace."
    if report is None or not (any(len(each.ranges) for each in processes) or report.functions):
        yield f"The capture has no ranges: {_why_no_ranges(plan, outcome, report)}"
    elif plan.auto_tag and not _has_steps(processes) and (why := _why_no_steps(outcome)):
        yield f"--auto found no steps: {why}"
    for position, name in enumerate(plan.tags):
        # Other hosts can't write to the journal, but their tags are in the trace.
        is_in_trace = report and any(name.endswith(f".{tag}") for tag in report.trace.names)
        if position not in outcome.journal.tagged and not is_in_trace:
            yield (
                f"--tag {name} tagged nothing. Name a function or a method, in a module that the "
                "job imports. One in the script is `__main__.NAME`, and needs steps: add --auto."
            )
    if files:
        yield f"For more, run: xprof-tags report {shlex.quote(plan.folder)} -o report.html"


def _has_steps(processes: list[Process]) -> bool:
    return any(len(process.steps) for process in processes)


def _why_no_steps(outcome: Outcome) -> str | None:
    """How far automatic tagging came. None if it found a step."""
    events = outcome.journal.events
    if run_journal.FOUND_STEP in events:
        return None
    if run_journal.WATCHING in events and outcome.exit_code:
        return "the job failed before its first step."
    if run_journal.SAW_LAYER in events:
        return (
            "the script made an optimizer, but only evaluated its model. That is recorded only "
            "without --steps. For steps, call profile_setup() or steps() in the script."
        )
    if run_journal.WATCHING in events:
        return (
            "the job called no layer that has parameters, and ran no backward pass. Calls inside "
            "compiled functions can't be seen, and a Profiler with "
            "enabled=False or auto_tag=False overrides --auto."
        )
    if run_journal.NO_LIBRARY in events:
        return "the job's Python can't import xprof_tags. Install xprof-tags for that Python."
    if run_journal.STARTED in events:
        return (
            "the job imported none of torch, paddle and mxnet, or its Python has a release of "
            "xprof-tags without automatic tagging."
        )
    return (
        "no Python in the job ran the start-up script of --auto, which is on PYTHONPATH. Drop "
        "`python -I`, `-E` and `-S`, and let the job keep that variable, or else add "
        "`import xprof_tags` to the script."
    )


def _why_no_ranges(plan: Plan, outcome: Outcome, report: Report | None) -> str:
    journal = outcome.journal
    if plan.waits_for_request and journal.enabled and not journal.opened:
        return "start_step is 'request', and no `xprof-tags capture` asked for a window."
    if plan.auto_tag and (why := _why_no_steps(outcome)):
        return why
    if not journal.enabled:
        if outcome.exit_code:
            return "the job failed before it turned profiling on. Its error is above."
        return (
            "the script doesn't use xprof_tags, or its Profiler has enabled=False. Add --auto to "
            "find its steps and phases without editing it. " + _about_own_nvtx_ranges(plan)
        ).rstrip()
    if not journal.opened:
        if plan.auto_tag:
            return "the window was never reached. Lower --steps."
        return (
            "the window was never reached. Lower --steps. If the script reports no steps, add "
            "--auto, or call profile_setup() or steps()."
        )
    if not plan.files() or (report and not report.trace.processes):
        return (
            "the window opened, but nothing was recorded in this run's folder. Look above for a "
            "recorder's warning. Keywords given to Profiler() override the options of `run`."
        )
    if report is None:
        return "the window opened, but the files could not be read."
    return "the window opened, but no range began in it. Ranges in compiled code are not recorded."


def _about_own_nvtx_ranges(plan: Plan) -> str:
    """`run` can't tell whether a script has ranges from another library, unless nsys records."""
    if plan.nsys is None:
        return "If it has NVTX ranges of its own, only nsys can record them."
    if plan.nsys.waits_for_window:
        return "If it has NVTX ranges of its own, run it without --steps to record them."
    return ""


def _explain_nsys(
    nsys: NsysCommand, outcome: Outcome, files: list[Path], processes: list[Process]
) -> Iterator[str]:
    """The window opened. Say what part of it, if any, nsys did not record."""
    # These are the views that the report used: nsys's where it is good, and otherwise another.
    mains = [process for process in processes if not process.worker]
    whole = {p.rank for p in mains if p.source == "nsys" and not p.cut_short}
    replaced = {p.rank for p in mains if p.source != "nsys"}
    incomplete = sorted((outcome.journal.opened - whole) | replaced)
    if not incomplete:
        return
    exports = [file for file in files if file.suffix == ".sqlite"]
    streams = [file for file in files if _is_unconverted_stream(file)]
    if not any(file.suffix in _NSYS_SUFFIXES for file in files):
        yield f"The window opened, but nsys wrote no capture. {_why_no_capture(nsys, outcome)}"
    elif streams:
        yield (
            "nsys recorded the job, but did not convert its recording. QdstrmImporter, which comes "
            f"with Nsight Systems, does that: QdstrmImporter -i {shlex.quote(str(streams[0]))}"
        )
    elif exports and all(map(_lacks_nvtx_table, exports)):
        yield f"nsys wrote a capture with no NVTX events. {_why_no_nvtx(nsys, outcome)}"
    elif processes:
        yield (
            f"nsys did not record all of the window of rank {', '.join(map(str, incomplete))}. "
            + _why_incomplete(nsys, outcome, whole)
        )
    if any(process.source == "trace" for process in mains):
        yield "The report takes what nsys missed from the built-in trace, which has no kernels."


def _why_no_capture(nsys: NsysCommand, outcome: Outcome) -> str:
    if outcome.nsys_error is not None:
        return "Its error is above."
    if not nsys.waits_for_window:
        return "Check the flags that decide when it starts, such as --capture-range and --delay."
    return f"It never saw the window's NVTX range. {_SEE_WARNING}"


def _why_no_nvtx(nsys: NsysCommand, outcome: Outcome) -> str:
    if not nsys.traces_nvtx:
        return "Add nvtx to --trace to record them."
    if outcome.exit_code > 128:
        return "It can lose the events of a process that a signal ends."
    if nsys.waits_for_window:  # The capture exists, so the job's NVTX calls did reach nsys.
        return "It saw the window open, and then lost the events. Run the job again."
    return _SEE_WARNING


def _why_incomplete(nsys: NsysCommand, outcome: Outcome, whole: set[int]) -> str:
    if nsys.stops_after_window and whole:
        return "Its capture had ended, as another rank was far ahead. Use --until-exit."
    if outcome.exit_code:
        return "It can lose the last events of a process that doesn't exit normally."
    return f"Flags such as --capture-range and --duration limit its capture. {_SEE_WARNING}"


def _is_unconverted_stream(file: Path) -> bool:
    """nsys leaves its raw recording if its importer is missing or fails."""
    return file.suffix == ".qdstrm" and not file.with_suffix(".nsys-rep").exists()


def _lacks_nvtx_table(export: Path) -> bool:
    """False for a damaged file, which the report has already named."""
    try:
        with closing(sqlite3.connect(f"{export.as_uri()}?mode=ro&immutable=1", uri=True)) as db:
            query = "SELECT 1 FROM sqlite_master WHERE name = 'NVTX_EVENTS'"
            return db.execute(query).fetchone() is None
    except sqlite3.Error:
        return False
