"""Run a command with profiling on, under nsys where there is one, and report on it."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from xprof_tags import ConfigError
from xprof_tags.analysis import TraceError
from xprof_tags.analysis.measure import Report
from xprof_tags.analysis.prepare.selection import StepSelection
from xprof_tags.analysis.render import table
from xprof_tags.cli import _shared
from xprof_tags.cli.run import diagnosis, job
from xprof_tags.cli.run.plan import Plan, make_plan


def _dotted_name(text: str) -> str:
    if "." not in text or not all(part.isidentifier() for part in text.split(".")):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not of the form MODULE.FUNCTION, such as __main__.get_batch."
        )
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [flags for nsys] -- COMMAND..."
    parser.add_argument("--steps", type=_shared.span, metavar="A:B", help="the window: A to B - 1")
    parser.add_argument(
        "--auto", action="store_true", help="find the steps and their phases, with no annotations"
    )
    parser.add_argument(
        "--tag",
        type=_dotted_name,
        action="append",
        default=[],
        metavar="MODULE.FUNCTION",
        help="tag a function, with no edit; the script is __main__; may be repeated",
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
        tags=arguments.tag,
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
    printer = _ReportPrinter(plan)
    outcome = job.execute(plan, on_window_closed=printer.print_early)
    report = printer.print_final()
    for line in diagnosis.explain(plan, outcome, report):
        _shared.say(line)
    return outcome.exit_code


class _ReportPrinter:
    """Prints the default table. A report that fails must not replace the job's exit code."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._report: Report | None = None
        #: The files that the last report was on, with their sizes.
        self._reported: dict[Path, int] = {}

    def print_early(self) -> None:
        """nsys finishes its files only when the job ends, so this leaves them out."""
        files = [file for file in self._plan.files() if file.suffix in (".json", ".prof")]
        if files:
            self._print(files, list(map(str, files)))
            later = " A report with nsys's capture follows when it ends." if self._plan.nsys else ""
            _shared.say(f"The window has closed, and the job goes on.{later}")

    def print_final(self) -> Report | None:
        if _sizes(files := self._plan.files()) != self._reported:
            self._print(files, [self._plan.folder])
        return self._report

    def _print(self, files: list[Path], paths: list[str]) -> None:
        self._report, self._reported = None, _sizes(files)
        try:
            self._report = _shared.read_report(paths, StepSelection(), may_skim=True)
            _shared.print_warnings(self._report.warnings)
            print()
            table.render(self._report, sys.stdout)
            sys.stdout.flush()
        except TraceError as error:
            _shared.say(str(error))
        except BrokenPipeError:
            _shared.drop_output()


def _sizes(files: list[Path]) -> dict[Path, int]:
    return {file: file.stat().st_size for file in files if file.exists()}
