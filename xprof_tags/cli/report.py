"""Say where the time goes in traces."""

from __future__ import annotations

import argparse
import json
import sys

from xprof_tags import analysis
from xprof_tags.analysis.renderers import table
from xprof_tags.analysis.text import visible


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a trace, or a folder of them")
    parser.add_argument("--format", choices=("table", "json"), default="table")


def main(arguments: argparse.Namespace) -> int:
    return show(arguments.paths, arguments.format)


def show(paths: list[str], form: str = "table") -> int:
    report = analysis.load(paths)
    for warning in report["warnings"]:
        print(f"xprof-tags: warning: {visible(warning)}", file=sys.stderr)
    if form == "json":
        print(json.dumps(report, indent=2))
    else:
        table.render(report, sys.stdout)
    return 0
