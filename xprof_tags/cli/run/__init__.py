"""Run a command with profiling on, under nsys where there is one, and report on it."""

from __future__ import annotations

import argparse
import sys

from xprof_tags import ConfigError
from xprof_tags.analysis import TraceError
from xprof_tags.analysis.measure import Report
from xprof_tags.analysis.prepare.selection import StepSelection
from xprof_tags.analysis.render import table
from xprof_tags.cli import _shared
from xprof_tags.cli.run import diagnosis, job
from xprof_tags.cli.run.plan import make_plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [flags for nsys] -- COMMAND..."
    parser.add_argument("--steps", type=_shared.span, metavar="A:B", help="the window: A to B - 1")
    parser.add_argument(
        "--auto", action="store_true", help="find the steps and their phases, with no annotations"
    )
    parser.add_argument("--backend", metavar="NAME", help="default: the imported framework")
    parser.add_argument(
        "--tool",
        choices=("auto", "nsys", "builtin"),
        default="auto",
        help="what records: nsys, or the built-in trace (default: nsys if it is on PATH)",
    )
    parser.add_argument("--record", metavar="LIST", help="any of trace, framework and cprofile")
    parser.add_argument("--memory", action="store_true", help="read memory use for each tag")
    parser.add_argument(
        "-o", "--output", metavar="DIR", help="each run gets a folder in here (default: xprof_out)"
    )
    parser.add_argument(
        "--until-exit", action="store_true", help="let nsys record on after the first window ends"
    )
    parser.add_argument("--dry-run", action="store_true", help="only print the command")


def main(arguments: argparse.Namespace) -> int:
    if not arguments.command:
        raise ConfigError(
            "run needs a command after `--`, as in: xprof-tags run -- python train.py"
        )
    plan = make_plan(
        arguments.command,
        steps=arguments.steps,
        auto_tag=arguments.auto,
        backend=arguments.backend,
        tool=arguments.tool,
        record=arguments.record,
        memory=arguments.memory,
        output=arguments.output,
        until_exit=arguments.until_exit,
        nsys_flags=arguments.passed_on,
    )
    for note in plan.notes:
        _shared.say(note)
    if arguments.dry_run:
        print(plan.shell_command())
        return 0
    outcome = job.execute(plan)
    report = _print_report(plan.folder) if plan.files() else None
    for line in diagnosis.explain(plan, outcome, report):
        _shared.say(line)
    return outcome.exit_code


def _print_report(folder: str) -> Report | None:
    """Print the default table. A report that fails must not replace the job's exit code."""
    try:
        report = _shared.read_report([folder], StepSelection())
    except TraceError as error:
        _shared.say(str(error))
        return None
    _shared.print_warnings(report.warnings)
    try:
        print()
        table.render(report, sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:
        _shared.drop_output()
    return report
