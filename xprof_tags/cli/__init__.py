"""The `xprof-tags` command. Each module here parses one subcommand's arguments."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence

from xprof_tags import ConfigError, __version__
from xprof_tags.analysis import TraceError
from xprof_tags.cli import _shared, demo, diff, doctor, report, run


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="xprof-tags", description="Says where a training step's time goes."
    )
    top.add_argument("--version", action="version", version=f"xprof-tags {__version__}")
    commands = top.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (run, report, diff, doctor, demo):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return top


def _parse(words: list[str]) -> argparse.Namespace:
    if words[:1] != ["run"]:
        return parser().parse_args(words)
    # What follows `--` is the job's, and what `run` doesn't know before it is for nsys.
    end = words.index("--") if "--" in words else len(words)
    arguments, unknown = parser().parse_known_args(words[:end])
    arguments.passed_on, arguments.command = unknown, words[end + 1 :]
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # The terminal may lack a name's letters.
            stream.reconfigure(errors="backslashreplace")
    arguments = _parse(list(sys.argv[1:] if argv is None else argv))
    try:
        code: int = arguments.main(arguments)
        sys.stdout.flush()
    except (TraceError, ConfigError) as error:
        _shared.say(str(error))
        return 2
    except BrokenPipeError:  # as in `| head`
        _shared.drop_output()
        return 0
    except OSError as error:  # as in `> /dev/full`
        _shared.say(f"{error.filename or 'The output'}: {error.strerror}.")
        _shared.drop_output()
        return 2
    except KeyboardInterrupt:
        return 130
    return code
