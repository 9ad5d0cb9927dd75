"""The `xprof-tags` command. Each subcommand has a module with `add_arguments` and `main`."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from xprof_tags import ConfigError, __version__
from xprof_tags.analysis import TraceError
from xprof_tags.cli import _shared

_COMMANDS = ("run", "capture", "report", "diff", "doctor", "demo")


def parser(names: Sequence[str] = _COMMANDS) -> argparse.ArgumentParser:
    """Build the argument parser. A subcommand's help is the docstring of its module."""
    root = argparse.ArgumentParser(
        prog="xprof-tags", description="Show where a training step's time goes."
    )
    root.add_argument("--version", action="version", version=f"xprof-tags {__version__}")
    commands = root.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name in names:
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return root


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    if argv[:1] != ["run"]:
        # Importing only the command that is asked for saves a fifth of the start-up time.
        names = argv[:1] if argv and argv[0] in _COMMANDS else _COMMANDS
        return parser(names).parse_args(argv)
    # Everything after `--` is the job's command. Unknown flags before it are passed on to nsys.
    separator = argv.index("--") if "--" in argv else len(argv)
    arguments, unknown = parser().parse_known_args(argv[:separator])
    arguments.passed_on, arguments.command = unknown, argv[separator + 1 :]
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit code. Expected failures become one-line messages."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A tag's name may have characters that the terminal's encoding lacks.
            stream.reconfigure(errors="backslashreplace")
    if os.name == "posix" and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        # A launcher can leave SIGCHLD ignored. The kernel would then discard the exit status of
        # each child process, and a job that failed would seem to have succeeded.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    arguments = _parse_arguments(list(sys.argv[1:] if argv is None else argv))
    try:
        exit_code: int = arguments.main(arguments)
        sys.stdout.flush()
    except (TraceError, ConfigError) as error:
        _shared.say(str(error))
        return 2
    except BrokenPipeError:  # The reader closed the pipe, as `| head` does. That is not an error.
        _shared.drop_output()
        return 0
    except OSError as error:  # For example, the output was redirected to a full disk.
        _shared.say(f"{error.filename or 'The output'}: {error.strerror}.")
        _shared.drop_output()
        return 2
    except KeyboardInterrupt:
        return 130
    return exit_code
