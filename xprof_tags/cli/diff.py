"""Compare two runs, or two parts of one run: the whole step and each tag."""

from __future__ import annotations

import argparse
import json
import math
import sys
from contextlib import suppress
from typing import TextIO

from xprof_tags.analysis import diff
from xprof_tags.analysis.diff import gate
from xprof_tags.analysis.measure import Report
from xprof_tags.analysis.model import TraceError
from xprof_tags.analysis.prepare.selection import StepSelection
from xprof_tags.analysis.render import diff_json, diff_table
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
        "and with 2 if that can't be ruled out",
    )
    for flag, run in (("--steps-before", "baseline"), ("--steps-after", "run to compare")):
        parser.add_argument(
            flag, type=_shared.span, metavar="M:N", help=f"replace --steps for the {run}"
        )
    _shared.add_report_arguments(parser, "table", "json", "html")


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
    exit_code, messages = (0, []) if threshold is None else gate.apply(result, threshold)
    # What the gate says comes last, and only once.
    repeated = result.unjudged if exit_code == 2 else []
    _shared.print_warnings([warning for warning in result.warnings if warning not in repeated])

    def render(out: TextIO) -> None:
        output_format = _shared.output_format(arguments)
        if output_format == "json":
            print(json.dumps(diff_json.build(result), indent=2), file=out)
        elif output_format == "html":
            from xprof_tags.analysis.render import diff_html  # Jinja is slow to import.

            diff_html.render(result, before, after, out)
        else:
            diff_table.render(result, out, arguments.all)

    try:
        inputs = before.trace.seen_files + after.trace.seen_files
        _shared.write_output(arguments, inputs, render)
        sys.stdout.flush()
    except BrokenPipeError:  # The exit code of --fail-slower matters even if nobody reads on.
        _shared.drop_output()
    for message in messages:
        _shared.say(message)
    return exit_code


def _read_run(path: str, arguments: argparse.Namespace, side: str) -> Report:
    """Read the run `before` or `after`, with its own steps if they were given."""
    own_span = getattr(arguments, f"steps_{side}")
    selection = StepSelection(own_span or arguments.steps, arguments.step_tag)
    try:
        return _shared.read_report([path], selection, latest=arguments.latest)
    except TraceError as error:
        if own_span is None:
            raise
        raise TraceError(str(error).replace(": --steps ", f": --steps-{side} ")) from None
