"""Builds the data that the table and the page show: the report's entries, for the folded rows."""

from __future__ import annotations

import time

import numpy as np

from xprof_tags.analysis import findings, gpu, outside, report
from xprof_tags.analysis.folding import Pass, fold
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.summary import Summary
from xprof_tags.analysis.tree import Place

_MAX_OUTSIDE_SHARES = 100
_MIN_OVERRUN_NS = 10e6


def build_display(summary: Summary) -> Data:
    passes = fold(summary)
    colors = report.assign_phase_colors([row for each in passes for row in each.summary.rows])
    return {
        "run": _run_entry(summary),
        "passes": [_pass_entry(each, colors) for each in passes],
        "errors": report.errors(summary),
        "functions": report.functions(summary),
        "files": summary.trace.files,
        "warnings": summary.trace.warnings,
    }


def _run_entry(summary: Summary) -> Data:
    """Return the programs, the hosts and the date, as far as the files have them."""
    processes = [process for process in summary.trace.processes if not process.worker]
    starts = [process.span[0] for process in processes if process.has_wall_clock]
    date = None
    if starts:
        date = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(min(starts) // 10**9))
    return {
        "programs": list(dict.fromkeys(each.program for each in processes if each.program)),
        "hosts": list(dict.fromkeys(each.host for each in processes if each.host)),
        "date": date,
    }


def _pass_entry(folded: Pass, colors: dict[str, str]) -> Data:
    summary = folded.summary
    names, has_gpu = summary.trace.names, summary.has_gpu
    return {
        "name": folded.name,
        "findings": findings.find(folded),
        "ranks": [
            {
                **report.rank_entry(rank, names, has_gpu, colors),
                "gaps": _gaps_entry(rank),
                "other_passes_ns": rank.other_passes_ns,
                "overrun_ns": _overrun_ns(rank),
                "summed_processes": _count_summed_processes(rank),
            }
            for rank in summary.ranks
        ],
        "tags": [tag for rank in summary.ranks for tag in _tag_entries(rank, has_gpu, colors)],
        "gpu": gpu.statistics(summary.timelines, names) if has_gpu else None,
    }


def _count_summed_processes(rank: Rank) -> int:
    """Count the processes that share this rank only because their trace gives them none."""
    timelines = [trainer.timeline for trainer in rank.trainers]
    return len(
        {each.process.pid for each in timelines if len(each.ranges) and not each.process.has_rank}
    )


def _gaps_entry(rank: Rank) -> Data:
    """Return the untagged time outside steps."""
    untagged_ns, is_last = outside.after_each_step(rank, None), outside.ends_a_window(rank)
    return {
        "between_ns": int(untagged_ns[~is_last].sum()),
        "after_ns": int(untagged_ns[is_last].sum()),
    }


def _overrun_ns(rank: Rank) -> int:
    """Return the extra untagged time in windows' last steps, if there is enough to mislead."""
    times = rank.times
    is_last = outside.ends_a_window(rank)[times.covered]
    if not rank.has_steps or is_last.all():
        return 0
    usual_ns = times.step_ns[~is_last].max()
    overrun_ns = int(np.clip(times.step_ns - usual_ns, 0, times.untagged_ns)[is_last].sum())
    return overrun_ns if overrun_ns >= max(0.1 * times.step_ns.sum(), _MIN_OVERRUN_NS) else 0


def _tag_entries(rank: Rank, has_gpu: bool, colors: dict[str, str]) -> list[Data]:
    longest = sorted(rank.rows_in(Place.OUTSIDE_STEPS), key=lambda row: -row.total_ns)
    outside_ns = {
        row.index: int(outside.after_each_step(rank, row).sum())
        for row in longest[:_MAX_OUTSIDE_SHARES]
    }
    return [
        {
            **report.tag_entry(row, rank, has_gpu, colors),
            "place": row.key.place,
            "is_phase": row.is_phase,
            "on_training_thread": row.on_training_thread,
            "outside_ns": outside_ns.get(row.index),
            "memory_mean_bytes": row.memory_mean_bytes,
        }
        for row in rank.rows
    ]
