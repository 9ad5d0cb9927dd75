"""Has one job's ranks record the same steps, and waits for them."""

from __future__ import annotations

import shutil
import time
from typing import NamedTuple

from xprof_tags._runtime.capture import protocol
from xprof_tags._runtime.capture.protocol import Stage, Status
from xprof_tags.analysis.model.text import pluralize
from xprof_tags.cli.capture import schedule
from xprof_tags.cli.capture.channel import CaptureError, Channel
from xprof_tags.cli.capture.processes import Process, describe_each, name_ranks, seconds
from xprof_tags.cli.capture.roll_call import Job

#: How far ahead the start is set, for each attempt. A rank needs a second to look, and more if
#: the disk is slow to show it the request, or if it has sped up.
LEADS_S = (1.75, 5.0, 15.0, 45.0, 135.0)
#: How long a rank may be silent, as during validation, and how long once something has failed.
_SILENCE_S, _SILENCE_AFTER_FAULT_S = 600.0, 10.0
#: A rank that still writes statuses this long after a request, with no word of it, can't see it.
_UNHEARD_S = 150.0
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
    #: A line for each folder that could not be written at the end.
    unwritable: list[str]


def record(channel: Channel, job: Job) -> Result:
    """If the start turns out too early for a rank, or far too late for all, another is chosen."""
    processes = [each for each in job.members if each.status.records]
    abandoned: list[str] = []
    try:
        for lead_s in LEADS_S:
            running = [each for each in processes if not each.is_gone]
            channel.ask(schedule.choose_starts(running, lead_s) if running else {})
            request_id = channel.request.id
            folders = sorted(
                {protocol.capture_folder(each.folder, request_id) for each in processes}
            )
            parts, objection = _follow(channel, processes, may_hurry=not abandoned)
            if objection is None:
                timed_out = bool(_pending(parts, channel))
                if timed_out:
                    _wind_down(channel, processes)
                return Result(job, parts, folders, timed_out, channel.describe_unwritable())
            abandoned += folders
            channel.display("retry", f"{objection} Choosing another start.", None)
        _wind_down(channel, processes)
        raise CaptureError(
            f"The ranks found no common start in {len(LEADS_S)} attempts. The disk may be very "
            "slow to show new files to other hosts.",
            *describe_each(processes),
        )
    finally:
        for folder in abandoned:
            shutil.rmtree(folder, ignore_errors=True)


def _follow(
    channel: Channel, processes: list[Process], *, may_hurry: bool
) -> tuple[list[Part], str | None]:
    """Wait until the capture is over. Also returns what is wrong with its start, if anything."""
    request = channel.request
    while True:
        parts = [
            Part(each, each.status if each.status.request_id == request.id else None)
            for each in processes
        ]
        if late := [part.process.rank for part in parts if part.stage is Stage.MISSED]:
            return parts, f"The start came too soon for {name_ranks(late)}."
        if not (pending := _pending(parts, channel)) or channel.time_left_s <= 0:
            return parts, None
        all_are_scheduled = all(part.stage is Stage.SCHEDULED for part in parts)
        if may_hurry and all_are_scheduled and schedule.is_far_off(request, processes):
            return parts, "The job has slowed down."
        _show_progress(channel, pending)
        channel.poll()


def _pending(parts: list[Part], channel: Channel) -> list[Part]:
    """The parts that are unfinished, and are worth waiting for."""
    unfinished = [part for part in parts if part.stage in (None, Stage.SCHEDULED, Stage.RECORDING)]
    one_has_died = any(part.process.is_gone for part in unfinished)
    return [part for part in unfinished if _may_finish(part, channel, one_has_died)]


def _may_finish(part: Part, channel: Channel, one_has_died: bool) -> bool:
    process, is_unwritable = part.process, part.process.folder in channel.unwritable
    if part.status is None and (is_unwritable or process.seen_at > channel.asked_at + _UNHEARD_S):
        return False
    # After a death the others may hang in a collective. In a read-only folder no status may come.
    if one_has_died or is_unwritable:
        return process.was_seen_within(_SILENCE_AFTER_FAULT_S)
    return channel.has_timeout or process.was_seen_within(_SILENCE_S)


def _wind_down(channel: Channel, processes: list[Process]) -> None:
    """End the capture, and give the ranks a moment to finish their files."""
    give_up_at = time.monotonic() + _WIND_DOWN_S
    channel.ask({})
    while time.monotonic() < give_up_at and any(
        each.status.stage is Stage.RECORDING and not each.is_gone for each in processes
    ):
        channel.poll()


def _show_progress(channel: Channel, pending: list[Part]) -> None:
    count = channel.options.step_count
    last = min(pending, key=lambda part: (part.stage is Stage.RECORDING, part.recorded))
    if last.stage is Stage.RECORDING:
        phase, line = "recording", f"Recording: {last.recorded:,} of {pluralize(count, 'step')}."
    else:
        phase, line = "start", f"Waiting to record {pluralize(count, 'step')}."
        if wait_s := schedule.time_to_start_s(channel.request, last.process):
            line += f" Rank {last.process.rank} starts in about {seconds(wait_s)}."
    quietest = min((part.process for part in pending), key=lambda each: each.seen_at)
    if not quietest.was_seen_within(_MENTION_SILENCE_AFTER_S):
        line += f" Rank {quietest.rank} {quietest.last_seen()}."
    channel.display(phase, line, last.recorded / count)
