"""Say which frameworks' hooks work here, and whether nsys is there."""

from __future__ import annotations

import argparse

from xprof_tags import _doctor
from xprof_tags.analysis.text import visible


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def main(arguments: argparse.Namespace) -> int:
    for line in _doctor.examine():
        print(visible(line), flush=True)
    return 0
