"""Has one job's ranks record the same steps, and waits for them."""

from __future__ import annotations

import shutil
import time
from typing import NamedTuple

from xprof_tags._runtime.capture import protocol
from xprof_tags._runtime.capture.protocol import Stage, Status
from xprof_tags.analysis.text import pluralize
from xprof_tags.cli.capture import schedule
from xprof_tags.cli.capture.channel import CaptureError, Channel
from xprof_tags.cli.capture.processes import Process, describe_each, name_ranks, seconds
from xprof_tags.cli.capture.roll_call import Job

#: How far ahead the start is set, for each attempt. A rank needs a second to look, and more if
#: the disk is slow to show it the request, or if it has sped up.
LEADS_S = (1.75, 5.0, 15.0, 45.0, 135.0)
#: How long a rank may be silent, as during validation, and how long once another rank has died.
_SILENCE_S, _SILENCE_AFTER_DEATH_S = 600.0, 10.0
_MENTION_SILENCE_AFTER_S = 5.0
#: How long the ranks get to finish their files when a capture is ended early.
_WIND_DOWN_S = 2 * protocol.LOOK_INTERVAL_S


class Part(NamedTuple):
    """One process's part in a capture."""

    process: Process
    #: Its last status about this capture, or None if it never saw the request.
    status: Status | None

    @property
    def stage(self) -> Stage | None:
        return self.status.stage if self.status else None

    @property
    def recorded(self) -> int:
        return self.status.recorded if self.status else 0


class Result(NamedTuple):
    job: Job
    parts: list[Part]
    #: Where the traces are. Hosts that each have their own `xprof-tags run` have one each.
    folders: list[str]
    timed_out: bool


def record(channel: Channel, job: Job) -> Result:
    """If a rank hears of the start too late, all are given a later one."""
    processes = [each for each in job.members if each.status.records]
    abandoned: list[str] = []
    try:
        for lead_s in LEADS_S:
            result = _attempt(channel, job, processes, lead_s)
            late = [part.process for part in result.parts if part.stage is Stage.MISSED]
            if not late:
                return result
            abandoned += result.folders
            line = f"The start came too soon for {name_ranks(each.rank for each in late)}."
            channel.display("missed", f"{line} Trying a later one.", None)
        _wind_down(channel, processes)
        raise CaptureError(
            f"The ranks found no common start in {len(LEADS_S)} attempts. The disk may be very "
            "slow to show new files to other hosts.",
            *describe_each(late),
        )
    finally:
        for folder in abandoned:
            shutil.rmtree(folder, ignore_errors=True)


def _attempt(channel: Channel, job: Job, processes: list[Process], lead_s: float) -> Result:
    running = [each for each in processes if not each.is_gone]
    channel.ask(schedule.choose_starts(running, lead_s) if running else {})
    request = channel.request
    while True:
        parts = [
            Part(each, each.status if each.status.request_id == request.id else None)
            for each in processes
        ]
        pending = _pending(parts, channel)
        was_missed = any(part.stage is Stage.MISSED for part in parts)
        if was_missed or not pending or channel.time_left_s <= 0:
            break
        _show_progress(channel, pending)
        channel.poll()
    timed_out = bool(pending) and not was_missed
    if timed_out:
        _wind_down(channel, processes)
    folders = {protocol.capture_folder(each.folder, request.id) for each in processes}
    return Result(job, parts, sorted(folders), timed_out)


def _pending(parts: list[Part], channel: Channel) -> list[Part]:
    """The parts that are unfinished, and are worth waiting for."""
    unfinished = [part for part in parts if part.stage in (None, Stage.SCHEDULED, Stage.RECORDING)]
    if any(part.process.is_gone for part in unfinished):  # The others may hang in a collective.
        return [part for part in unfinished if part.process.was_seen_within(_SILENCE_AFTER_DEATH_S)]
    if channel.has_timeout:
        return unfinished
    return [part for part in unfinished if part.process.was_seen_within(_SILENCE_S)]


def _wind_down(channel: Channel, processes: list[Process]) -> None:
    """End the capture, and give the ranks a moment to finish their files."""
    channel.ask({})
    give_up_at = time.monotonic() + _WIND_DOWN_S
    while time.monotonic() < give_up_at and any(
        each.status.stage is Stage.RECORDING and not each.is_gone for each in processes
    ):
        channel.poll()


def _show_progress(channel: Channel, pending: list[Part]) -> None:
    count = channel.options.step_count
    last = min(pending, key=lambda part: (part.stage is Stage.RECORDING, part.recorded))
    status = last.process.status
    if last.stage is Stage.RECORDING:
        phase, line = "recording", f"Recording: {last.recorded:,} of {pluralize(count, 'step')}."
    else:
        phase, line = "start", f"Waiting to record {pluralize(count, 'step')}."
        start = channel.request.starts.get(status.process_id)
        if start is not None and status.step_s:
            wait_s = max(start - status.position, 0) / status.stride * status.step_s
            line += f" Rank {status.rank} starts in about {seconds(wait_s)}."
    quietest = min((part.process for part in pending), key=lambda each: each.seen_at)
    if not quietest.was_seen_within(_MENTION_SILENCE_AFTER_S):
        line += f" Rank {quietest.rank} {quietest.last_seen()}."
    channel.display(phase, line, last.recorded / count)
