"""Compare two runs, or two parts of one run: the whole step and each tag."""

from __future__ import annotations

import argparse
import json
import math
import sys
from contextlib import suppress
from typing import TextIO

from xprof_tags.analysis import diff
from xprof_tags.analysis.model import TraceError
from xprof_tags.analysis.renderers import diff_table
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.steps import StepSelection
from xprof_tags.analysis.summary import Summary
from xprof_tags.analysis.text import duration
from xprof_tags.cli import _shared


def _parse_percentage(text: str) -> float:
    """Parse `10%` or `10` as the fraction 0.1."""
    with suppress(ValueError):
        value = float(text.strip().removesuffix("%"))
        if 0 <= value < math.inf:
            return value / 100
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a valid percentage. Write a number of 0 or more, such as 10%."
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", help="the trace or folder of the baseline run")
    after = parser.add_argument(
        "after",
        metavar="[B]",
        help="the trace or folder of the run to compare (default: other steps of A)",
    )
    # With nargs="?", Python before 3.12 would reject options between the two paths.
    after.required = False
    parser.add_argument(
        "--fail-slower",
        type=_parse_percentage,
        metavar="PERCENT",
        help="exit with 1 if the mean step or a tag is slower by more than this, such as 10%%, "
        "and with 2 if nothing could be judged",
    )
    for flag, run in (("--steps-before", "baseline"), ("--steps-after", "run to compare")):
        parser.add_argument(
            flag, type=_shared.span, metavar="M:N", help=f"replace --steps for the {run}"
        )
    _shared.add_report_arguments(parser, "table", "json")


def main(arguments: argparse.Namespace) -> int:
    _shared.check_output(arguments)
    if arguments.after is None:
        spans = {
            span or arguments.steps for span in (arguments.steps_before, arguments.steps_after)
        }
        if None in spans or len(spans) == 1:
            _shared.say(
                "Give a second run to compare with, or choose two parts of this one, as in "
                "--steps-before 10:40 --steps-after 40:70."
            )
            return 2
    before = _read_run(arguments.before, arguments, "before")
    after_path = arguments.before if arguments.after is None else arguments.after
    after = _read_run(after_path, arguments, "after")
    threshold = arguments.fail_slower
    tolerance = diff.TOLERANCE if threshold is None else min(threshold, diff.TOLERANCE)
    result = diff.compare(before, after, tolerance)
    # With a gate, the reason for having no verdict is an error, and comes last.
    error = None if threshold is None else diff.why_nothing_was_judged(result)
    _shared.print_warnings([warning for warning in result["warnings"] if warning != error])

    def render(out: TextIO) -> None:
        if _shared.output_format(arguments) == "json":
            print(json.dumps(result, indent=2), file=out)
        else:
            diff_table.render(result, out, arguments.all)

    try:
        inputs = before.trace.seen_files + after.trace.seen_files
        _shared.write_output(arguments, inputs, render)
        sys.stdout.flush()
    except BrokenPipeError:  # The exit code of --fail-slower matters even if nobody reads on.
        _shared.drop_output()
    if error:
        _shared.say(f"--fail-slower could judge nothing. {error}")
        return 2
    return 0 if threshold is None else _apply_gate(result, threshold)


def _read_run(path: str, arguments: argparse.Namespace, side: str) -> Summary:
    """Read the run `before` or `after`, with its own steps if they were given."""
    own_span = getattr(arguments, f"steps_{side}")
    selection = StepSelection(own_span or arguments.steps, arguments.step_tag)
    try:
        return _shared.read_summary([path], selection, latest=arguments.latest)
    except TraceError as error:
        if own_span is None:
            raise
        raise TraceError(str(error).replace(": --steps ", f": --steps-{side} ")) from None


def _apply_gate(result: Data, threshold: float) -> int:
    """Say why the gate of `--fail-slower` fails, if it does, and return the exit code."""
    limit, step = f"{threshold * 100:g}%", result["step"]
    is_step_slower = diff.is_slower_than(step, threshold)
    if is_step_slower:
        times = f"from {duration(step['before_ns'])} to {duration(step['after_ns'])}"
        on_rank = f" on rank {step['rank']}" if len(result["ranks"]) > 1 else ""
        if (step["ratio"] or math.inf) <= 1 + threshold:
            times += ", where the first includes a warm-up or waits for a CPU"
        _shared.say(f"The mean step{on_rank} is slower by more than {limit}: {times}.")
    if paths := diff.paths_slower_than(result, threshold):
        _shared.say(f"These tags are slower by more than {limit}: {', '.join(paths[:10])}")
    return 1 if is_step_slower or paths else 0
