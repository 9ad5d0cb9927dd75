"""Compare two runs, tag by tag."""

from __future__ import annotations

import argparse
import json
import math
import sys
from contextlib import suppress
from typing import TextIO

from xprof_tags.analysis import diff
from xprof_tags.analysis.renderers import diff_table
from xprof_tags.analysis.steps import StepSelection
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
    parser.add_argument("after", metavar="B", help="the trace or folder of the run to compare")
    parser.add_argument(
        "--fail-slower",
        type=_parse_percentage,
        metavar="PERCENT",
        help="exit with 1 if a tag is slower by more than this, such as 10%%",
    )
    _shared.add_report_arguments(parser, "table", "json")


def main(arguments: argparse.Namespace) -> int:
    selection = StepSelection(arguments.steps, arguments.step_tag)
    before = _shared.read_summary([arguments.before], selection)
    after = _shared.read_summary([arguments.after], selection)
    threshold = arguments.fail_slower
    tolerance = diff.TOLERANCE if threshold is None else min(threshold, diff.TOLERANCE)
    result = diff.compare(before, after, tolerance)
    _shared.print_warnings(result["warnings"])

    def render(out: TextIO) -> None:
        if _shared.output_format(arguments) == "json":
            print(json.dumps(result, indent=2), file=out)
        else:
            diff_table.render(result, out, arguments.all)

    too_slow = [] if threshold is None else diff.paths_slower_than(result, threshold)
    try:
        _shared.write_output(arguments.output, before.trace.files + after.trace.files, render)
        sys.stdout.flush()
    except BrokenPipeError:  # The exit code of --fail-slower matters even if nobody reads on.
        _shared.drop_output()
    if too_slow:
        paths = ", ".join(too_slow[:10])
        _shared.say(f"These tags are slower by more than {threshold * 100:g}%: {paths}")
        return 1
    return 0
