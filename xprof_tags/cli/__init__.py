"""The `xprof-tags` command. Each module here parses one subcommand's arguments."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from xprof_tags import ConfigError, __version__
from xprof_tags.analysis import TraceError
from xprof_tags.analysis.text import visible
from xprof_tags.cli import demo, doctor, report


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="xprof-tags", description="Says where a training step's time goes."
    )
    top.add_argument("--version", action="version", version=f"xprof-tags {__version__}")
    commands = top.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (report, doctor, demo):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # The terminal may lack a name's letters.
            stream.reconfigure(errors="backslashreplace")
    arguments = parser().parse_args(argv)
    try:
        code: int = arguments.main(arguments)
        sys.stdout.flush()
    except (TraceError, ConfigError) as error:
        print(f"xprof-tags: {visible(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    return code
