"""Train a small model, and report on it."""

from __future__ import annotations

import argparse

from xprof_tags.cli import _shared
from xprof_tags.cli.demo import training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        metavar="NAME",
        help="torch, paddle, mxnet, or nvtx for NumPy (default: the first that is installed)",
    )


def main(arguments: argparse.Namespace) -> int:
    outcome, folder = training.run(arguments.backend)
    print(outcome + "\n")
    _shared.show(str(folder))
    for trace in sorted(folder.glob("*.trace.json")):
        print(f"\nThe trace is {trace}")
    return 0
