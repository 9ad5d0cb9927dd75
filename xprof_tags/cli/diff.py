"""Compare two runs, tag by tag."""

from __future__ import annotations

import argparse
import json
import sys
from typing import TextIO

from xprof_tags.analysis import diff
from xprof_tags.analysis.renderers import table
from xprof_tags.analysis.steps import Selection
from xprof_tags.cli import _shared


def _percentage(text: str) -> float:
    try:
        if 0 <= (value := float(text.strip().removesuffix("%"))) < float("inf"):
            return value / 100
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is no percentage, such as 10%")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", help="the trace or folder to compare with")
    parser.add_argument("after", metavar="B", help="the trace or folder to judge")
    parser.add_argument(
        "--fail-slower",
        type=_percentage,
        metavar="PERCENT",
        help="exit with 1 if a tag is slower by more than this, such as 10%%",
    )
    _shared.add_reading_arguments(parser, "table", "json")


def main(arguments: argparse.Namespace) -> int:
    selection, gate = Selection(arguments.steps, arguments.step_tag), arguments.fail_slower
    before, after = (_shared.read([p], selection) for p in (arguments.before, arguments.after))
    result = diff.compare(
        before, after, diff.TOLERANCE if gate is None else min(gate, diff.TOLERANCE)
    )
    _shared.warn(result["warnings"])

    def render(out: TextIO) -> None:
        if _shared.chosen_format(arguments) == "json":
            print(json.dumps(result, indent=2), file=out)
        else:
            table.render_diff(result, out, arguments.all)

    failed = [] if gate is None else diff.past_the_gate(result, gate)
    try:
        _shared.write(arguments.output, before.trace.files + after.trace.files, render)
        sys.stdout.flush()
    except BrokenPipeError:  # The gate's answer still counts.
        _shared.drop_output()
    if failed:
        _shared.say(f"slower by over {gate:.0%}: {', '.join(failed[:10])}")
    return 1 if failed else 0
