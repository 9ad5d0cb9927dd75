"""Say which frameworks' hooks work here, and whether nsys is there."""

from __future__ import annotations

import argparse

from xprof_tags.analysis.model.text import visible
from xprof_tags.cli.doctor import checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def main(arguments: argparse.Namespace) -> int:
    for line in checks.examine():
        print(visible(line), flush=True)
    return 0
