"""Finds out which jobs are running in the folder, and which of their ranks answer."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import NamedTuple

from xprof_tags.cli.capture.channel import CaptureError, Channel
from xprof_tags.cli.capture.processes import Process, describe_each, name_ranks

# These waits are each made longer by the time of a few steps.
#: For a process of which there is no sign.
_WAIT_FOR_UNSEEN_S = 10.0
#: For a process that has a status, and may be saving a checkpoint.
_WAIT_FOR_SILENT_S = 60.0
#: A process whose status is this fresh is making steps.
_RUNNING_S = 3.0


class Job(NamedTuple):
    #: The processes that answered, including those that the `ranks` setting leaves out.
    members: list[Process]
    #: The ranks that didn't answer: those that have a status, and those that have none.
    silent: list[Process]
    unseen: list[int]

    def describe_missing(self) -> list[str]:
        missing = [*(each.rank for each in self.silent), *self.unseen]
        if not missing:
            return []
        lines = [f"No answer came from {name_ranks(missing)}."]
        if self.unseen:
            lines.append(
                f"  No step has been reported in this folder by {name_ranks(self.unseen)}. Every "
                "rank needs start_step=request, and the same output_dir on a shared disk."
            )
        return lines + describe_each([*self.silent, *self.members])


def find_jobs(channel: Channel) -> list[Job]:
    """The jobs that answer the channel's first request. Raises CaptureError if none does."""
    processes = _wait_for_first_answer(channel)
    answered_at = time.monotonic()
    # Half of the time is kept for the capture, which goes ahead with the ranks that there are.
    most_s = channel.time_left_s / 2
    while True:
        answered = [each for each in processes if _has_answered(each, channel)]
        others = [each for each in processes if not _has_answered(each, channel)]
        jobs, waited_s = _group(answered, others), time.monotonic() - answered_at
        awaited = _awaited_ranks(jobs, others, waited_s)
        if not awaited or waited_s >= most_s:
            break
        if waited_s > _RUNNING_S:
            channel.display("ranks", f"Waiting for {name_ranks(awaited)} to answer.", None)
        processes = channel.poll()
    _check(jobs)
    return [job for job in jobs if any(each.status.records for each in job.members)]


def _has_answered(process: Process, channel: Channel) -> bool:
    # No start can be planned until the process has measured its speed.
    return process.status.request_id == channel.request.id and process.status.step_s is not None


def _wait_for_first_answer(channel: Channel) -> list[Process]:
    began, folder = time.monotonic(), channel.options.folder
    line = f"Waiting for a job in {folder} to answer."
    while True:
        channel.display("answer", line, None)
        processes = channel.poll()
        if any(_has_answered(each, channel) for each in processes):
            return processes
        if processes:
            newest = max(processes, key=lambda each: each.seen_at)
            line = f"Waiting for an answer. Rank {newest.rank} {newest.last_seen()}."
        waited_s = time.monotonic() - began
        is_worth_waiting = waited_s < _WAIT_FOR_UNSEEN_S or any(
            _may_answer(each, waited_s, _WAIT_FOR_SILENT_S) for each in processes
        )
        if channel.time_left_s <= 0 or not (is_worth_waiting or channel.has_timeout):
            lines = _explain_no_answer(folder, processes)
            raise CaptureError(*lines, *channel.describe_unwritable())


def _may_answer(process: Process, waited_s: float, silence_s: float) -> bool:
    """Whether to wait on for a process, which may have been silent for up to `silence_s`."""
    return process.was_seen_within(silence_s) and waited_s < process.allowance_s(_WAIT_FOR_SILENT_S)


def _explain_no_answer(folder: str, processes: list[Process]) -> list[str]:
    if not processes:
        return [
            f"No job answered in {folder}, and none has reported a step there. Start the job with "
            "XPROF_TAGS_START_STEP=request and that output_dir. It must report its steps, or have "
            "auto_tag on, and be able to write there. Use --timeout to wait for it to start."
        ]
    lines = [f"No job answered in {folder}.", *describe_each(processes)]
    if not all(each.is_gone for each in processes):
        lines.append("A job answers only as a step begins. Use --timeout to wait longer.")
    return lines


def _group(answered: list[Process], others: list[Process]) -> list[Job]:
    launches: dict[str, list[Process]] = defaultdict(list)
    for process in answered:
        launches[process.status.job_id].append(process)
    jobs = []
    for members in launches.values():
        if len(members) > 1 and all(_is_alone(each) for each in members):
            jobs += [Job([each], [], []) for each in members]
        else:
            jobs.append(_find_missing(members, others))
    return jobs


def _is_alone(process: Process) -> bool:
    return process.rank == 0 and process.status.world_size in (None, 1)


def _began_at(members: list[Process]) -> float:
    """When a job made its first step, on this command's monotonic clock."""
    return min(each.seen_at - each.status.uptime_s for each in members)


def _find_missing(members: list[Process], others: list[Process]) -> Job:
    job_id, world_size = members[0].status.job_id, members[0].status.world_size
    began_at = _began_at(members)
    present = {each.rank for each in members}
    newest: dict[int, Process] = {}
    for each in sorted(others, key=lambda each: each.seen_at):
        # With no world size to go by, a status from before the job began is an earlier job's.
        belongs = each.rank < world_size if world_size else each.seen_at > began_at
        if each.status.job_id == job_id and each.rank not in present and belongs:
            newest[each.rank] = each
    unseen = sorted(set(range(world_size or 0)) - present - set(newest))
    silent = [newest[rank] for rank in sorted(newest) if newest[rank].status.records]
    return Job(members, silent, unseen)


def _awaited_ranks(jobs: list[Job], others: list[Process], waited_s: float) -> list[int]:
    """The ranks that may still answer. Those that are making steps may be another job's."""
    ranks = [each.rank for each in others if _may_answer(each, waited_s, _RUNNING_S)]
    for job in jobs:
        ranks += [
            each.rank for each in job.silent if _may_answer(each, waited_s, _WAIT_FOR_SILENT_S)
        ]
        if waited_s < job.members[0].allowance_s(_WAIT_FOR_UNSEEN_S):
            # A rank that is still starting may have a predecessor's status, or none.
            began_at = _began_at(job.members)
            ranks += job.unseen + [each.rank for each in job.silent if each.seen_at < began_at]
    return ranks


def _check(jobs: list[Job]) -> None:
    for job in jobs:
        if len({each.rank for each in job.members}) < len(job.members):
            raise CaptureError(
                "Several jobs share this folder, and their ranks can't be told apart. Give each "
                "job its own output_dir.",
                *describe_each(job.members),
            )
    if not any(each.status.records for job in jobs for each in job.members):
        raise CaptureError(
            "The job's `ranks` setting leaves out every rank that answered.",
            *(line for job in jobs for line in job.describe_missing()),
        )
