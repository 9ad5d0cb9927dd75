"""Prints a capture's report, and says what is missing from it."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections import defaultdict
from contextlib import suppress

from xprof_tags._runtime.capture.protocol import Stage
from xprof_tags.analysis import TraceError
from xprof_tags.analysis.measure import Rank
from xprof_tags.analysis.model.text import pluralize
from xprof_tags.cli import _shared
from xprof_tags.cli.capture.channel import Options
from xprof_tags.cli.capture.processes import describe_each, name_ranks
from xprof_tags.cli.capture.recording import Part, Result

#: A recorder's file from a rank itself, and not a worker. The groups are the rank and the suffix.
_FILE_NAME = re.compile(r"\d+-\d+-rank(\d+)-[^-]*-\d+-\d+(\..+)")
_RECORDER_OF_SUFFIX = {".trace.json": "trace", ".prof": "cprofile"}


def show(result: Result, options: Options) -> bool:
    """Returns whether the capture is whole."""
    problems = result.job.describe_missing() + _describe_unfinished(result, options)
    reported: list[str] = []
    if options.record != ():
        ranks: list[Rank] = []
        for folder in filter(os.path.isdir, result.folders):
            try:
                os.scandir(folder).close()  # A report takes an unreadable folder for an empty one.
                ranks += _shared.show(folder).whole.ranks
                reported.append(folder)
            except TraceError as error:
                problems.append(str(error))
            except PermissionError:
                problems.append(f"This user can't read {folder}. It was made with the job's umask.")
        sys.stdout.flush()
        problems += _describe_lost_files(result, ranks, options)
    for line in _describe_steps(result.parts) + problems:
        _shared.say(line)
    if reported:
        _shared.say(f"To see this capture again: xprof-tags report {shlex.join(reported)}")
    return not problems


def _describe_steps(parts: list[Part]) -> list[str]:
    by_steps: dict[tuple[int | None, int | None], list[Part]] = {}
    for part in parts:
        if part.status is not None and part.stage is Stage.DONE:
            steps = (part.status.first_recorded, part.status.last_recorded)
            by_steps.setdefault(steps, []).append(part)
    lines = []
    for (first, last), alike in by_steps.items():
        where = name_ranks(part.process.rank for part in alike)
        if len(alike) == 1:
            where += f" (pid {alike[0].process.status.pid})"
        count = pluralize(alike[0].recorded, "step")
        lines.append(f"Captured {count}, from step {first} to step {last}, on {where}.")
    if len(lines) > 1:
        lines.append("warning: The steps differ, because the ranks don't number their steps alike.")
    return lines


def _describe_unfinished(result: Result, options: Options) -> list[str]:
    unfinished = [part for part in result.parts if part.stage is not Stage.DONE]
    if not unfinished:
        return []
    cause = "the time ran out" if result.timed_out else "not every rank finished it"
    lines = [f"The capture is incomplete, because {cause}.", *result.unwritable]
    by_fate: dict[str, list[int]] = {}
    for part in unfinished:
        by_fate.setdefault(_fate(part, options.step_count), []).append(part.process.rank)
    lines += [f"  {name_ranks(ranks).capitalize()} {fate}." for fate, ranks in by_fate.items()]
    return lines + describe_each(part.process for part in result.parts)


def _fate(part: Part, count: int) -> str:
    if part.status is None:
        return "never saw the request to start"
    if part.stage is Stage.FAILED:
        return f"could not make the capture's folder ({part.status.problem})"
    if part.stage is Stage.SCHEDULED:
        return "never reached the first step to record"
    if part.stage is Stage.WITHDRAWN:
        return "stopped recording, as the request was deleted or had lapsed"
    at_least = "" if part.status.has_ended else "at least "
    return f"recorded {at_least}{part.recorded:,} of {pluralize(count, 'step')}"


def _describe_lost_files(result: Result, ranks: list[Rank], options: Options) -> list[str]:
    """A rank goes on when a recorder fails, as on a full disk, and only logs that."""
    file_names: list[str] = []
    for folder in result.folders:
        with suppress(OSError):
            file_names += os.listdir(folder)
    recorders_of: dict[int, set[str]] = defaultdict(set)
    for match in filter(None, map(_FILE_NAME.fullmatch, file_names)):
        recorders_of[int(match[1])].add(_RECORDER_OF_SUFFIX.get(match[2], "framework"))
    steps_of = {rank.number: rank.host.count for rank in ranks}
    lost: dict[str, list[int]] = defaultdict(list)
    for part in result.parts:
        if part.stage is Stage.DONE:
            rank, written = part.process.rank, recorders_of[part.process.rank]
            for recorder in sorted(set(options.record or ()) - written):
                lost[f"No {recorder} file came from"].append(rank)
            # cProfile's files hold no steps.
            must_have_steps = written - {"cprofile"} or not (written or options.record)
            if must_have_steps and steps_of.get(rank, 0) < part.recorded:
                lost["Steps are missing from the files of"].append(rank)
    return [
        f"{what} {name_ranks(affected)}. The disk may be full, or a recorder may have failed: the "
        "job's log says which."
        for what, affected in lost.items()
    ]
