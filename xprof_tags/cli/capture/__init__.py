"""Capture steps of a running job that has start_step="request", and report on them."""

from __future__ import annotations

import argparse
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from xprof_tags._runtime.capture import protocol
from xprof_tags._settings import config
from xprof_tags.cli import _shared
from xprof_tags.cli.capture import outcome, progress, recording, roll_call
from xprof_tags.cli.capture.channel import CaptureError, Channel, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="the job's output_dir")
    parser.add_argument(
        "--count", type=_count, default=20, metavar="N", help="the number of steps (default: 20)"
    )
    parser.add_argument(
        "--record",
        metavar="LIST",
        help="any of trace, framework and cprofile, or none for a job under nsys "
        "(default: the job's setting, or trace)",
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help="give up after this long (default: wait as long as the job makes steps)",
    )


def main(arguments: argparse.Namespace) -> int:
    """Returns 0 if every rank recorded every step, and 1 if not."""
    record = config.parse_record((arguments.record or "").strip() or "auto", "--record")
    if record and "cprofile" in record:  # cProfile's file has no steps and no tags.
        record = tuple(dict.fromkeys(("trace", *record)))
    options = Options(arguments.folder, arguments.count, record, arguments.timeout)
    results: list[recording.Result] = []
    exit_code = 0
    try:
        with (
            _exit_on_signals(),
            progress.display() as display,
            Channel(options, display) as channel,
        ):
            for job in roll_call.find_jobs(channel):
                results.append(recording.record(channel, job))
    except CaptureError as error:
        for line in error.args:
            _shared.say(line)
        exit_code = 1
    except KeyboardInterrupt:
        _shared.say("Interrupted. The request is withdrawn, and the job trains on.")
        raise
    for result in results:
        if not outcome.show(result, options):
            exit_code = 1
    return exit_code


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Make `kill`, or a terminal that closes, withdraw the request as Ctrl-C does."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGTERM", "SIGHUP"):
                number = getattr(signal, name, None)
                if number is not None and signal.getsignal(number) == signal.SIG_DFL:
                    undo.callback(signal.signal, number, signal.signal(number, leave))
        yield


def _count(text: str) -> int:
    if text.isdecimal() and len(text) < 20 and 1 <= int(text) <= protocol.MAX_COUNT:
        return int(text)
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a number of steps. Use a whole number from 1 to {protocol.MAX_COUNT:,}."
    )


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time. Use seconds, above 0.")
    return seconds
