"""Say which frameworks' hooks work here, and whether nsys is there."""

from __future__ import annotations

import argparse

from xprof_tags.analysis.model.text import visible
from xprof_tags.cli.doctor import checks, gpu


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpu",
        action="store_true",
        help="instead, check the report against loops with known answers on this machine's GPU; "
        "exit with 1 if an answer is wrong, and with 2 if there is no verdict",
    )


def main(arguments: argparse.Namespace) -> int:
    if arguments.gpu:
        return gpu.main()
    for line in checks.examine():
        print(visible(line), flush=True)
    return 0
